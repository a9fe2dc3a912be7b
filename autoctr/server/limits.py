"""The most that one request may hold."""

from autoctr.errors import InputError

MAX_BODY_BYTES = 8_000_000
MAX_ROWS = 10_000
MAX_CELLS = 2_000_000
"""Rows times distinct names. Records that each have names of their own would make a huge, empty table."""
MAX_RECOMMENDATIONS = 100_000


class TooLargeError(InputError):
    """A request is over a limit."""


def require_at_most(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise TooLargeError(f"the request has {count:,} {what}, and the limit is {limit:,}; split it")
