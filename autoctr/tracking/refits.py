"""Logs a refit as a run with its scores, its verdict and its model."""

from collections.abc import Callable
from pathlib import Path

from autoctr.tracking.client import connect, describe_failure
from autoctr.tracking.experiments import SEARCH_TAG, open_experiment
from autoctr.tracking.settings import mlflow_settings
from autoctr.tuning.record.refits import Refit


def log_refit(home: Path, refit: Refit, warn: Callable[[str], None]) -> None:
    """The model is stored by now, so a failure here is only a warning."""
    try:
        with mlflow_settings:
            _log(home, refit)
    except Exception as error:  # MLflow's stores raise whatever their drivers do.
        warn(f"The refit is stored, but MLflow does not have all of it ({describe_failure(error)}).")


def _log(home: Path, refit: Refit) -> None:
    client = connect(home)
    # These import MLflow, which `connect` has just done under our settings.
    from autoctr.tracking import contents
    from autoctr.tracking.packaging import as_mlflow_model, winner_alone
    from autoctr.tracking.registry import log_model
    from autoctr.tracking.runs import TrackedRun

    experiment_id = open_experiment(client, home, refit.name, refit.id)
    run = TrackedRun(
        client,
        client.create_run(experiment_id, int(1000 * refit.created_at), {SEARCH_TAG: refit.id}, refit.name),
    )
    params = {
        "parent": refit.parent,
        "data": Path(refit.data or "its held-out rows").name,
        "warm": refit.warm,
    }
    tags = {"role": "a refit", "verdict": refit.comparison and refit.comparison.sentence}
    run.log(params, tags, contents.refit_metrics(refit))
    run.set_status("FINISHED")
    client.log_dict(run.id, refit.model_dump(mode="json"), "refit.json")
    with (
        mlflow_settings.for_upload(),
        winner_alone(Path(refit.model)) as folder,
        as_mlflow_model(folder) as saved,
    ):
        log_model(client, run.id, saved)
