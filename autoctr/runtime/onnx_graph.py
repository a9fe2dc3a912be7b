"""Writes a whole model, from ids to the probability, as one ONNX graph."""

import math
import warnings
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor, nn

from autoctr.errors import InputError
from autoctr.models.batch import Batch, shared_tensor
from autoctr.runtime.model import Model
from autoctr.runtime.onnx_layout import list_input_name, write_layout
from autoctr.tasks.outputs import PROBABILITY
from autoctr.tasks.task import Array
from autoctr.values.table import ArrowTable

GRAPH_FILE = "model.onnx"
_OPSET = 18
_MAX_BYTES = 2e9


class _Graph(nn.Module):
    def __init__(self, model: Model, names: list[str]) -> None:
        super().__init__()
        self._model = model
        self._names = names
        self.predictors = nn.ModuleList(part.predictor.module for part in model.parts)
        self._stores = {
            n: shared_tensor(own.vectors)
            for n, own in enumerate(model.encoder.fields)
            if own.vectors is not None
        }

    def forward(self, *tensors: Tensor) -> Tensor:
        inputs = dict(zip(self._names, tensors, strict=True))
        model = self._model
        # An input that nothing used would be left out of the graph, and so out of the documented layout.
        zeros = 0 * torch.cat([tensor.flatten(1)[:, :1].float() for tensor in tensors], dim=1).sum(dim=1)
        total = zeros if model.outputs.widths == (1,) else zeros.unsqueeze(1)
        for part in model.parts:
            predictor = part.predictor
            ids = inputs["ids"][:, : predictor.n_fields].long()
            signals = inputs["signals"][:, : predictor.n_fields]
            lists = {
                field: inputs[list_input_name(field, length)].long()
                for field, length in predictor.lists.items()
            }
            past = inputs["past"][:, : len(predictor.past.followed)].flatten(1) if predictor.past else None
            batch = Batch(ids, signals, lists, labels=zeros, side_vectors=self._stores, past=past)
            total = total + _tensor(part.weight) * predictor.traced_logits(batch)
        shift = _tensor(model.calibration.shift) + math.log(model.encoder.schema.negative_rate)
        return model.outputs.tensor_predictions(_tensor(model.calibration.scale) * total + shift)


def _tensor(numbers: object) -> Tensor:
    return torch.tensor(numbers, dtype=torch.float32)


def write_onnx(model: Model, examples: ArrowTable, folder: Path) -> None:
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise InputError("ONNX export needs onnx and onnxruntime: install autoctr with its extra, `.[onnx]`")
    stores = [own.vectors.nbytes for own in model.encoder.fields if own.vectors is not None]
    n_bytes = sum(part.predictor.n_bytes for part in model.parts) + sum(stores)
    if n_bytes > _MAX_BYTES:
        raise InputError(f"the model has {n_bytes / 1e9:.1f} GB, and an ONNX file holds 2; try --single")
    inputs = model.onnx_inputs_of(examples)
    output = PROBABILITY if model.outputs.is_click else "predictions"
    axes = {
        name: {0: "rows"} | ({1: name + "_places"} if name.startswith("list") else {})
        for name in [*inputs, output]
    }
    # The tracing exporter takes a second where the newer one takes a minute, and warns that it is the older.
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            _Graph(model, list(inputs)).eval(),
            tuple(map(torch.from_numpy, inputs.values())),
            folder / GRAPH_FILE,
            input_names=list(inputs),
            output_names=[output],
            dynamic_axes=axes,
            opset_version=_OPSET,
            dynamo=False,
        )
    write_layout(model.encoder, inputs, folder)


def run_onnx(folder: Path, inputs: dict[str, Array]) -> Array:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(folder / GRAPH_FILE, providers=["CPUExecutionProvider"])
    return session.run(None, inputs)[0]
