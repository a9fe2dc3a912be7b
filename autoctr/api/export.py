"""Hands a model over: as a folder, an ONNX graph or an MLflow model, or to MLflow's registry."""

from os import PathLike
from pathlib import Path

from autoctr.api.home import home
from autoctr.api.load import ModelName, model_folder, plan_of, with_lineage
from autoctr.api.standalone_files import needs_of
from autoctr.config import is_path
from autoctr.errors import InputError, suggest
from autoctr.host import leaving_host_alone
from autoctr.monitoring.explanations import typical_values
from autoctr.runtime.folder import MODEL_FILE, ModelFolder, choices_in
from autoctr.runtime.plan import Plan, ScoringPlan, load_plan
from autoctr.runtime.requirements import write_runtime
from autoctr.runtime.retrieval import RetrievalPlan
from autoctr.runtime.stored_graph import stored_scorer
from autoctr.storage import scratch_in, staged
from autoctr.tracking.registry import checked_registry_name, register
from autoctr.tuning.model_writer import stored_alone, write_alone

_VECTORS_FILE = "item_vectors.parquet"
_N_TEST_ROWS = 100
_FORMATS = ("folder", "onnx", "mlflow")


def export(
    model: ModelName,
    folder: str | PathLike[str],
    *,
    choice: str | None = None,
    format: str = "folder",
) -> Path:
    """Write a model to a folder that can be moved, with any outcomes that it has observed.

    `choice` is as for `load`, and `format` is `folder`, `onnx` or `mlflow`.
    """
    target = Path(folder).expanduser().resolve()
    format = format.lower()
    if format not in _FORMATS:
        raise InputError(f"unknown format {format!r}; {suggest(format, _FORMATS)}")
    with leaving_host_alone():
        if is_path(model):
            with model_folder(model, choice) as source:
                _require_free(target, source)
                plan = with_lineage(load_plan(source, choice), model)
                choice = choice or choices_in(source)[0]
        elif choice or (plan := plan_of(model)).examples is None:
            raise InputError("a model is exported as `autoctr.load` gave it, so pass `choice` to that")
        else:
            _require_free(target)
        _write_checked(plan.copy(), choice or "winner", format, target)
    return target


def register_model(model: str | PathLike[str], name: str, choice: str | None = None) -> str:
    # As it is stored, so that the registry finds the model that its search has logged.
    with model_folder(model, choice) as source, leaving_host_alone(), stored_alone(source, choice) as alone:
        return register(alone, checked_registry_name(name), home())


def _write_checked(plan: Plan, choice: str, format: str, target: Path) -> None:
    if format == "onnx" and isinstance(plan, RetrievalPlan):
        raise InputError(f"a retrieval model has no ONNX graph; its folder has {_VECTORS_FILE} for an index")
    with staged(target) as draft:
        if format == "mlflow":
            from autoctr.tracking.packaging import save_mlflow_model

            with scratch_in(target.parent) as scratch:
                write_alone(scratch / "model", plan, choice)
                save_mlflow_model(scratch / "model", draft)
            written = draft / "artifacts" / "model"
        else:
            write_alone(draft, plan, choice)
            written = draft
        loaded = load_plan(written)  # These check it against the predictions that `plan` gave.
        scorer = stored_scorer(ModelFolder(written), None)
        if format != "mlflow":
            packages, files = needs_of(loaded, scorer)
            ModelFolder(draft).add(files)
            write_runtime(draft, packages)
        if isinstance(loaded, RetrievalPlan) and loaded.has_vectors:
            loaded.item_vectors().to_parquet(draft / _VECTORS_FILE, index=False)
        if format == "onnx":
            _write_graph(loaded.require_scorer(), draft)


def _write_graph(plan: ScoringPlan, folder: Path) -> None:
    from autoctr.runtime.onnx_graph import write_onnx, write_test_vectors

    write_onnx(plan, folder)
    write_test_vectors(plan, typical_values(plan, _N_TEST_ROWS), folder)


def _require_free(target: Path, *sources: Path) -> None:
    if any(target.is_relative_to(folder.resolve()) for folder in (*sources, home() / "searches")):
        raise InputError(f"{target} is inside a model's or a search's own folder; choose another")
    if target.exists() and not (target.is_dir() and not any(target.iterdir())):
        holds = "holds a model already" if (target / MODEL_FILE).exists() else "is not an empty folder"
        raise InputError(f"{target} {holds}; choose another folder, or remove this one")
