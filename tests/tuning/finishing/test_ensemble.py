"""The ensemble, its calibration, and how sure the result is."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from autoctr.rows import Rows, expand
from autoctr.tasks.task import Calibration
from autoctr.training.loop import Training
from autoctr.training.metrics import final_scores
from autoctr.training.run import RunOptions
from autoctr.tuning.finishing.calibration import calibration_for
from autoctr.tuning.finishing.ensemble import ensemble_weights
from autoctr.tuning.record.comparison import Comparison
from autoctr.tuning.record.summary import TrialSummary
from autoctr.tuning.trials.finalists import contenders, finalists
from tests.support import log_loss, spec_and_recipe


def world(n_rows=5000, seed=0):
    """Rows, their true logits, and a source of noise."""
    random = np.random.default_rng(seed)
    truth = 2 * random.normal(size=n_rows)
    return (
        Rows((), (random.logistic(size=n_rows) < truth).astype(np.uint8)),
        truth,
        lambda: random.normal(size=n_rows),
    )


def compare(rows, winner, baseline, metric):
    return Comparison.of(rows, "test", winner, baseline, metric, latest=rows)


def test_the_ensemble_mixes_what_helps_within_what_is_allowed():
    rows, truth, noise = world()
    candidates = np.stack([truth + noise(), truth + noise(), -truth])
    weights = ensemble_weights(candidates, rows, "logloss")
    assert sum(weights) == pytest.approx(1)
    assert min(weights[:2]) > 0.3 > weights[2]
    assert log_loss(rows.labels, weights @ candidates) < min(log_loss(rows.labels, c) for c in candidates)
    assert ensemble_weights(candidates, rows, "logloss", lambda members: members == {1}) == [0, 1, 0]


def test_calibration_is_kept_only_if_it_helps():
    rows, truth, _ = world()
    assert calibration_for(rows, truth) == Calibration()
    found = calibration_for(rows, 2 * truth + 1)
    assert (found.scale, found.shift) == pytest.approx((0.5, -0.5), abs=0.08)


def test_predicting_the_click_rate_has_unit_entropy_and_doubling_it_twice_the_clicks():
    rows = Rows((), np.array([1, 0, 0], np.uint8), np.array([1, 1, 3], np.float32))
    exact, doubled = (final_scores(rows, np.full(3, np.log(rate / (1 - rate)))) for rate in (0.2, 0.4))
    assert (exact.normalised_entropy, exact.predicted_over_observed) == pytest.approx((1, 1))
    assert doubled.predicted_over_observed == pytest.approx(2)


def test_intervals_cover_the_true_gain_95_times_in_100():
    def compared(n_rows, seed):
        rows, truth, noise = world(n_rows, seed)
        return compare(rows, truth + 0.5 * noise(), truth + noise(), "logloss")

    true, draws = compared(400_000, seed=0), [compared(600, seed) for seed in range(1, 401)]
    for metric in ("auc", "logloss"):
        covers = [
            getattr(draw, metric).low < getattr(true, metric).gain < getattr(draw, metric).high
            for draw in draws
        ]
        assert 0.92 < np.mean(covers) < 0.98


@pytest.mark.parametrize("metric", ["auc", "logloss"])
def test_verdicts(metric):
    rows, truth, noise = world()
    pairs = {
        "better": (truth, truth + noise()),
        "worse": (truth + noise(), truth),
        "tie": (truth + 0.3 * noise(), truth + 0.3 * noise()),
        "nothing learned": (0.01 * noise(), noise()),
        "loses to a constant": (6 * truth + 6 * noise(), noise()),
        "off in level": (truth + 1, truth + 2 * noise()),
    }
    found = {verdict: compare(rows, *pair, metric) for verdict, pair in pairs.items()}
    assert [comparison.verdict for comparison in found.values()] == list(pairs)
    aucs = [roc_auc_score(rows.labels, logits) for logits in pairs["better"]]
    assert found["better"].auc.gain == pytest.approx(aucs[0] - aucs[1])


def test_rows_repeated_within_a_group_do_not_narrow_the_interval():
    rows, truth, noise = world(500)
    logits, tenfold = [truth, truth + noise()], np.repeat(np.arange(500), 10)
    once = compare(rows, *logits, "auc")
    grouped = compare(replace(rows[tenfold], groups=tenfold), *(x[tenfold] for x in logits), "auc")
    assert (grouped.auc.low, grouped.logloss.high) == pytest.approx((once.auc.low, once.logloss.high))


def test_a_net_follows_its_teacher(data):
    def logits(teacher_logits):
        rows = replace(data.train, teacher_logits=teacher_logits)
        training = Training(*spec_and_recipe(data, "wide_deep"), rows, data.valid, RunOptions(metric="auc"))
        training.finish()
        return training.valid_logits()

    assert logits(np.full(len(data.train), 3, np.float32)).mean() > logits(None).mean() + 1.5


@given(st.lists(st.tuples(st.integers(0, 14), st.floats(0.1, 0.9)), min_size=25, max_size=60))
def test_a_finalists_weights_were_never_up_for_deletion(results):
    blanks = {"state": "complete", "curve": (), "reason": None, "started_at": 0, "finished_at": 1}
    trials = [
        TrialSummary(number=number, params={"model": model}, metrics={"auc": 0.5, "logloss": loss}, **blanks)
        for number, (model, loss) in enumerate(results)
    ]
    kept = set()
    for count in range(1, len(trials) + 1):
        kept = (kept | {count - 1}) & {trial.number for trial in contenders(trials[:count], "logloss")}
        assert {trial.number for trial in finalists(trials[:count], "logloss")} <= kept


def test_a_gain_that_prints_as_zero_is_a_tie_and_scores_that_disagree_are_named():
    rows, truth, _ = world()
    assert compare(rows, 3 * truth, 3.00001 * truth, "logloss").verdict == "tie"
    found = compare(rows, truth, 3 * truth, "logloss")
    assert found.notes == ("The scores disagree: by log loss the winner is better, but by AUC it ties.",)


def test_without_its_position_a_model_still_expects_as_many_clicks_as_there_were():
    rows, truth, noise = world()
    offsets = 2 * noise()
    rows = replace(
        rows,
        labels=(np.random.default_rng(1).logistic(size=5000) < truth + offsets - 3).astype(np.uint8),
        offsets=offsets,
    )
    calibration = calibration_for(rows, truth - 3)
    assert calibration.scale == pytest.approx(1, abs=0.1)
    assert final_scores(rows, calibration(truth - 3)).predicted_over_observed == pytest.approx(1)


def test_the_constant_to_beat_is_the_latest_rate_and_the_verdict_gives_its_evidence():
    rows, truth, noise = world(50_000)
    rare = replace(rows, labels=(np.random.default_rng(1).logistic(size=50_000) < truth / 8 - 4).astype("u1"))
    too_high = truth / 8 - 3.3
    found = Comparison.of(rare, "test", too_high, too_high + noise(), "logloss", latest=rare)
    assert found.verdict == "loses to a constant"
    assert found.notes[0].startswith("It predicts a mean of 0.036")
    assert "The winner beats the tuned baseline." in found.notes
    # Where the rate has only just fallen, no constant could have known.
    assert Comparison.of(rare, "test", too_high, too_high, "auc", latest=rows).verdict == "off in level"


def test_a_level_that_few_clicks_leave_in_doubt_is_not_called_off():
    rows, truth, _ = world(150)
    rows = replace(rows, labels=(np.random.default_rng(1).logistic(size=150) < truth - 3).astype("u1"))
    assert final_scores(rows, truth - 2.75).predicted_over_observed > 1.2
    assert compare(rows, truth - 2.75, truth - 2.75, "logloss").verdict == "tie"


def test_among_counted_requests_the_right_order_outweighs_luck_with_their_levels():
    random = np.random.default_rng(0)
    groups = np.arange(800) // 4
    levels, effects = random.normal(-4, 0.6, 200)[groups], random.normal(0, 0.1, 800)
    clicks = random.binomial(5000, 1 / (1 + np.exp(-levels - effects)))
    counted = Rows((), clicks, groups=groups, units=groups, impressions=np.full(800, 5000))
    sources, rows = expand(counted, 800)
    ordering, lucky = (effects - 3.85)[sources], (0.1 * (levels + 4) - 3.85)[sources]
    assert ensemble_weights([ordering, lucky], replace(rows, groups=None), "logloss")[0] < 0.5
    assert ensemble_weights([ordering, lucky], rows, "logloss")[0] > 0.7
