"""The best model of a search that has not finished, made without disturbing its driver."""

from contextlib import suppress

from autoctr.dataset.prepared import Prepared
from autoctr.errors import DamagedFileError
from autoctr.monitoring.lineage import Lineage
from autoctr.runtime.model import Model
from autoctr.tuning.finishing.choosing import Candidate, Chooser
from autoctr.tuning.finishing.retrieving import recommender_so_far
from autoctr.tuning.record.manifest import Manifest
from autoctr.tuning.record.record import Record
from autoctr.tuning.record.summary import Summary
from autoctr.tuning.sizing import is_large
from autoctr.tuning.trials.finalists import finalists
from autoctr.tuning.trials.setup import SearchSetup


def models_so_far(
    record: Record, summary: Summary, manifest: Manifest, prepared: Prepared
) -> dict[str, Model]:
    """The `winner` and the best `single` model among the complete trials, or nothing if there is none."""
    problem = manifest.problem
    if prepared.rows.items:
        model = recommender_so_far(record, summary.trials, problem.metric, prepared)
        return {"winner": model, "single": model} if model else {}
    candidates = []
    for trial in finalists(summary.trials, problem.metric, is_large(prepared.dataset)):
        with suppress(DamagedFileError):  # The driver deletes a trial's files once better ones have ended.
            candidates.append(Candidate.of_trial(trial, record.trials, problem))
    if summary.baseline:
        with suppress(DamagedFileError):
            candidates.append(Candidate.of_baseline(summary.baseline, record.trials, prepared))
    if not candidates:
        return {}
    if any(own.parameters.get("n_crosses") for own in candidates):
        prepared = SearchSetup.of(manifest, prepared, record.findings()).with_crosses().prepared
    chooser = Chooser(prepared, problem)
    models = {
        "winner": chooser.model(chooser.ensemble(candidates)),
        "single": chooser.model(chooser.single(candidates)),
    }
    models["winner"].lineage = Lineage.of(prepared, problem.metric)
    return models
