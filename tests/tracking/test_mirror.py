import pytest
import yaml

from autoctr.tracking.client import connect
from autoctr.tracking.tracker import Tracker
from autoctr.training.loop import RunOptions
from autoctr.tuning.record.findings import Findings
from autoctr.tuning.record.folder import Record
from autoctr.tuning.trials.study import Study
from autoctr.tuning.trials.trial import run_trial
from tests.processes import wait_until
from tests.support import QUICK_SPACE, manifest_for, mlflow_runs


@pytest.mark.parametrize("call", ["create_run", "log_batch"])
def test_answers_lost_in_an_outage_leave_no_run_or_point_twice(call, prepared, home, monkeypatch):
    record, manifest = Record(home / "search"), manifest_for(prepared, yaml.safe_load(QUICK_SPACE), budget=2)
    record.save(manifest)
    study = Study(record, manifest, prepared, Findings())
    while plan := study.next_plan():
        for event in run_trial(plan, prepared.dataset, record.trials, RunOptions()):
            study.on_trial_event(plan.number, event)

    client_class, calls, warnings = type(connect(home)), [], []
    original = getattr(client_class, call)

    def unanswered_at_first(*arguments, **options):
        calls.append(answer := original(*arguments, **options))
        if len(calls) <= 2:
            raise ConnectionError("no answer")
        return answer

    monkeypatch.setattr(client_class, call, unanswered_at_first)
    monkeypatch.setattr("autoctr.tracking.tracker._PAUSE_SECONDS", 0.01)
    tracker = Tracker(home, manifest, draw=pytest.fail, warn=warnings.append)
    tracker.show_search(record.summary(), Findings())
    wait_until(lambda: len(calls) > 2, "the end of the outage")
    assert tracker.close(patience=120)

    client, parents, children = mlflow_runs(home, "clicks")
    assert (len(warnings), len(parents), [run.info.status for run in children]) == (1, 1, ["FINISHED"] * 2)
    assert [len(client.get_metric_history(run.info.run_id, "valid_auc")) for run in children] == [8, 8]
