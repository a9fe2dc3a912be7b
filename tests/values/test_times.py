from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoctr.schema import Column
from autoctr.values.cells import CellError
from autoctr.values.parsing import with_proven_notation
from autoctr.values.times import to_model_times, to_times

TIME = Column(name="x", role="time")
FORMATS = ["%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%SZ", "%Y/%m/%d %H:%M", "%d.%m.%Y %H:%M", "%m/%d/%Y %I:%M %p"]
FORMATS += ["%d %b %Y %H:%M", "%B %d, %Y %H:%M", "%Y%m%d%H%M%S"]
minutes = st.integers(631_152_000 // 60, 2_500_000_000 // 60)


def read_file(*cells):
    return to_times(pa.array(cells), with_proven_notation(TIME, pa.array(cells)))


@given(st.lists(minutes, max_size=5), st.sampled_from(FORMATS))
def test_every_spelling_gives_the_same_seconds(times, time_format):
    seconds = [60 * minute for minute in times] + [datetime(2024, 1, 31, tzinfo=UTC).timestamp()]
    cells = [datetime.fromtimestamp(second, UTC).strftime(time_format) for second in seconds]
    np.testing.assert_equal(read_file(*cells, None), [*seconds, np.nan])


@given(minutes, st.sampled_from([1, 10**3, 10**6, 10**9]))
def test_unix_times_in_any_unit(minute, unit):
    assert to_times(pa.array([60 * minute * unit]), TIME.replace(time_format="%s"))[0] == 60 * minute


def test_zones_spreadsheet_days_and_avazus_hours():
    midnight = datetime(2014, 10, 21, tzinfo=UTC).timestamp()
    assert to_times(pa.array(["2014-10-21 02:00:00+02:00"]), TIME)[0] == midnight
    assert to_times(pa.array(["41933.25"]), TIME)[0] == midnight + 6 * 3600
    assert to_times(pa.array([14102100]), TIME.replace(time_format="%y%m%d%H"))[0] == midnight


def test_day_or_month_first_is_never_guessed():
    cells = pa.array(["01/02/2024"])
    with pytest.raises(CellError) as error:
        to_times(cells, TIME)
    assert "--date-order" in error.value.problem
    assert to_times(cells, TIME.replace(day_first=True))[0] == datetime(2024, 2, 1, tzinfo=UTC).timestamp()


def test_short_years_follow_the_order_that_other_rows_prove():
    expected = [
        datetime(2024, 1, 31, 9, 30, tzinfo=UTC).timestamp(),
        datetime(2024, 2, 1, tzinfo=UTC).timestamp(),
    ]
    assert read_file("31/01/24 09:30", "1/2/24").tolist() == expected


def test_a_cell_that_is_no_time_is_named():
    with pytest.raises(CellError) as error:
        to_times(pa.array(["2024-01-31", None, "soon"]), TIME)
    assert (error.value.row, "'soon'" in error.value.problem) == (2, True)


@pytest.mark.parametrize(
    "cell",
    [
        "2024030104",
        "20240301040000000",
        "2024-03-01 12:00 GMT+8",
        "2024-03-01T12:00:00UTC+08:00",
        "Feb 29, 2024 11:00 PM GMT-5",
        "2024-03-01 09:30:00 (UTC+5:30)",
        "2024-03-01 12:00:00 +0800 CST",
        "2024-03-01T05:00+01:00[Europe/Paris]",
        "Fri, 01 Mar 2024 04:00:00 GMT",
        "Fri Mar  1 04:00:00 UTC 2024",
        "Fri Mar 01 12:00:00 GMT+08:00 2024",
        "1.7092656E9",
        "2024-02-29 20:00:00 PST",
        "Mar 1, 2024 5:00 AM (Europe/Paris)",
    ],
)
def test_compact_digits_and_written_offsets(cell):
    assert read_file(cell) == datetime(2024, 3, 1, 4, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    "cell",
    ["now", "12:30", "12:30:00 +0800", "March", "20241399", "2024023112", "240301", "2024-03-01 12:00 CST"],
)
def test_what_only_resembles_a_time_is_refused(cell):
    with pytest.raises(CellError) as error:
        read_file("2024-03-01", cell)
    assert error.value.row == 1


@given(minutes, st.sampled_from(["Europe/Madrid", "America/Argentina/Salta", "Etc/GMT+5", "Asia/Kolkata"]))
def test_a_zone_s_full_name(minute, zone):
    moment = datetime.fromtimestamp(60 * minute, ZoneInfo(zone)).replace(fold=0)
    cells = pa.array([f"{moment:%Y-%m-%d %H:%M:%S}.000 {zone}", None, "1970-01-01 00:00:01.000 UTC"])
    for time_format in (None, "%Y-%m-%d %H:%M:%S.%f %Z"):
        seconds = to_times(cells, TIME.replace(time_format=time_format))
        np.testing.assert_equal(seconds, [moment.timestamp(), np.nan, 1])


def test_an_abbreviation_of_several_zones_is_never_taken_for_a_missing_time():
    with pytest.raises(CellError, match=r"CST in .* several zones; write an offset, such as -06:00"):
        to_model_times(pa.array(["2024-03-01 12:00 CDT", "2024-03-01 12:00 CST"]), TIME)
    assert len(set(read_file("2024-03-01 12:00 -06:00", "2024-03-01 12:00 America/Chicago"))) == 1
