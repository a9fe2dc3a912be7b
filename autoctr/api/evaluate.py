"""Measures a model on a labelled file."""

from dataclasses import replace

import numpy as np

from autoctr.api.home import data_folder
from autoctr.data.arrays import Rows
from autoctr.data.encoding.outcomes import expand
from autoctr.data.prepared.requests import units_of
from autoctr.data.readers.formats import open_rows
from autoctr.data.schema import ParseOptions
from autoctr.data.sources.finding import local_path
from autoctr.errors import InputError
from autoctr.serving.model import Model
from autoctr.training.metrics import FinalScores, final_scores


def evaluate_file(model: Model, file: str, parse_options: ParseOptions) -> tuple[FinalScores, int]:
    """The model's scores, and the number of rows or counted impressions that they are from."""
    table = open_rows(local_path(file, data_folder()), model.encoder.schema, parse_options, labelled=True)
    batches = []
    batch_logits = []
    for _, batch in model.encode_checked(table, labelled=True):
        batches.append(batch.arrays)
        batch_logits.append(model.corrected_logits(batch))
    if not batches:
        raise InputError(f"{file} is empty: it has no rows")
    arrays = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
    rows = Rows((), task=model.task, **arrays)
    logits = np.concatenate(batch_logits)
    n_rows = len(rows)
    if rows.units is not None:
        requests = units_of(rows.units)
        rows = replace(rows, units=requests, groups=requests if rows.groups is None else rows.groups)
    if rows.impressions is not None:
        n_rows = int(rows.impressions.sum())
        sources, rows = expand(rows)
        logits = logits[sources]
    if len(np.unique(rows.labels if rows.weights is None else rows.labels[rows.weights > 0])) < 2:
        raise InputError(f"the label has only one class in {file}, so there is no AUC")
    return final_scores(rows, logits), n_rows
