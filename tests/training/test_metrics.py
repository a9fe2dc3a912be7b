import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import log_loss, roc_auc_score

from autoctr.data.arrays import Rows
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
