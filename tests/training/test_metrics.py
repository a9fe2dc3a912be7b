from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import log_loss, ndcg_score, roc_auc_score

from autoctr.rows import Rows
from autoctr.training.metrics import final_scores, scores

ROWS = st.lists(st.tuples(st.integers(0, 1), st.integers(-8, 8), st.integers(1, 4), st.integers(0, 3)))


@given(ROWS)
def test_scores_match_scikit_learn_with_ties_weights_and_groups(rows):
    labels, logits, weights, groups = np.array([*rows, (0, 0, 1, 0), (1, 0, 1, 0)]).T
    ours = final_scores(Rows((), labels.astype(np.uint8), weights, groups), logits.astype(np.float32))
    assert ours.auc == pytest.approx(roc_auc_score(labels, logits, sample_weight=weights))
    assert ours.logloss == pytest.approx(log_loss(labels, 1 / (1 + np.exp(-logits)), sample_weight=weights))

    frame = pd.DataFrame({"y": labels, "z": logits, "w": weights})
    mixed = [part for _, part in frame.groupby(groups) if part["y"].nunique() == 2]
    aucs = [roc_auc_score(part["y"], part["z"], sample_weight=part["w"]) for part in mixed]
    assert ours.group_auc == pytest.approx(np.average(aucs, weights=[part["w"].sum() for part in mixed]))


def test_a_confident_mistake_is_not_clipped():
    assert scores(Rows((), np.array([0, 1])), np.array([1000.0, 1000.0])).logloss == 500


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(0, 2)), max_size=4), st.integers(-3, 3))
def test_ties_count_as_every_order_and_a_groups_constant_changes_nothing(rows, constant):
    labels, logits = np.array([(1, 1), *rows, (0, 1)]).T
    ranks = [
        1 + labels[sorted(order, key=lambda row: -logits[row])].argmax()
        for order in permutations(range(len(labels)))
    ]
    twice = Rows((), np.tile(labels, 2), groups=np.repeat([7, 3], len(labels)))
    ours = scores(twice, np.concatenate([logits, logits + constant]).astype(float))
    assert ours.mrr == pytest.approx(np.mean(1 / np.array(ranks)))
    assert ours.ndcg == pytest.approx(ndcg_score([labels], [logits]))


def test_intervals_over_whole_requests_cover_the_truth_95_times_in_100():
    def measured(n_requests, seed):
        random = np.random.default_rng(seed)
        logits = random.normal(size=(n_requests, 1)) + random.normal(size=(n_requests, 8))
        labels = random.logistic(size=logits.shape) < logits + 2 * random.normal(size=(n_requests, 1))
        requests = np.arange(n_requests).repeat(8)
        return final_scores(
            Rows((), labels.ravel().astype(np.uint8), groups=requests, units=requests), logits.ravel()
        )

    truth, draws = measured(60_000, 0), [measured(200, seed) for seed in range(1, 301)]
    for name in ("auc", "logloss", "group_auc", "mrr", "ndcg"):
        covers = [low < getattr(truth, name) < high for low, high in (draw.intervals[name] for draw in draws)]
        assert 0.91 < np.mean(covers) < 0.985, name


def test_models_are_chosen_with_the_position_and_reported_without_it():
    rows = Rows((), np.array([1, 0, 1, 0], np.uint8), offsets=np.array([2.0, -2, 2, -2]))
    found = final_scores(rows, np.zeros(4))
    assert (found.auc, found.with_position.auc, scores(rows, np.zeros(4)).auc) == (0.5, 1, 1)
