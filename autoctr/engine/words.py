"""Cuts text into words. Saved models hold the keys of words: a change here is a change of format."""

import unicodedata
from functools import cache

MAX_CHARACTERS = 2000
"""Only so much of a cell is read."""
_MAX_WORDS = 127
"""With their pairs, they fit in a list of the usual length."""
_GRAM = 3
_UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")
_APOSTROPHES = "'\N{RIGHT SINGLE QUOTATION MARK}\N{MODIFIER LETTER APOSTROPHE}"
_TELLING_MARKS = "?!%"


def marked_words(text: str) -> list[str]:
    """What is hashed. A text that is one run of letters, such as `redshoes`, has its trigrams too."""
    words = words_in(text)[:_MAX_WORDS]
    if len(words) == 1:
        marked = f"<{words[0]}>"[:_MAX_WORDS]
        words += [f"#{marked[start : start + _GRAM]}" for start in range(len(marked) - _GRAM + 1)]
    return [f"_{word}" for word in words]  # The mark keeps words such as `none` from being read as missing.


def words_in(text: str) -> list[str]:
    """In lower case. Where a script has no spaces, each character is a word, and so is a symbol."""
    return "".join(map(_spaced, unicodedata.normalize("NFKC", text).casefold())).split()


@cache
def is_unspaced(character: str) -> bool:
    return unicodedata.name(character, "").startswith(_UNSPACED_SCRIPTS)


@cache
def _spaced(character: str) -> str:
    kind = unicodedata.category(character)
    if character in _APOSTROPHES or kind == "Cf":
        return ""
    if is_unspaced(character) or kind in ("Sc", "So") or character in _TELLING_MARKS:
        return f" {character} "
    return character if kind[0] in "LMN" else " "
