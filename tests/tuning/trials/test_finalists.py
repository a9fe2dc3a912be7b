from itertools import pairwise

import numpy as np
import pytest

from autoctr.rows import Rows
from autoctr.tuning.record.summary import Blend, TrialSummary, describe_plateau
from autoctr.tuning.trials.finalists import N_BEST, RunningEnsemble, contenders, finalists
from tests.support import log_loss


def ended(number, loss, blend):
    blanks = {"state": "complete", "curve": (), "reason": None, "started_at": 0, "params": {"model": "mlp"}}
    metrics = {"auc": 0.5, "logloss": loss}
    return TrialSummary(number=number, metrics=metrics, finished_at=1 + number, blend=blend, **blanks)


def played(logits, labels, max_members=8):
    ensemble = RunningEnsemble(Rows((), labels), "logloss", max_members, logits.__getitem__)
    trials = []
    for number, of_trial in enumerate(logits):
        trials.append(ended(number, log_loss(labels, of_trial), ensemble.after(number, trials)))
    return trials


def test_a_weak_trial_that_knows_something_else_stays_while_better_copies_go():
    random = np.random.default_rng(0)
    main, other = random.normal(size=(2, 20_000))
    labels = (random.logistic(size=20_000) < 2 * main + other).astype(np.uint8)
    copies = [1.7 * main + 0.001 * random.normal(size=20_000) for _ in range(2 * N_BEST)]
    trials = played([copies[0], main + 2 * other, *copies[1:]], labels)
    assert trials[1] == max(trials, key=lambda trial: trial.scores.logloss)
    assert trials[1] in finalists(trials, "logloss")
    assert len(contenders(trials, "logloss")) < len(trials)


@pytest.mark.parametrize("seed", range(5))
def test_its_loss_never_rises_and_no_trial_comes_back(seed):
    random = np.random.default_rng(seed)
    truth = random.normal(size=2000)
    labels = (random.logistic(size=2000) < truth).astype(np.uint8)
    logits = [truth + random.uniform(0.5, 2) * random.normal(size=2000) for _ in range(30)]
    trials = played(logits, labels, max_members=3)
    for before, after in pairwise(trials):
        assert after.blend.loss <= min(before.blend.loss, after.scores.logloss)
        assert after.blend.weights.keys() <= {*before.blend.weights, after.number}
        assert len(after.blend.weights) <= 3
        assert sum(after.blend.weights.values()) == pytest.approx(1)


def test_a_plateau_is_named_only_after_many_trials_with_next_to_no_gain():
    def sentence(losses):
        trials = [ended(n, loss, Blend(weights={n: 1}, loss=loss)) for n, loss in enumerate(losses)]
        return describe_plateau(trials, "logloss")

    assert sentence([0.4] * 20) is None
    assert sentence([0.4] * 20 + [0.39]) is None
    assert "the last 20 improved the validation log loss by 0.0002" in sentence([0.5] + [0.4] * 20 + [0.3998])


def test_of_large_models_fewer_are_kept():
    trials = [ended(number, 0.1 * number, None) for number in range(N_BEST)]
    for size_mb, n_kept in ((1, N_BEST), (400, 6), (5000, 3)):
        sized = [trial.replace(metrics=trial.metrics | {"size_mb": size_mb}) for trial in trials]
        assert contenders(sized, "logloss") == sized[:n_kept]
