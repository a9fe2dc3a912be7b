"""Proposes numbers that are read off each column of text, and off each two."""

from itertools import combinations, islice

import numpy as np

from autoctr.dataset.feature_search.proposals import Proposals
from autoctr.errors import InputError
from autoctr.features.sentence_encoder import SentenceEncoder, SentenceVectors
from autoctr.features.text_score import TextScore
from autoctr.features.text_statistics import TextLength, TextLikeness, WordOverlap
from autoctr.values.texts import Texts

_MAX_PAIRS = 10


def propose_from_text(proposals: Proposals) -> None:
    schema = proposals.schema
    # The shorter of two is the likelier query, whose words are looked for in the other.
    columns = sorted(
        schema.with_role("text"),
        key=lambda column: np.mean(Texts.cast(np.asanyarray(proposals.rows.read(column))).words.lengths),
    )
    names = [column.name for column in columns]
    vectors = _add_vectors(proposals, names, schema.text_encoder) if schema.text_encoder else {}
    for name in names:
        if vectors:
            score = TextScore(name=f"score of the words and the meaning of {name}", of=(name, vectors[name]))
        else:
            score = TextScore(name=f"score of the words of {name}", of=(name,))
        proposals.propose(score)
        proposals.propose(TextLength(name=f"length of {name}", of=(name,)))
    for first, second in islice(combinations(names, 2), _MAX_PAIRS):
        proposals.propose(WordOverlap(name=f"share of the words of {first} in {second}", of=(first, second)))
        if vectors:
            name = f"likeness in meaning of {first} and {second}"
            proposals.propose(TextLikeness(name=name, of=(vectors[first], vectors[second])))


def _add_vectors(proposals: Proposals, columns: list[str], place: str) -> dict[str, str]:
    """Returns the name of each column's vectors."""
    if not columns:
        raise InputError(
            "--text-encoder needs a column of text, and none is; name one with --role COLUMN=text"
        )
    encoder = proposals.add(SentenceEncoder.open(place))
    return {
        column: proposals.add(SentenceVectors(name=f"vector of {column}", of=(encoder, column)))
        for column in columns
    }
