import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import log_loss, roc_auc_score

from autoctr.training.metrics import scores


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(-8, 8))))
def test_scores_match_scikit_learn_with_ties(rows):
    labels, logits = np.array([*rows, (0, 0), (1, 0)]).T
    ours = scores(labels.astype(np.uint8), logits.astype(np.float32))
    assert ours.auc == pytest.approx(roc_auc_score(labels, logits))
    assert ours.logloss == pytest.approx(log_loss(labels, 1 / (1 + np.exp(-logits))))


def test_a_confident_mistake_is_not_clipped():
    assert scores(np.array([0, 1]), np.array([1000.0, 1000.0])).logloss == 500
