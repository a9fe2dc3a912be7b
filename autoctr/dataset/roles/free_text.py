"""Tells headlines, queries and descriptions from names, codes and lists."""

import re
from collections import Counter

import pyarrow as pa

from autoctr.dataset.roles.names import is_named_like_text
from autoctr.engine.words import MAX_CHARACTERS, is_unspaced, words_in

_N_JUDGED = 500
_MIN_TEXTS, _MIN_NAMED_TEXTS = 100, 20
"""Fewer are a category's values, however long each is."""
_MIN_WORDS, _MIN_NAMED_WORDS = 3, 1.5
"""The mean number in a cell. The names of places and of people have fewer."""
_CHARACTERS_PER_WORD = 2.5
_MIN_PLAIN_SHARE = 0.7
_MIN_RARE_SHARE = 0.25
_NO_WORD = re.compile(r"[\d_=/]")


def is_free_text(name: str, cells: pa.StringArray, separator: str | None) -> bool:
    """`separator` is that of the lists which the cells may also be."""
    is_named = is_named_like_text(name)
    distinct = cells.unique()
    if len(distinct) < (_MIN_NAMED_TEXTS if is_named else _MIN_TEXTS):
        return False
    texts = [text[:MAX_CHARACTERS] for text in distinct[:: -(-len(distinct) // _N_JUDGED)].to_pylist()]
    if separator not in (None, " "):  # A title may hold a bar or a comma, but has whole phrases around it.
        is_named = False
        texts = [item for text in texts for item in text.split(separator)]
    parts = [part for text in texts for part in text.split()]
    n_unspaced = sum(sum(map(is_unspaced, part)) for part in parts if not part.isascii())
    n_words = max(len(parts), n_unspaced / _CHARACTERS_PER_WORD)
    if n_words < len(texts) * (_MIN_NAMED_WORDS if is_named else _MIN_WORDS):
        return False
    if is_named or n_words > len(parts):
        return True
    # Language keeps bringing words that it has not used before, and a list's values all recur.
    counts = Counter(word for text in texts for word in words_in(text))
    is_open = sum(count == 1 for count in counts.values()) >= _MIN_RARE_SHARE * len(counts)
    return is_open and sum(not _NO_WORD.search(part) for part in parts) >= _MIN_PLAIN_SHARE * len(parts)
