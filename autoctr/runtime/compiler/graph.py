"""A whole `ScoringPlan` as an ONNX model."""

import json
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from autoctr.engine.scorer import LOGITS
from autoctr.engine.watch import IDS
from autoctr.errors import InputError
from autoctr.models.network import NetworkPredictor
from autoctr.models.trees import TreesPredictor
from autoctr.runtime.compiler.builder import Builder, Symbol, side_by_side, stack
from autoctr.runtime.compiler.encoding import Encoding
from autoctr.runtime.compiler.folded import folded_logits, is_foldable
from autoctr.runtime.compiler.needs import Needs, fields_read_by
from autoctr.runtime.compiler.networks import network_logits
from autoctr.runtime.compiler.scope import Scope
from autoctr.runtime.compiler.sides import Side
from autoctr.runtime.compiler.trees import fields_split_by, tree_logits
from autoctr.runtime.plan import ScoringPlan
from autoctr.tasks.outputs import Outputs

METADATA_KEY = "autoctr.inputs"


class LogitsGraph(NamedTuple):
    content: bytes
    packs: dict[str, list[str]]
    places: dict[int, int]
    """Where each watched field is among the output `IDS`."""
    lines: dict[Side, str]
    """The output that has each row's line in a side table."""
    has_few_shapes: bool
    """Whether it has no lists, state or whole requests, whose sizes vary without end."""


def compile_plan(plan: ScoringPlan) -> onnx.ModelProto:
    """The graph of an export: from each column's own input to the predictions."""
    plan = plan.copy()  # Another thread may be observing.
    layout, builder = plan.layout, Builder()
    encoding = Encoding(Scope(builder, Needs.of_plan(plan)), _fields_read(plan))
    blank = plan.outputs.blank(3)
    predictions = builder.traced(
        _Link(plan.outputs), [(_logits(plan, encoding), torch.tensor(blank).float())]
    )
    model = builder.model({layout.output: predictions}, ["rows", *blank.shape[1:]])
    onnx.helper.set_model_props(model, {METADATA_KEY: json.dumps(layout.description())})
    return model


def compile_logits(plan: ScoringPlan, watched: Sequence[int] = ()) -> LogitsGraph:
    """The engine's graph. It ends before the link, which in single precision would blur rare outcomes.

    It may be given those arrays of `live_state` that it names as inputs.
    """
    builder, needs = Builder(), Needs.of_plan(plan)
    encoding = Encoding(Scope(builder, needs, is_packed=True), {*_fields_read(plan), *watched})
    outputs, places = {LOGITS: _logits(plan, encoding)}, {}
    if watched:
        slots = side_by_side(encoding.ids(watched))
        outputs[IDS] = slots[0].matrix
        places = {field: slot.place for field, slot in zip(watched, slots, strict=True)}
    lines = {side: f"autoctr/lines {number}" for number, side in enumerate(needs.sides)}
    outputs |= {name: encoding.lines[side] for side, name in lines.items()}
    packs = {pack: [one.name for one in inputs] for pack, inputs in needs.packs.items()}
    model = builder.model(outputs, is_refreshable=True)
    has_lists = any(one.holds in ("keys", "words") for one in needs.inputs)
    request = plan.encoder.schema.single("request")
    varies = has_lists or len(model.graph.input) > len(packs) or bool(request and request.name in needs.names)
    return LogitsGraph(model.SerializeToString(), packs, places, lines, has_few_shapes=not varies)


def _fields_read(plan: ScoringPlan) -> set[int]:
    read: set[int] = set()
    for member in plan.predictors:
        if isinstance(member, NetworkPredictor):
            read |= fields_read_by(member.network.spec)
        elif isinstance(member, TreesPredictor):
            read |= fields_split_by(member)
        else:
            raise InputError(f"a member of the kind {member.kind!r} has no ONNX form")
    return read or {min(Needs.of_plan(plan).fields)}


def _logits(plan: ScoringPlan, encoding: Encoding) -> Symbol:
    """As `plan.corrected_logits`, with the calibration folded into the weights."""
    shape = plan.outputs.blank(0).shape[1:]
    scale = np.broadcast_to(plan.calibration.scale, shape)
    networks, forests = [], []
    for part in plan.parts:
        if isinstance(part.predictor, NetworkPredictor):
            networks.append((scale * part.weight, part.predictor.network))
        elif isinstance(part.predictor, TreesPredictor):
            forests.append((np.ravel(scale * part.weight), part.predictor))
    # Folded networks come first, so that the signals that they multiply are a matrix with no others.
    folded = [
        folded_logits(network, encoding) if is_foldable(network.spec) else None for _, network in networks
    ]
    terms: list[Any] = [
        weight * (logits or network_logits(network, encoding))
        for (weight, network), logits in zip(networks, folded, strict=True)
    ]
    shift = np.add(plan.calibration.shift, math.log(plan.encoder.schema.negative_rate))
    if forests:
        sums, constants = tree_logits(forests, encoding)
        sums = sums or stack(encoding.signals([None] * len(constants)))
        terms.append(sums.reshape(-1, *shape))
        shift = shift + constants.reshape(shape)
    return terms[0].op("Sum", *terms[1:], terms[0].like(shift))


class _Link(nn.Module):
    def __init__(self, outputs: Outputs) -> None:
        super().__init__()
        self._outputs = outputs

    def forward(self, logits: Tensor) -> Tensor:
        return self._outputs.tensor_predictions(logits)
