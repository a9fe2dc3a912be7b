"""A whole model as one ONNX graph, and the files from which any language can make its inputs."""

import json
import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import torch
from torch import Tensor, nn

from autoctr.errors import AutoCTRError, InputError
from autoctr.features.encoder import Encoder
from autoctr.rows import COUNT, RATE, Rows, rate_signals
from autoctr.runtime.plan import ScoringPlan
from autoctr.tasks.outputs import PROBABILITY
from autoctr.tasks.task import Array
from autoctr.values.table import BATCH_ROWS, ArrowTable

GRAPH_FILE = "model.onnx"
TOLERANCE = 1e-5
_OPSET = 18
_MAX_BYTES = 2e9


class _Graph(nn.Module):
    def __init__(self, plan: ScoringPlan, names: list[str]) -> None:
        super().__init__()
        self._plan = plan
        self._names = names
        self.predictors = nn.ModuleList(predictor.module for predictor in plan.predictors)

    def forward(self, *tensors: Tensor) -> Tensor:
        widened = (tensor if tensor.is_floating_point() else tensor.long() for tensor in tensors)
        predictions = self._plan.traced_predictions(dict(zip(self._names, widened, strict=True)))
        # An input that nothing used would be left out of the graph, and so out of the documented layout.
        zeros = 0 * torch.cat([tensor.flatten(1)[:, :1].float() for tensor in tensors], dim=1).sum(dim=1)
        return predictions + (zeros if predictions.ndim == 1 else zeros.unsqueeze(1))


def onnx_inputs(plan: ScoringPlan, table: ArrowTable) -> dict[str, Array]:
    if not 0 < len(table.content) <= BATCH_ROWS:
        raise InputError(f"ONNX inputs are made for 1 to {BATCH_ROWS:,} rows, not {len(table.content):,}")
    [(_, rows)] = plan.encode(plan.encoder.joined(ArrowTable(table.content.combine_chunks())))
    return _arrays_of(plan, rows)


def write_onnx(plan: ScoringPlan, examples: ArrowTable, folder: Path) -> None:
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise InputError("ONNX export needs onnx and onnxruntime: install autoctr with its extra, `.[onnx]`")
    stores = [fitted.vectors.nbytes for fitted in plan.encoder.fields if fitted.vectors is not None]
    n_bytes = sum(predictor.n_bytes for predictor in plan.predictors) + sum(stores)
    if n_bytes > _MAX_BYTES:
        raise InputError(f"the model has {n_bytes / 1e9:.1f} GB, and an ONNX file holds 2; try --single")
    inputs = onnx_inputs(plan, examples)
    output = PROBABILITY if plan.outputs.is_click else "predictions"
    axes = {
        name: {0: "rows"} | ({1: name + "_places"} if name.startswith("list") else {})
        for name in [*inputs, output]
    }
    # The tracing exporter takes a second where the newer one takes a minute, and warns that it is the older.
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            _Graph(plan, list(inputs)).eval(),
            tuple(map(torch.from_numpy, inputs.values())),
            folder / GRAPH_FILE,
            input_names=list(inputs),
            output_names=[output],
            dynamic_axes=axes,
            opset_version=_OPSET,
            dynamo=False,
        )
    _write_layout(plan.encoder, inputs, folder)


def run_onnx(folder: Path, inputs: dict[str, Array]) -> Array:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(folder / GRAPH_FILE, providers=["CPUExecutionProvider"])
    return session.run(None, inputs)[0]


def check_onnx(plan: ScoringPlan, rows: Rows, folder: Path) -> None:
    found, expected = run_onnx(folder, _arrays_of(plan, rows)), plan.predictions(rows)
    # An amount is the exponential of its logit, and so errs in proportion to its size.
    gap = (np.abs(found - expected) / np.where(np.abs(expected) > 1, 10 * np.abs(expected), 1)).max(initial=0)
    if np.isnan(gap) or gap > TOLERANCE:
        raise AutoCTRError(f"the ONNX graph differs from the search's fitted predictions by up to {gap:.2g}")


def _arrays_of(plan: ScoringPlan, rows: Rows) -> dict[str, Array]:
    return {name: tensor.numpy() for name, tensor in plan.inputs(rows).items()}


def _write_layout(encoder: Encoder, inputs: dict[str, Array], folder: Path) -> None:
    shapes = {
        name: ["rows", "any" if name.startswith("list") else array.shape[1], *array.shape[2:]]
        for name, array in inputs.items()
    }
    layout = {
        "inputs": {name: {"type": array.dtype.name, "shape": shapes[name]} for name, array in inputs.items()},
        "fields": [fitted.field.model_dump(exclude_defaults=True) for fitted in encoder.fields],
    }
    if not encoder.outputs.is_click:
        layout["predictions"] = encoder.outputs.headings
    if encoder.timeline:
        layout["past"] = {"fields": list(encoder.counters), "half_lives": encoder.timeline.half_lives}
    (folder / "inputs.json").write_text(json.dumps(layout, indent=1))
    parts = []
    for field, fitted in enumerate(encoder.fields):
        lookups = [(False, fitted.vocabulary, fitted.signals_by_id[1:].astype(np.float32))]
        if (tokens := fitted.feature.list_values) is not None:
            lookups.append((True, tokens, np.zeros((len(tokens), fitted.signals_by_id.shape[1]), np.float32)))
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
