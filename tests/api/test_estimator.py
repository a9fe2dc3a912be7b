"""What the classifier makes of `X` and `y`, before any search."""

import numpy as np
import pandas as pd
import pytest

import autoctr
from autoctr.api.estimator import _classes_and_codes


@pytest.mark.parametrize(
    "y",
    [
        pd.Series([True, False, True]),
        pd.Series([True, False, True], dtype="boolean"),
        pd.Series([7, 2, 7], dtype="Int64"),
        pd.Series([7, 2, 7], dtype="category"),
        pd.Series(["7", "2", "7"]),
        pd.Series(["stay", "leave", "stay"], dtype="category"),
    ],
)
def test_classes_keep_their_type(y):
    classes, codes = _classes_and_codes(y)
    assert codes.tolist() == [1, 0, 1]
    assert list(map(repr, classes[codes].tolist())) == list(map(repr, y.tolist()))


@pytest.mark.parametrize(
    "y",
    [
        ["click", "skip", np.nan],
        ["click", None, "click"],
        [0, 1, np.nan],
        pd.Series(["click", "skip", None]),
        pd.Series(["click", "skip", None], dtype="category"),
        pd.Series([True, False, None], dtype="boolean"),
    ],
)
def test_a_gap_in_y_is_refused(y):
    with pytest.raises(autoctr.InputError, match=r"two classes and no missing value.*1 missing"):
        autoctr.AutoCTRClassifier(1).fit(pd.DataFrame({"site": ["a", "b", "a"]}), y)
