"""A model folder as an MLflow model, and as a version in MLflow's registry."""

import os
import sys
import tempfile
import warnings
from importlib.metadata import version
from pathlib import Path

import autoctr
from autoctr.errors import AutoCTRError
from autoctr.serving.folder import MODEL_FILE, load_examples, load_model
from autoctr.storage import file_checksum
from autoctr.tracking.client import connect, experiment_id, keep_local

_NEEDED_TO_SCORE = (
    "duckdb filelock fsspec google-crc32c mlflow numba numpy pandas protobuf pyarrow pydantic pyyaml "
    "safetensors torch"
)
_CHECKSUM = "autoctr.checksum"


def save_mlflow_model(folder: Path, target: Path) -> None:
    """It carries autoctr's code, so the machine that serves it needs only public packages."""
    keep_local()
    import mlflow
    from mlflow.types.schema import AnyType, ColSpec, Schema, TensorSpec

    examples, probabilities = load_examples(folder)
    # A value may come as a number, text or a list, and a column's role decides how it is read.
    inputs = Schema([ColSpec(AnyType(), name, required=False) for name in examples.names])
    plugins = {
        block.plugin
        for part in load_model(folder).parts
        for block in part.network.spec.blocks
        if block.plugin
    }
    modules = [autoctr, *(sys.modules[name.partition(".")[0]] for name in plugins)]
    search_path, os.environ["MLFLOW_UV_AUTO_DETECT"] = list(sys.path), "false"
    with warnings.catch_warnings(action="ignore"):
        mlflow.pyfunc.save_model(
            str(target),
            python_model=str(Path(__file__).with_name("served_model.py")),
            artifacts={"model": str(folder)},
            code_paths=[str(getattr(module, "__path__", [module.__file__])[0]) for module in modules],
            signature=mlflow.models.ModelSignature(inputs, Schema([TensorSpec(probabilities.dtype, (-1,))])),
            input_example=examples.as_json_frame()[:3],
            pip_requirements=[
                f"{name}=={version(name).partition('+')[0]}" for name in _NEEDED_TO_SCORE.split()
            ],
        )
    sys.path[:] = search_path


def register(folder: Path, name: str, home: Path) -> str:
    """Returns the version's address. A model that is already a version of that name is not added again."""
    client, checksum = connect(home), file_checksum(folder / MODEL_FILE)
    from mlflow import MlflowException

    try:
        if not client.search_registered_models(f"name = '{name}'"):
            client.create_registered_model(name)
        for known in client.search_model_versions(f"name = '{name}'"):
            if known.tags.get(_CHECKSUM) == checksum:
                return f"models:/{name}/{known.version}"
        logged = client.create_logged_model(
            experiment_id(client, home, "registered models", "registered"), "model"
        )
        with tempfile.TemporaryDirectory() as scratch:
            save_mlflow_model(folder, Path(scratch) / "model")
            client.log_model_artifacts(logged.model_id, f"{scratch}/model")
        client.finalize_logged_model(logged.model_id, "READY")
        # Given the model's id, the registry would look for it in the default store and not in this one.
        added = client.create_model_version(name, logged.artifact_location, tags={_CHECKSUM: checksum})
    except MlflowException as error:
        raise AutoCTRError(f"cannot register the model as {name!r}: {error.message}") from None
    return f"models:/{name}/{added.version}"
