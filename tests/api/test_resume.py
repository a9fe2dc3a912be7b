"""Searches that were hurried or damaged, and refits of their models."""

import numpy as np
import pytest

import autoctr
from autoctr.api.home import cache_folder, refit_names, search_folder
from autoctr.api.show import show
from autoctr.tuning.observer import Observer
from tests.support import command

SPACE = """
interactions: {crosses: {max_crosses: 1, evaluations: 20}}
parameters: {model: lr, n_crosses: 1, epochs: 2}
"""


class Listener(Observer):
    def __init__(self, when_prepared=lambda: None):
        super().__init__()
        self.warnings = ""
        self._when_prepared = when_prepared

    def warn(self, text):
        self.warnings += text

    def prepared(self, data):
        self._when_prepared()


@pytest.fixture(scope="module")
def searched(tmp_path_factory, log_file):
    """A home, and its search as it was with no time and then with time to spare."""
    folder = tmp_path_factory.mktemp("resumed")
    (folder / "space.yaml").write_text(SPACE)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AUTOCTR_HOME", str(folder))
        hurried = autoctr.search(log_file, budget=1, time="1s", space=folder / "space.yaml")
        return folder, hurried, autoctr.resume("clicks", time="1h")


@pytest.fixture
def completed(searched, monkeypatch):
    monkeypatch.setenv("AUTOCTR_HOME", str(searched[0]))
    return searched[2]


pytestmark = pytest.mark.slow


def test_time_to_spare_completes_the_baseline_and_the_interaction_search(searched, completed):
    _, hurried, _ = searched
    assert (hurried.baseline.was_cut_short, completed.baseline.was_cut_short) == (True, False)
    assert hurried.baseline.valid.auc == pytest.approx(completed.baseline.valid.auc, abs=0.02)
    assert completed.interactions[0].fields == ("user", "ad")


def test_a_time_limit_cuts_running_trials_short_and_still_finishes(log_file, tmp_path):
    (tmp_path / "endless.yaml").write_text("parameters: {epochs: 100000, l2: 0.01}")
    command("search", log_file, "--space", tmp_path / "endless.yaml", "--time", "32s")
    summary = show("clicks")
    assert summary.state == "finished"
    assert {trial.reason for trial in summary.trials} == {"cut short by the time limit"}


def test_the_cache_the_weights_and_the_model_are_rebuilt(completed, log_file):
    before = autoctr.load("clicks").predict(log_file)
    names = ["model/encoder.safetensors", "trials/0/weights.safetensors", "trials/baseline/valid.npy"]
    damaged = [search_folder("clicks") / name for name in names]
    for path in [*damaged, *cache_folder().rglob("0.ids.npy")]:
        path.write_bytes(path.read_bytes()[:200])
    assert show("clicks").state == "damaged"

    listener = Listener()
    repaired = autoctr.resume("clicks", _observer=listener)
    assert (repaired.state, repaired.trials) == ("finished", completed.trials)
    assert all(str(path) in listener.warnings for path in [*damaged, cache_folder()])
    np.testing.assert_allclose(autoctr.load("clicks").predict(log_file), before, atol=1e-6)


def test_refits_at_the_same_time_get_different_names(completed, log_file):
    def refit_meanwhile():
        with pytest.raises(autoctr.InputError, match="'clicks-refit-1' already"):
            autoctr.refit("clicks", log_file, name="clicks-refit-1")
        assert autoctr.refit("clicks", log_file).name == "clicks-refit-2"

    assert autoctr.refit("clicks", log_file, _observer=Listener(refit_meanwhile)).name == "clicks-refit-1"
    assert refit_names() == ["clicks-refit-1", "clicks-refit-2"]
