"""Measures a model on a labelled file."""

import numpy as np

from autoctr.api.home import data_folder
from autoctr.data.arrays import Rows
from autoctr.data.readers.formats import open_table
from autoctr.data.schema import ParseOptions
from autoctr.data.sources.finding import local_path
from autoctr.errors import InputError
from autoctr.serving.model import Model
from autoctr.training.metrics import FinalScores, final_scores


def evaluate_file(model: Model, file: str, parse_options: ParseOptions) -> tuple[FinalScores, int]:
    table = open_table(local_path(file, data_folder()), parse_options)
    batches = [
        (rows.labels, rows.weights, rows.groups, model.corrected_logits(rows))
        for rows in model.encoder.encode(table, labelled=True)
    ]
    if not batches:
        raise InputError(f"{file} is empty: it has no rows")
    labels, weights, groups, logits = (
        None if parts[0] is None else np.concatenate(parts) for parts in zip(*batches, strict=True)
    )
    assert labels is not None
    assert logits is not None
    if len(np.unique(labels if weights is None else labels[weights > 0])) < 2:
        raise InputError(f"the label has only one class in {file}, so there is no AUC")
    return final_scores(Rows((), labels, weights, groups), logits), len(labels)
