"""The estimators of a top choice's click rate, on logs whose policy and click rates are known."""

from dataclasses import replace

import numpy as np
import pytest

from autoctr.api.off_policy import RequestLog
from autoctr.errors import InputError
from tests.bandit import World, greedy, softmax, two_of


def covers(interval, truth):
    return interval.low <= truth <= interval.high


@pytest.mark.parametrize(("policy", "n_requests"), [(softmax, 3000), (greedy, 2000), (two_of, 800)])
def test_the_intervals_cover_the_truth_95_times_in_100(policy, n_requests):
    world, random = World(policy), np.random.default_rng(0)
    logged, old_rate, new_rate = world.truth()
    hits = []
    for _ in range(200):
        log, *scores = world.log(n_requests, random)
        old, new = map(log.choosing, scores)
        found, gains = new.top_choice("new"), new.gains_over(old)
        hits.append(
            [
                (
                    covers(found.rates[name], new_rate),
                    covers(found.gains[name], new_rate - logged),
                    covers(gains[name], new_rate - old_rate),
                )
                for name in ("self_normalised", "doubly_robust")
            ]
        )
    # Chance alone moves each share by 0.015.
    assert np.min(np.mean(hits, axis=0)) >= 0.91
    assert 0.935 <= np.mean(hits) <= 0.975


def test_the_estimates_follow_their_formulas_and_ties_share_the_choice():
    log = RequestLog(
        requests=np.array([0, 0, 1, 1, 2, 2]),
        outcomes=np.array([1, np.nan, 0, np.nan, np.nan, 1]),
        predictions=np.array([0.4, 0.1, 0.3, 0.3, 0.2, 0.1]),
        propensities=np.array([0.5, np.nan, 0.125, 0.875, 0, 0.5]),
    )
    policy = log.choosing(log.predictions)
    assert policy.rates["self_normalised"].value == pytest.approx(2 / (2 + 4))
    assert policy.rates["doubly_robust"].value == pytest.approx((0.4 + 2 * 0.6 + 0.3 - 4 * 0.3 + 0.2) / 3)
    assert policy.effective_size == pytest.approx(6**2 / (2**2 + 4**2))
    replay = replace(log, propensities=None).choosing(log.predictions)
    assert {name: rate.value for name, rate in replay.rates.items()} == {"replay": pytest.approx(1 / 1.5)}


def test_a_replay_is_misled_by_a_policy_that_propensities_correct_for():
    world = World(greedy)
    log, old, _ = world.log(40_000, np.random.default_rng(0))
    log = replace(log, predictions=np.full(len(old), 0.5))
    _, truth, _ = world.truth()
    assert all(covers(rate, truth) for rate in log.choosing(old).top_choice("old").rates.values())
    assert replace(log, propensities=None).choosing(old).top_choice("old").rates["replay"].low > truth


def test_models_that_differ_only_where_nothing_was_shown_tie():
    log, _, new = World().log(4000, np.random.default_rng(0))
    is_unseen = log.choosing(new).weights == 0
    rows = np.flatnonzero(~log.is_shown & is_unseen[log.requests])[:60]
    other = new.copy()
    other[rows] = 99
    gains = log.choosing(new).gains_over(log.choosing(other))
    assert all(gain.low < 0 < gain.high for gain in gains.values())
    assert {gain.high for gain in log.choosing(new).gains_over(log.choosing(2 * new)).values()} == {0}


def test_the_requests_of_one_group_count_as_one_draw():
    log, _, new = World().log(4000, np.random.default_rng(0))
    rows = np.tile(np.arange(len(new)), 4)
    copies = RequestLog(np.arange(len(rows)) // 5, log.outcomes[rows], log.predictions[rows])
    alone = replace(log, propensities=None).choosing(new).top_choice("new").rates["replay"]
    grouped = replace(copies, groups=rows // 5).choosing(new[rows]).top_choice("new").rates["replay"]
    assert (grouped.low, grouped.high) == pytest.approx((alone.low, alone.high))


@pytest.mark.parametrize(
    ("n_requests", "factor", "message"),
    [
        (300, 1, r"too few rows support an estimate for new: its top choice was shown in \d+ of 300"),
        (4000, 0.5, r"[12]\.\d\d times as often .* too small"),
        (4000, 2, r"0\.\d\d times as often .* too large"),
    ],
)
def test_an_estimate_is_refused_where_the_log_cannot_bear_it(n_requests, factor, message):
    log, _, new = World().log(n_requests, np.random.default_rng(0))
    with pytest.raises(InputError, match=message):
        replace(log, propensities=factor * log.propensities).choosing(new).top_choice("new")


def test_a_policy_that_never_explores_supports_no_other():
    log, _, new = World(lambda scores: greedy(scores, 0)).log(4000, np.random.default_rng(0))
    with pytest.raises(InputError, match="little or no chance to be shown"):
        log.choosing(new).top_choice("new")
