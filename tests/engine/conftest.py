from tests.visits import model, model_folder, visits  # noqa: F401
