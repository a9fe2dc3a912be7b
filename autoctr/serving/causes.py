"""Finds out why a column's values are unseen, by writing them in other ways and looking them up again."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from autoctr.data.arrays import UNKNOWN_ID, Ragged
from autoctr.data.encoding.fields import FieldEncoder
from autoctr.data.readers.parsing import parse_cells
from autoctr.data.schema import Schema
from autoctr.data.values.cells import to_text
from autoctr.data.values.keys import MISSING_KEY

FLOATS = "They look like long ids that became floats and lost digits; keep the column as text or integers."
_CASE = "They are known in another letter case."
_UNICODE = "They are known in another Unicode form; normalise them as in training (NFC or NFD)."
_ENCODING = "They are known when read as UTF-8; check the text's encoding."
_FLAGS = "They are known as flags of another form (true and false, or 1 and 0)."
_LOST_ZEROS = "They are known with leading zeros; keep the column as text."
_ADDED_ZEROS = "They are known without their leading zeros."

_OTHER_FLAG = {"true": "1", "false": "0", "1": "true", "0": "false"}
_MAX_PADDED_WIDTH = 14
_FLOAT_TEXT = re.compile(r"-?\d([.,]\d+)?[eE]\+?\d\d|-?\d{16,}\.0+")


class Cause(NamedTuple):
    sentence: str
    share: float
    """The share of the unseen values that it explains."""


def likeliest_rewriting(cells: pa.Array, schema: Schema, encoder: FieldEncoder) -> Cause:
    """Return the way of writing these cells under which the model knows most of their unseen values."""
    texts = to_text(cells).drop_null().to_pylist()
    n_unseen = _count_unseen(texts, schema, encoder)
    best = Cause("", 0.0)
    for sentence, rewrite in _rewritings(texts):
        rewritten = [rewrite(text) for text in texts]
        if n_unseen and rewritten != texts:
            share = 1 - _count_unseen(rewritten, schema, encoder) / n_unseen
            if share > best.share:
                best = Cause(sentence, share)
    return best


def are_rounded_ids(cells: pa.Array) -> bool:
    """Whether most cells are floats so large that not every whole number near them can be stored."""
    cells = cells.drop_null()
    if pa.types.is_floating(cells.type):
        is_rounded = np.spacing(np.abs(cells.to_numpy())) > 1
    else:
        is_rounded = np.array(
            [bool(_FLOAT_TEXT.fullmatch(text or "")) for text in to_text(cells).to_pylist()]
        )
    return bool(is_rounded.sum() > len(cells) / 2)


def _rewritings(texts: list[str]) -> Iterator[tuple[str, Callable[[str], str]]]:
    for change_case in (str.lower, str.upper, str.capitalize, str.title):
        yield _CASE, change_case
    if not all(text.isascii() for text in texts):
        for form in ("NFC", "NFD", "NFKC"):
            yield _UNICODE, partial(unicodedata.normalize, form)
        yield _ENCODING, lambda text: text.encode("cp1252", "replace").decode(errors="replace")
    yield _FLAGS, lambda text: _OTHER_FLAG.get(text.lower(), text)
    if all(text.isdecimal() for text in texts):
        yield _ADDED_ZEROS, lambda text: text.lstrip("0") or "0"
        for width in range(2, _MAX_PADDED_WIDTH + 1):
            yield _LOST_ZEROS, partial(_padded, width)


def _padded(width: int, text: str) -> str:
    return text.zfill(width)


def _count_unseen(texts: list[str], schema: Schema, encoder: FieldEncoder) -> int:
    values = parse_cells(pa.array(texts, pa.string()), schema.named(encoder.field.column), schema.format)
    keys = values.values if isinstance(values, Ragged) else values
    vocabulary = encoder.vocabulary if encoder.tokens is None else encoder.tokens
    return int(np.count_nonzero(vocabulary.lookup(keys[keys != MISSING_KEY]) == UNKNOWN_ID))
