"""The inputs of a model's ONNX graph, and the files from which any language can make them."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from autoctr.features.encoder import Encoder
from autoctr.models.batch import padded
from autoctr.models.predictor import Predictor
from autoctr.rows import COUNT, RATE, Rows, rate_signals
from autoctr.tasks.task import Array


def list_input_name(field: int, length: int | None) -> str:
    return f"list_{field}" if length is None else f"history_{field}_{length}"


def onnx_inputs(rows: Rows, predictors: Sequence[Predictor]) -> dict[str, Array]:
    inputs = {
        "ids": np.stack([field.ids for field in rows.fields], axis=1),
        "signals": np.stack([field.signals for field in rows.fields], axis=1).astype(np.float32),
    }
    if past := [field.past for field in rows.fields if field.past is not None]:
        inputs["past"] = np.stack(past, axis=1).astype(np.float32)
    for predictor in predictors:
        for field, length in predictor.lists.items():
            tokens = rows.fields[field].tokens
            assert tokens is not None
            inputs[list_input_name(field, length)] = padded(tokens.latest(slice(None), length), length)
    return inputs


def write_layout(encoder: Encoder, inputs: dict[str, Array], folder: Path) -> None:
    shapes = {
        name: ["rows", "any" if name.startswith("list") else array.shape[1], *array.shape[2:]]
        for name, array in inputs.items()
    }
    layout = {
        "inputs": {name: {"type": array.dtype.name, "shape": shapes[name]} for name, array in inputs.items()},
        "fields": [own.field.model_dump(exclude_defaults=True) for own in encoder.fields],
    }
    if not encoder.outputs.is_click:
        layout["predictions"] = encoder.outputs.headings
    if encoder.timeline:
        layout["past"] = {"fields": list(encoder.pasts), "half_lives": encoder.timeline.half_lives}
    (folder / "inputs.json").write_text(json.dumps(layout, indent=1))
    parts = []
    for field, own in enumerate(encoder.fields):
        lookups = [(False, own.vocabulary, own.signals_by_id[1:].astype(np.float32))]
        if own.tokens is not None and own.field.kind == "list":
            lookups.append(
                (True, own.tokens, np.zeros((len(own.tokens), own.signals_by_id.shape[1]), np.float32))
            )
        for is_token, vocabulary, signals in lookups:
            size = len(vocabulary)
            columns = {
                "field": np.full(size, field, np.int32),
                "is_token": np.full(size, is_token),
                "key": vocabulary.keys,
                "id": np.arange(1, size + 1, dtype=np.int32),
                "rate": signals[:, RATE],
                "count": signals[:, COUNT],
                **{f"signal_{place}": signals[:, place] for place in rate_signals(signals.shape[1])[1:]},
            }
            parts.append(pa.table(columns))
    pyarrow.parquet.write_table(pa.concat_tables(parts), folder / "vocabulary.parquet")
