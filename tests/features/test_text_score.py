import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoctr.features import ridge
from autoctr.features.sentence_encoder import TextVectors
from autoctr.features.target_encoding import Outcomes
from autoctr.features.text_score import TextScore
from autoctr.features.text_statistics import TextLength, TextLikeness, WordOverlap
from autoctr.rows import Rows
from autoctr.tasks.ranking_metrics import auc
from tests.headlines import experiments, sentences, texts_of

LOG, N_TRAIN = experiments(), 800
TEXTS = texts_of(LOG["headline"].tolist())
SHARES = (LOG["clicks"] / LOG["impressions"]).to_numpy(np.float32)[:N_TRAIN]
REQUESTS = np.arange(N_TRAIN) // 4
IS_LURE = sentences(len(LOG))[1] > 0


def fit(labels=SHARES, units=REQUESTS, periods=None, texts=TEXTS):
    return TextScore(name="score", of=()).fit(Outcomes(Rows((), labels, units=units), 0, periods), texts)


def test_requests_uncover_an_effect_that_their_levels_hide():
    within, across = (auc(IS_LURE[N_TRAIN:], fit(units=units)[1][N_TRAIN:]) for units in (REQUESTS, None))
    assert within > 0.85 > across


@pytest.mark.parametrize("periods", [None, REQUESTS // 10], ids=["at random", "by time"])
@pytest.mark.parametrize("request_number", [0, 77, 199])
def test_no_score_sees_the_labels_of_its_request(periods, request_number):
    is_changed = request_number == REQUESTS
    changed = np.where(is_changed, np.tile(np.float32([0.05, 0, 0.01, 0]), N_TRAIN // 4), SHARES)
    before, after = (fit(labels, periods=periods)[1][:N_TRAIN] for labels in (SHARES, changed))
    np.testing.assert_equal(after[is_changed], before[is_changed])
    assert (after != before).any()


def test_on_noise_the_training_rows_scores_say_nothing_of_their_labels():
    labels = np.random.default_rng(7).integers(2, size=N_TRAIN).astype(np.float32)
    assert auc(labels, fit(labels, units=None)[1][:N_TRAIN]) == pytest.approx(0.5, abs=0.06)


def test_a_stored_score_gives_each_later_row_alone_what_fitting_did():
    fitted, scores = fit()
    stored = TextScore(name="score", of=()).with_arrays(dict(fitted.arrays))
    alone = [stored.apply(texts_of([cell]))[0] for cell in LOG["headline"][-20:]]
    np.testing.assert_allclose(alone, scores[-20:], atol=1e-7)
    assert stored.apply(texts_of([None, "wholly unknown"])).tolist() == [0, 0]


def test_a_text_that_its_request_shares_is_scored_across_requests():
    (cells, appeals), requests = sentences(1000), np.arange(3200) // 4
    labels = (np.random.default_rng(7).logistic(size=3200) < appeals[requests]).astype(np.float32)
    scores = fit(labels, requests, texts=texts_of(np.repeat(cells, 4).tolist()))[1]
    assert auc(appeals.repeat(4)[3200:] > 0, scores[3200:]) > 0.85


@pytest.mark.parametrize("cells", [[None] * 4, ["a b", "c d", "e f", "g h"]])
def test_texts_that_share_no_word_score_nothing(cells):
    assert fit(np.float32([0, 1, 1]), None, texts=texts_of(cells))[1].tolist() == [0] * 4


@given(st.integers(0, 1000))
def test_the_regression_solves_the_equations_with_a_free_level_for_each_group(seed):
    random = np.random.default_rng(seed)
    matrix, codes, groups = random.normal(size=(9, 3)), np.arange(40) % 9, np.arange(40) // 5
    rows = Rows((), random.random(40), random.uniform(0.5, 2, 40))
    loss = ridge._Loss(rows, groups, 1)
    inputs = np.hstack([matrix[codes], np.eye(8)[groups]])
    penalty = np.diag([loss.curvatures.sum() / 9] * 3 + [0] * 8)
    exact = np.linalg.solve(inputs.T * loss.curvatures @ inputs + penalty, inputs.T @ loss.slopes)[:3]
    found = ridge._Regression([matrix], codes, groups, [loss]).solve(1)
    assert np.linalg.norm(found - exact) < 0.1 * np.linalg.norm(exact)


def test_length_overlap_and_likeness():
    queries = texts_of(["red shoes", "red shoes", "red red hat", None])
    titles = texts_of(["Shoes, in RED", "blue shoes", "green coat", "blue shoes"])
    assert TextLength(name="", of=()).apply(queries).tolist() == [9, 9, 11, 0]
    with np.errstate(invalid="ignore"):
        np.testing.assert_equal(WordOverlap(name="", of=()).apply(queries, titles), [1, 0.5, 0, np.nan])
    vectors = np.array([[1, 0], [0.6, 0.8], [0, 0]])
    first, second = TextVectors(vectors, np.array([0, 1, 2])), TextVectors(vectors, np.array([1, 1, 0]))
    np.testing.assert_allclose(TextLikeness(name="", of=()).apply(first, second), [0.6, 1, np.nan])
