"""Writes each user's next items, from a file of their events."""

from collections.abc import Callable
from pathlib import Path

import pyarrow as pa

from autoctr.api.load import as_model
from autoctr.api.predict import open_output, require_other_file
from autoctr.api.reading import opened_for
from autoctr.errors import InputError
from autoctr.io.prediction_files import as_type, output_format
from autoctr.runtime.model import Model
from autoctr.runtime.recommender import Recommender
from autoctr.runtime.reranking import Reranker
from autoctr.schema import ParseOptions


def recommend_file(
    model: Model,
    file: str,
    parse_options: ParseOptions,
    output: Path | None,
    k: int,
    keep_seen: bool,
    rank_with: str | None,
    note: Callable[[str], None],
) -> int:
    """Returns the number of users."""
    if not isinstance(model, Recommender):
        raise InputError(
            "this model scores rows, so use `predict`; to recommend, search with --task retrieval"
        )
    written_as = output_format(output)
    require_other_file(output, file)
    table = opened_for(model.encoder, file, parse_options, labelled=False)
    users = model.users(table, keep_seen or None)
    if rank_with:
        reranker = Reranker(model, as_model(rank_with), table, users)
        for text in reranker.notes:
            note(text)
        batches = reranker.batches(k)
    else:
        batches = model.batches(users, k)
    with open_output(output) as stream:
        written_as.write(batches if written_as.is_typed else map(_with_text, batches), stream, 1)
    return len(users.rows)


def _with_text(batch: pa.RecordBatch) -> pa.RecordBatch:
    *others, scores = batch.columns
    return pa.record_batch([*(as_type(own, pa.string()) for own in others), scores], names=batch.column_names)
