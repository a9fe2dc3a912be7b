import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoctr.config import parse_duration
from autoctr.errors import InputError


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        (90, 90),
        (1.5, 1.5),
        ("90", 90),
        ("45M", 2700),
        ("1h30m", 5400),
        ("1.5 hours", 5400),
        ("2 hrs 5 mins 1 sec", 7501),
        ("1d", 86_400),
        ("2 weeks", 1_209_600),
    ],
)
def test_everyday_spellings(text, seconds):
    assert parse_duration(text, "the limit") == seconds


@pytest.mark.parametrize(
    "text", ["", "0", "0s", -5, "5ms", "1h30", "1:30", "soon", "1.2.3s", "3 months", "nan"]
)
def test_anything_else_is_refused_by_name(text):
    with pytest.raises(InputError, match=r"the limit .* is not a duration"):
        parse_duration(text, "the limit")


@given(st.integers(1, 10**7))
def test_the_parts_add_up(seconds):
    text = f"{seconds // 86_400}d {seconds // 3600 % 24}h {seconds // 60 % 60}m {seconds % 60}s"
    assert parse_duration(text, "the limit") == seconds
