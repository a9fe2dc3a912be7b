import numpy as np
import pytest

from autoctr.features import links, tallies
from autoctr.features.built import Built
from autoctr.features.links import Link, Sum
from autoctr.features.many_table import COUNT, Amount, ManyTable, Sweep, TableRows
from autoctr.rows import Ragged
from autoctr.schema import Column

TABLE = ManyTable(name="events", columns=[Column(name="time", role="time")], time="time")
SUMS = (Sum(COUNT, 5.0), Sum(COUNT, 40.0), Sum(Amount(column="price"), 40.0))
N_ROWS = 60


def link():
    return Link(name="link", of=("events", "user", "items"), columns=("user", "item"), sums=SUMS)


def drawn(seed, n_events=300):
    """Times are whole, so many are equal. Some keys are missing, and some times and prices."""
    random = np.random.default_rng(seed)

    def keys(size):
        return random.integers(6, size=size).astype(np.uint64)

    def with_gaps(values):
        return np.where(random.random(len(values)) < 0.05, np.nan, values)

    values = {
        "user": keys(n_events),
        "item": keys(n_events),
        "price": with_gaps(random.normal(size=n_events)),
    }
    events = TableRows.of(TABLE, values | {"time": with_gaps(random.integers(50, size=n_events))})
    sets = [1 + random.choice(7, random.integers(4), replace=False) for _ in range(N_ROWS)]
    items = Ragged.from_lengths(np.array(list(map(len, sets))), np.concatenate(sets).astype(np.uint64))
    return events, keys(N_ROWS), items, with_gaps(random.integers(-2, 55, N_ROWS))


def swept(events, users, items, limits):
    return link().apply(Sweep.of(events, np.arange(N_ROWS), limits), users, items)


def as_arrays(reading):
    return [*reading.sums.values(), reading.since_first, reading.since_last, reading.n_keys]


@pytest.mark.parametrize("chunk_rows", [7, 1000])
@pytest.mark.parametrize("seed", range(5))
def test_the_sweep_equals_a_brute_force_filter(monkeypatch, seed, chunk_rows):
    monkeypatch.setattr(tallies, "_CHUNK_ROWS", chunk_rows)
    events, users, items, limits = drawn(seed)
    reading = swept(events, users, items, limits)
    for row in range(N_ROWS):
        seen = events[events.times < limits[row]]
        is_match = (seen.values["user"] == users[row]) & np.isin(
            seen.values["item"], items[row : row + 1].values
        )
        matches = seen[is_match & (users[row] != 0)]
        if not len(matches):
            assert [array[row] for array in as_arrays(reading)] == [0, 0, 0, np.inf, np.inf, 0]
            continue
        now = seen.times.max()
        for read, amounts in zip(SUMS, (1, 1, np.nan_to_num(matches.values["price"])), strict=True):
            total = np.sum(amounts * 2 ** ((matches.times - now) / read.half_life))
            covered = 1 - 2 ** -max(np.ptp(seen.times) / read.half_life, 0.02)
            assert reading.sums[read][row] == pytest.approx(total / covered, rel=1e-5, abs=1e-5)
        assert reading.since_first[row] == now - matches.times.min()
        assert reading.since_last[row] == now - matches.times.max()


@pytest.mark.parametrize("seed", range(3))
def test_events_at_or_after_a_rows_time_change_nothing_of_it(seed):
    events, users, items, limits = drawn(seed)
    others = drawn(seed + 100)[0]
    changed = events[events.times < 25] + others[others.times >= 25]
    before, after = (as_arrays(swept(rows, users, items, limits)) for rows in (events, changed))
    np.testing.assert_equal([one[limits <= 25] for one in after], [one[limits <= 25] for one in before])
    assert (after[0] != before[0])[limits > 25].any()


def test_a_stored_link_that_took_events_in_any_order_reads_as_the_sweep_did():
    events, users, items, _ = drawn(0)
    held = link()
    for part in (events[200:], events[:200]):
        held.add(part)
    loaded = Built.from_json(held.to_json()).with_arrays(held.arrays)
    expected = swept(events, users, items, np.full(N_ROWS, np.inf))
    np.testing.assert_allclose(as_arrays(loaded.apply(None, users, items)), as_arrays(expected), atol=1e-4)


def test_its_state_is_bounded_and_keeps_the_latest_keys(monkeypatch):
    monkeypatch.setattr(links, "MAX_KEYS", 50)
    keys = np.arange(1, 1001, dtype=np.uint64)
    held = link()
    held.add(TableRows.of(TABLE, {"time": keys * 1.0, "user": keys, "item": keys, "price": keys * 1.0}))
    assert len(held.arrays["tallies"]) <= 51
    counts = held.apply(None, keys, keys).sums[SUMS[1]]
    assert counts[-25:].all()
    assert not counts[:900].any()
