"""Every categorical value becomes a 64-bit key, so that all later work is on integers.

Saved models hold these keys: a change to the hash is a change of format.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from autoctr.jit import kernel
from autoctr.tasks.task import Array

MISSING_KEY = np.uint64(0)
MISSING_WORDS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "\\n")

_FNV_START = np.uint64(0xCBF29CE484222325)
_FNV_PRIME = np.uint64(0x100000001B3)
_LONGEST_WORD = 5
_SPACE, _MINUS, _DOT, _COMMA, _ZERO, _NINE, _UPPER_A, _UPPER_Z = b" -.,09AZ"


@kernel()
def _hash_bytes(data: Array, start: int, end: int, fold_case: bool) -> np.uint64:
    key = _FNV_START
    for position in range(start, end):
        byte = data[position]
        if fold_case and _UPPER_A <= byte <= _UPPER_Z:
            byte += 32  # To lower case.
        key = (key ^ np.uint64(byte)) * _FNV_PRIME
    return key


@kernel()
def _end_of_whole_number(data: Array, start: int, end: int) -> int:
    """Finds where `3.0` or `3,00` ends without its fraction. Other text, `3,000` too, ends at `end`."""
    dot = end - 1
    while dot > start and data[dot] == _ZERO:
        dot -= 1
    first_digit = start + 1 if data[start] == _MINUS else start
    if (
        dot == end - 1
        or dot <= first_digit
        or data[dot] not in (_DOT, _COMMA)
        or (data[dot] == _COMMA and end - dot == 4)
    ):
        return end
    for position in range(first_digit, dot):
        if not _ZERO <= data[position] <= _NINE:
            return end
    return dot


@kernel()
def _start_of_whole_number(data: Array, start: int, end: int) -> int:
    """Finds where `007` starts without its zeros. Other text, `00a` too, starts at `start`."""
    first = start
    while first < end - 1 and data[first] == _ZERO:
        first += 1
    if first > start:
        for position in range(first, end):
            if not _ZERO <= data[position] <= _NINE:
                return start
    return first


@kernel(nogil=True)
def _hash_cells(offsets: Array, data: Array, words: Array, keys_of_words: Array, folds: bool) -> Array:
    keys = np.zeros(len(offsets) - 1, np.uint64)
    for row in range(len(keys)):
        start = offsets[row]
        end = offsets[row + 1]
        while start < end and data[start] <= _SPACE:
            start += 1
        while start < end and data[end - 1] <= _SPACE:
            end -= 1
        if start == end:
            continue
        last = _end_of_whole_number(data, start, end)
        first = _start_of_whole_number(data, start, last) if folds else start
        keys[row] = _hash_bytes(data, first, last, folds)
        may_be_known_word = end - start <= _LONGEST_WORD and data[end - 1] > _NINE
        if may_be_known_word:
            folded = _hash_bytes(data, start, end, True)
            for index in range(len(words)):
                if folded == words[index]:
                    keys[row] = keys_of_words[index]
    return keys


def _fnv(word: str) -> int:
    key = int(_FNV_START)
    for byte in word.encode():
        key = (key ^ byte) * int(_FNV_PRIME) % 2**64
    return key


# Tools spell these words in any letter case, and pandas turns them into NaN and booleans.
_WORD_KEYS = {_fnv(word): int(MISSING_KEY) for word in MISSING_WORDS}
_WORD_KEYS |= {_fnv(word): _fnv(word) for word in ("true", "false")}
_WORDS, _KEYS_OF_WORDS = np.array([list(_WORD_KEYS), list(_WORD_KEYS.values())], np.uint64)


def text_keys(text: pa.StringArray, *, folds: bool = False) -> Array:
    """Returns each cell's key. Outer spaces do not count, and `3.0` is `3`; `1e5` is kept.

    If it `folds`, nor do the case of ASCII letters and the zeros of `007`.
    """
    if text.null_count:
        text = text.fill_null("")
    if not len(text):
        return np.zeros(0, np.uint64)
    _, offsets, data = text.buffers()
    bounds = np.frombuffer(offsets, np.int32)[text.offset : text.offset + len(text) + 1]
    characters = np.frombuffer(data or b"", np.uint8)
    # Arrow's buffers are writable or not by their origin, and Numba would compile for each mix.
    bounds.flags.writeable = False
    characters.flags.writeable = False
    return _hash_cells(bounds, characters, _WORDS, _KEYS_OF_WORDS, folds)


def scramble(keys: Array) -> Array:
    """SplitMix64's finaliser: a one-to-one map under which sums and low bits do not collide."""
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))


def cross_keys(parts: Sequence[Array]) -> Array:
    """One key for each combination of the parts' keys, however many combinations there could be."""
    keys = np.full(len(parts[0]), _FNV_START)
    for part in parts:
        keys = scramble(keys + part.astype(np.uint64, copy=False))
    return keys
