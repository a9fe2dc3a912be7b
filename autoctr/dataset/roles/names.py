"""What a column's name says about its role."""

import re
from collections.abc import Sequence
from typing import Literal

from autoctr.schema import find_column

NameKind = Literal["id", "time", "quantity"]

_WORDS: dict[NameKind, str] = {
    "id": "id uid uuid code key index unnamed type category tag zip ip sku account ad advertiser app brand "
    "campaign city creative customer device domain item movie product publisher session shop site slot "
    "store user video row hash phone visitor member request",
    "time": "time timestamp stamp ts t date datetime dt day hour at epoch created updated when unix utc",
    "quantity": "age amount balance bid budget clicks cnt cost count days distance duration height hours "
    "income length minutes n num position price qty quantity rank rating revenue salary score seconds size "
    "spend total views visits weight width year years dwell elapsed latency delay "
    "ms millis msec sec secs micros nanos ns bytes kb mb cents meters km px",
}
_KIND_OF_WORD = {word: kind for kind, words in _WORDS.items() for word in words.split()}
_KIND_OF_WORD |= {f"{word}id": "id" for word in _WORDS["id"].split()}
_TEXT_WORDS = {
    *("text", "title", "subtitle", "headline", "heading", "subject", "caption", "snippet", "teaser", "copy"),
    *("query", "term", "phrase", "question", "description", "desc", "abstract", "summary", "body"),
    *("message", "comment", "review"),
}
_VERSION_WORDS = {"version", "ver", "build", "sdk", "osv"}
_TIME_UNITS = {"ms", "millis", "msec", "sec", "secs", "seconds", "micros", "nanos", "ns"}


def exact_name(wanted: str, names: Sequence[str], what: str = "column") -> str:
    """The data's spelling of a column that a user gave by its name, or by its number."""
    return names[find_column(wanted, names, what)]


def kind_of_name(name: str) -> NameKind | None:
    """The last telling word decides: `user_age` is a quantity, and `price_id` an id."""
    return _last_kind(words_of(name))


def is_named_like_a_time(name: str) -> bool:
    """A unit may follow, as in `event_time_ms`."""
    return _last_kind([word for word in words_of(name) if word not in _TIME_UNITS]) == "time"


def is_named_like_a_version(name: str) -> bool:
    """Versions such as `14.2` and `1.2.10` pass for fractions and dates."""
    return not _VERSION_WORDS.isdisjoint(words_of(name)[-1:])


def is_named_like_text(name: str) -> bool:
    """The last word decides: `ad_title` is text, and `title_id` is not."""
    return not _TEXT_WORDS.isdisjoint(word.removesuffix("s") for word in words_of(name)[-1:])


def has_word(name: str, words: str) -> bool:
    """Whether the name holds any of these words, which have spaces between them."""
    return not set(words_of(name)).isdisjoint(words.split())


def words_of(name: str) -> list[str]:
    """Return the lower-case words of a name such as `user_id` or `userID`."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def _last_kind(words: list[str]) -> NameKind | None:
    return next((_KIND_OF_WORD[word] for word in reversed(words) if word in _KIND_OF_WORD), None)
