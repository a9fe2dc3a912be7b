from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from autoctr.features.counters import Ledger, fingerprints

ROW = st.tuples(st.integers(0, 3), st.integers(0, 2), st.integers(0, 1))


def take_in(ledger, rows, layout=0):
    """Each row is a time, a key and a detail. Returns the new ones."""
    times, keys, details = np.array(rows, float).reshape(-1, 3).T
    prints = fingerprints(times, [keys], layout, [details])
    new = ledger.new_rows(prints, times)
    ledger.add(prints[new], times[new])
    return [rows[place] for place in new]


@given(st.lists(st.tuples(st.lists(ROW, max_size=30), st.booleans()), max_size=12))
def test_a_row_counts_as_often_as_the_batch_that_held_it_most_often(batches):
    ledger, taken = Ledger(0), Counter()
    for batch, is_stored in batches:
        assert Counter(take_in(ledger, batch)) == Counter(batch) - taken
        taken |= Counter(batch)
        ledger = Ledger.from_arrays(ledger.arrays, 0) if is_stored else ledger


@given(st.lists(st.tuples(st.lists(ROW, max_size=20), st.integers(0, 2)), max_size=6))
def test_a_batch_that_comes_again_adds_nothing_whichever_details_it_has(batches):
    ledger = Ledger(0)
    for batch, layout in batches:
        take_in(ledger, batch, layout)
    for batch, layout in batches:
        assert not take_in(ledger, batch[::-1], layout)
        assert not take_in(ledger, [(time, key, 0) for time, key, _ in batch], layout=3)


def test_a_full_ledger_forgets_whole_times_and_still_counts_none_twice(monkeypatch):
    monkeypatch.setattr("autoctr.features.counters.MAX_ROWS", 100)
    rows = [(number // 30, number, 0) for number in range(1000)]
    ledger = Ledger(0)
    for start in range(0, 1000, 7):
        assert len(take_in(ledger, rows[start : start + 7])) == len(rows[start : start + 7])
        assert len(ledger.arrays["ledger.times"]) <= 130
    assert not take_in(ledger, rows)
    assert take_in(ledger, [(31, 5000, 0)])
