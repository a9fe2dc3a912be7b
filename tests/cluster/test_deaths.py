"""Who is blamed when workers die."""

import pytest
import yaml

from autoctr.cluster import preflight, ray_internals
from autoctr.cluster.deaths import MAX_RESTARTS, TrialDeaths
from autoctr.cluster.session import EMBEDDED_MARK
from autoctr.errors import WorkerError
from autoctr.tuning.record.findings import Findings
from autoctr.tuning.record.manifest import Trainer
from autoctr.tuning.record.record import Record
from autoctr.tuning.trials.setup import SearchSetup
from autoctr.tuning.trials.study import Study
from autoctr.tuning.trials.trial import Failed
from tests.support import QUICK_SPACE, manifest_for


class Driver:
    """One start of a search with three trials under way."""

    def __init__(self, prepared, folder):
        record = Record(folder)
        manifest = manifest_for(prepared, yaml.safe_load(QUICK_SPACE), budget=4)
        self.study = Study(record, SearchSetup.of(manifest, prepared, Findings()))
        for _ in range(3):
            self.study.next_plan()
        self.warnings = []
        self.deaths = TrialDeaths(self.study, record.trials, self.warnings.append)

    def keep_killing(self, number):
        for n_deaths in range(1, MAX_RESTARTS + 2):
            self.deaths.on_death(number, n_deaths, None)

    @property
    def failed(self):
        return [trial.number for trial in self.study.trials if trial.state == "failed"]


def test_when_all_workers_die_the_search_stops_and_no_trial_fails(prepared, tmp_path):
    driver = Driver(prepared, tmp_path)
    driver.keep_killing(0)
    with pytest.raises(WorkerError, match="max_concurrent"):
        driver.keep_killing(1)
    assert (driver.failed, len(driver.warnings)) == ([], 2 * (MAX_RESTARTS + 1))


def test_a_trial_that_dies_while_another_ends_fails_alone(prepared, tmp_path):
    driver = Driver(prepared, tmp_path)
    driver.keep_killing(0)
    assert driver.failed == []
    driver.deaths.on_trial_end()
    driver.deaths.on_last_trial()
    assert driver.failed == [0]


def test_a_last_trial_that_keeps_dying_stops_the_search_only_once(prepared, tmp_path):
    first = Driver(prepared, tmp_path)
    first.keep_killing(2)
    with pytest.raises(WorkerError):
        first.deaths.on_last_trial()
    assert first.failed == []
    resumed = Driver(prepared, tmp_path)
    resumed.keep_killing(2)
    resumed.deaths.on_last_trial()
    assert resumed.failed == [2]


def test_a_promotion_does_not_wait_for_ever_for_a_trial_that_was_given_up(prepared, tmp_path):
    driver = Driver(prepared, tmp_path)
    driver.study.on_trial_event(0, Failed(reason="one"))
    driver.keep_killing(2)
    driver.deaths.on_waiting()
    driver.study.on_trial_event(1, Failed(reason="another"))
    with pytest.raises(WorkerError):
        driver.deaths.on_waiting()


def test_workers_that_die_as_they_start_give_a_warning_and_then_an_error(monkeypatch):
    monkeypatch.setenv(EMBEDDED_MARK, "")
    monkeypatch.setattr(preflight, "_LOOK_SECONDS", 0)
    warnings = []
    watch = preflight.NodeWatch(None, 0, warnings.append)

    def look(states, n_times):
        monkeypatch.setattr(ray_internals, "worker_states", lambda: states)
        for _ in range(n_times):
            watch.look(Trainer())

    look({"starting"}, 100)
    assert warnings == []
    look(set(), 60)
    look({"up"}, 1)
    look(set(), 60)
    look({"starting"}, 1)
    assert len(warnings) == 2
    with pytest.raises(WorkerError):
        look(set(), 60)
