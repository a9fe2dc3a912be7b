import numpy as np
import pandas as pd
import pytest

from autoctr.errors import InputError
from autoctr.schema import Schema
from autoctr.values.table import as_table
from tests.support import click_log, prepare_data

VECTORS = np.arange(24.0).reshape(8, 3) - 5
"""For the ads 0 to 7, of which the log has 0 to 5."""


def prepared_with(path):
    given = Schema(columns=[{"name": "ad", "role": "category", "vectors": str(path)}])
    return prepare_data(click_log(500), path.parent, given=given)


def write_wide(path):
    pd.DataFrame(VECTORS, columns=list("xyz")).assign(AD=range(8), empty=None)[::-1].to_csv(
        path, index=False, sep=";", decimal=","
    )


WRITERS = {
    "array.npy": lambda path: np.save(path, VECTORS),
    "lists.parquet": lambda path: pd.DataFrame({"id": range(8), "vector": list(VECTORS)}).to_parquet(path),
    "joined.csv": lambda path: pd.DataFrame({"ad": range(8), "v": map(str, VECTORS.tolist())}).to_csv(
        path, index=False
    ),
    "wide.csv": write_wide,
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_value_gets_its_vector_even_if_training_never_saw_it(name, tmp_path):
    WRITERS[name](tmp_path / name)
    rows = as_table(click_log(3).assign(ad=[2, 7, 99]))
    ad = next(prepared_with(tmp_path / name).encoder.encode(rows, labelled=False)).fields[1]
    expected = np.array([VECTORS[2], VECTORS[7], [0, 0, 0]]) / np.sqrt(np.square(VECTORS).mean())
    np.testing.assert_allclose(ad.vectors[ad.ids], expected, rtol=1e-6)
    assert not ad.vectors.flags.writeable  # It is mapped, not copied.
    assert not ad.signals[1:].any()


def test_changed_vectors_are_prepared_again(tmp_path):
    np.save(tmp_path / "v.npy", VECTORS)
    before = prepared_with(tmp_path / "v.npy")
    np.save(tmp_path / "v.npy", VECTORS[:, :2])
    assert [p.dataset.counts[1].vector_width for p in (before, prepared_with(tmp_path / "v.npy"))] == [3, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "ad,v\n0,1 2 3\n1,1 2\n2,4 5 6\n",
            "data row 2, column 'v': this vector has 2 numbers, and the others have 3",
        ),
        ("ad,x,y\n0,1,2\n1,,2\n", "the vector of '1' has a missing or infinite number"),
        ("ad,x,y\n0,1,2\n1,one,2\n", "'one' is not a number"),
        ("ad,x,y\n0,1,2\n0,3,4\n", "several vectors for one 'ad'"),
        ("ad,x,y\na,1,2\nb,3,4\n", "no value of 'ad' in the training rows has a vector"),
        (None, "no such file"),
    ],
)
def test_a_bad_file_names_its_fault(text, message, tmp_path):
    if text:
        (tmp_path / "v.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        prepared_with(tmp_path / "v.csv")


@pytest.mark.parametrize(
    ("shape", "message"), [((8,), "a row of numbers"), ((8, 5000), "they need 1 to 4,096")]
)
def test_an_array_of_the_wrong_shape_is_refused(shape, message, tmp_path):
    np.save(tmp_path / "v.npy", np.ones(shape))
    with pytest.raises(InputError, match=message):
        prepared_with(tmp_path / "v.npy")
