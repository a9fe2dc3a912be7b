"""Writes a model folder as an MLflow model."""

import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import autoctr
from autoctr.runtime.carried import request_names
from autoctr.runtime.plan import Plan, ScoringPlan, load_plan
from autoctr.runtime.requirements import packages_of, pinned
from autoctr.tracking.client import mlflow_settings

_N_EXAMPLES = 3
_TYPES = {"f": "double", "i": "long", "b": "boolean"}


def save_mlflow_model(folder: Path, target: Path) -> None:
    """Write the model with autoctr's code, so that the machine that serves it needs only public packages."""
    plan = load_plan(folder)
    examples = plan.examples
    assert examples is not None
    with mlflow_settings, warnings.catch_warnings(action="ignore"), _restoring_import_path():
        import mlflow
        from mlflow.types.schema import AnyType, ColSpec, Schema

        # A value may come as a number, text or a list, and a column's role decides how it is read.
        names = request_names(examples.names, plan.encoder)  # Spark passes a UDF just these.
        inputs = Schema([ColSpec(AnyType(), name) for name in names])
        if not isinstance(plan, ScoringPlan):
            outputs = Schema([ColSpec(AnyType(), name) for name in ("user", "rank", "item", "score")])
        elif (blank := plan.outputs.blank(0)).ndim == 1:
            outputs = Schema(
                [ColSpec(_TYPES.get(blank.dtype.kind, "string"))]
            )  # Spark makes an array of a tensor.
        else:
            columns = plan.outputs.columns(blank).items()
            outputs = Schema(
                [ColSpec(_TYPES.get(cells.dtype.kind, "string"), name) for name, cells in columns]
            )
        mlflow.pyfunc.save_model(
            str(target),
            python_model=str(Path(__file__).with_name("served_model.py")),
            artifacts={"model": str(folder)},
            code_paths=_code_paths(plan),
            signature=mlflow.models.ModelSignature(inputs, outputs),
            input_example=examples.as_json_frame()[:_N_EXAMPLES],
            pip_requirements=pinned(["mlflow", *packages_of(plan)]),
        )


@contextmanager
def as_mlflow_model(folder: Path) -> Iterator[Path]:
    """Yield a temporary MLflow model that holds this model folder."""
    with tempfile.TemporaryDirectory() as scratch:
        save_mlflow_model(folder, Path(scratch) / "model")
        yield Path(scratch) / "model"


def _code_paths(plan: Plan) -> list[str]:
    """Return where autoctr is, and where the user's own blocks and features are."""
    packages = {plugin.partition(".")[0] for plugin in plan.plugins}
    modules = [autoctr, *(sys.modules[name] for name in packages)]
    return [str(getattr(module, "__path__", [module.__file__])[0]) for module in modules]


@contextmanager
def _restoring_import_path() -> Iterator[None]:
    """Undo MLflow's additions to `sys.path`, which point at its copy of the code."""
    before = list(sys.path)
    try:
        yield
    finally:
        sys.path[:] = before
