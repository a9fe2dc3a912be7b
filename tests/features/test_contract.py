"""What holds for every kind of feature, a user's included."""

from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy

import tests.plugin_features  # noqa: F401
from autoctr.features.built import Built
from autoctr.features.categories import Categorical, Field, Ids, Vocabulary
from autoctr.features.counters import Counters
from autoctr.features.feature import all_features
from autoctr.features.target_encoding import Outcomes, TargetEncoding, periods_of
from autoctr.features.timeline import TimedParts, Timeline
from autoctr.rows import Ragged, Rows
from autoctr.schema import Column

N_TRAIN, N_ROWS, N_VALUES = 300, 400, 12
HELD_OUT = slice(N_TRAIN, None)
TIMES = 1.7e9 + 1000.0 * np.arange(N_ROWS)
TIMELINE = Timeline.fit(Column(name="time", role="time"), TIMES[:N_TRAIN], TIMES[HELD_OUT], None, 0)
KEYS = np.random.default_rng(0).integers(1, N_VALUES + 1, N_ROWS).astype(np.uint64)
LABELS = (np.random.default_rng(1).random(N_ROWS) < 0.1 + 0.8 * (KEYS % 2)).astype(np.uint8)

# Built features read tables and requests, and tests/dataset/feature_search holds them to the same.
KINDS = sorted(kind for kind, feature in all_features().items() if not issubclass(feature, Built))
pytestmark = pytest.mark.parametrize("kind", KINDS)


def values_of(role, seed):
    """Some are missing, and some come only in held-out rows."""
    random = np.random.default_rng(seed)
    if role in ("number", "time"):
        values = TIMES if role == "time" else random.lognormal(size=N_ROWS).round(1)
        return np.where(random.random(N_ROWS) < 0.1, np.nan, values)
    if role in ("list", "history"):
        lengths = random.integers(5, size=N_ROWS)
        return Ragged.from_lengths(lengths, random.zipf(1.5, lengths.sum()).astype(np.uint64))
    return np.where(np.arange(N_ROWS) < N_ROWS - 10, KEYS, KEYS + np.uint64(N_VALUES))


def unfitted(kind):
    """The feature and its inputs."""
    feature = all_features()[kind]
    inputs = [values_of(role, seed) for seed, role in enumerate(feature.reads or ["category"])]
    if feature is TargetEncoding:
        return TargetEncoding.blank(N_VALUES, n_targets=1), [KEYS.astype(np.int32)]
    if feature is Counters:
        return Counters(TIMELINE.half_lives), inputs
    if issubclass(feature, Categorical):
        owner = replace(Field(name="item", kind="category").unfitted, vocabulary=Vocabulary.fit(KEYS))
        return feature(Field(name="x", kind=kind, parts=(0,))).linked([owner]), inputs
    return feature(), inputs


def fit(kind, labels=LABELS, is_by_time=False):
    feature, inputs = unfitted(kind)
    rows = Rows((), labels)
    periods = periods_of(TIMES[:N_TRAIN]) if is_by_time else None
    timed = TimedParts.of(TIMELINE, TIMES, rows, [N_TRAIN, N_ROWS - N_TRAIN])
    return feature.fit(Outcomes(rows[:N_TRAIN], 0, periods, timed=timed), *inputs)


def applied(kind, feature, rows):
    return at(feature.apply(*(values[rows] for values in unfitted(kind)[1])), slice(None))


def at(output, rows):
    """These rows of an output, as plain arrays."""
    parts = [part[rows] for part in (output if isinstance(output, Ids) else [output]) if part is not None]
    return [(part.offsets, part.values) if isinstance(part, Ragged) else np.asarray(part) for part in parts]


def test_serving_gives_held_out_rows_what_training_did(kind):
    fitted, output = fit(kind)
    np.testing.assert_equal(applied(kind, fitted, HELD_OUT), at(output, HELD_OUT))


def test_its_arrays_hold_all_that_it_has_learned(kind):
    fitted, output = fit(kind)
    stored = safetensors.numpy.save({name: np.asarray(array) for name, array in fitted.arrays.items()})
    blank = unfitted(kind)[0]
    if isinstance(fitted, Categorical):  # The field is stored as JSON.
        blank = replace(blank, field=Field.model_validate_json(fitted.field.model_dump_json()))
    loaded = blank.with_arrays(safetensors.numpy.load(stored))
    np.testing.assert_equal(applied(kind, loaded, HELD_OUT), at(output, HELD_OUT))


def test_a_row_is_served_alone_as_in_a_batch(kind):
    fitted, output = fit(kind)
    for row in range(N_TRAIN, N_ROWS, 9):
        np.testing.assert_equal(applied(kind, fitted, slice(row, row + 1)), at(output, slice(row, row + 1)))


@pytest.mark.parametrize("is_by_time", [False, True])
def test_no_row_sees_its_own_label(kind, is_by_time):
    _, before = fit(kind, is_by_time=is_by_time)
    for row in (0, 150, N_TRAIN - 1, N_TRAIN):
        _, after = fit(kind, LABELS ^ (np.arange(N_ROWS) == row), is_by_time)
        np.testing.assert_equal(at(after, slice(row, row + 1)), at(before, slice(row, row + 1)))


def test_held_out_labels_teach_it_nothing(kind):
    before, after = fit(kind), fit(kind, LABELS ^ (np.arange(N_ROWS) >= N_TRAIN))
    np.testing.assert_equal(dict(after[0].arrays), dict(before[0].arrays))
    np.testing.assert_equal(at(after[1], slice(None)), at(before[1], slice(None)))
