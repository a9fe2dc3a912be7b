"""However busy a log is, the fields whose past tells of a click get counters."""

import pytest

from autoctr.schema import Schema
from tests.support import prepare_data, timed_log


@pytest.mark.parametrize("delay", [None, "2h"])
def test_a_log_with_more_rows_a_period_than_are_replayed_has_counters(tmp_path, monkeypatch, delay):
    for name, n_rows in {"_MIN_RECENT_ROWS": 100, "_REPLAYED_ROWS": 3000, "_JUDGED_ROWS": 1500}.items():
        monkeypatch.setattr(f"autoctr.dataset.counter_selection.{name}", n_rows)
    encoder = prepare_data(timed_log(30_000), tmp_path, given=Schema(feedback_delay=delay)).encoder
    assert {encoder.fields[index].field.name for index in encoder.counters} == {"user", "site"}
