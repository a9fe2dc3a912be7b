"""A network in a graph. Its look-ups are written out, and the rest is traced, a user's blocks included."""

import copy
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from autoctr.models.batch import PADDING, Batch
from autoctr.models.embedding import Embedding
from autoctr.models.layers import BatchNorm, Layers
from autoctr.models.network import Network
from autoctr.models.spec import CounterSpec, NetworkSpec
from autoctr.rows import UNKNOWN_ID
from autoctr.runtime.compiler.builder import Symbol, concat, stack
from autoctr.runtime.compiler.encoding import Encoding
from autoctr.tasks.task import Array

_TRACED_ROWS = 3


def fields_read_by(spec: NetworkSpec) -> set[int]:
    """A hidden field's id is read only for its side vector, and its lists all the same."""
    hidden = _hidden(spec) - {*spec.with_vectors, *spec.histories}
    return {index for index, field in enumerate(spec.fields) if field.tokens or index not in hidden}


def _hidden(spec: NetworkSpec) -> set[int]:
    return {*spec.unread, *(spec.past.short_lived if spec.past else ())}


def network_logits(network: Network, encoding: Encoding) -> Symbol:
    spec, size = network.spec, network.spec.embedding_size
    n_fields, table = len(spec.fields), network.embedding.table.detach().numpy()
    vectors, extras, weights = np.split(table, [size, -1], axis=1)
    linear = _looked_up(network, encoding, weights[:, 0]).op("ReduceSum", [1], keepdims=0)
    inputs = {
        "vectors": (_looked_up(network, encoding, vectors), torch.zeros(_TRACED_ROWS, n_fields, size)),
        "extras": (
            _looked_up(network, encoding, extras),
            torch.zeros(_TRACED_ROWS, n_fields, extras.shape[1]),
        ),
        "linear": (linear, torch.zeros(_TRACED_ROWS)),
        "signals": (_signals(spec, encoding), torch.zeros(_TRACED_ROWS, n_fields, len(spec.signals))),
    }
    if spec.past:
        past = [slot for signals in encoding.past.values() for slot in signals][: spec.past.width]
        inputs["past"] = (stack(past), torch.zeros(_TRACED_ROWS, len(past)))
    if spec.with_vectors or spec.histories:
        ids = (encoding.lines(n_fields) - encoding.starts[:n_fields]).cast(np.int64)
        inputs["ids"] = (ids, torch.zeros(_TRACED_ROWS, n_fields, dtype=torch.long))
    if spec.history and spec.histories:
        inputs["table"] = (encoding.builder.constant(vectors), torch.tensor(vectors))
        for field in spec.histories:
            events = torch.zeros(_TRACED_ROWS, spec.history.length, dtype=torch.long)
            events[0] = PADDING
            inputs[str(field)] = (encoding.latest_tokens(field, spec.history.length).cast(np.int64), events)
    stores = {field: encoding.encoder.fields[field].vectors for field in spec.with_vectors}
    return encoding.builder.traced(_Rest(network, list(inputs), stores), list(inputs.values()))


def _looked_up(network: Network, encoding: Encoding, columns: Array) -> Symbol:
    """As `Embedding.forward`, for some of the table's columns. The lists' means of one column come last."""
    spec, embedding = network.spec, network.embedding
    n_fields, lists = len(spec.fields), embedding.list_fields.tolist()
    sizes, offsets = embedding.sizes.numpy(), embedding.offsets.numpy()
    lines, starts = encoding.lines(n_fields), encoding.starts[:n_fields]
    ends = np.where(np.isin(range(n_fields), list(_hidden(spec))), 0, starts + sizes[:n_fields])
    found = ((lines - starts) * (lines < ends).cast(np.int32) + offsets[:n_fields]).pick(columns)
    if not (lists and columns.size):
        return found
    tables = np.split(columns.reshape(len(columns), -1), offsets[n_fields:])[1:]
    means = concat([encoding.pooled(*pair, is_mean=True) for pair in zip(lists, tables, strict=True)])
    if columns.ndim == 1:
        return concat([found, means.op("Flatten")])
    return found + found.like(np.eye(n_fields)[:, lists]).op("MatMul", means)


def _signals(spec: NetworkSpec, encoding: Encoding) -> Symbol:
    """[rows, fields, signals], with zeros for those that the network hides."""
    past = spec.past or CounterSpec(followed=())
    slots = [
        encoding.signal(field, signal)
        if field not in spec.unread and past.keeps(field, signal)
        else encoding.zero
        for field in range(len(spec.fields))
        for signal in spec.signals
    ]
    if not slots:
        return encoding.zero.matrix.op("Gather", np.zeros((len(spec.fields), 0), np.int64), axis=1)
    return stack(slots).reshape(0, len(spec.fields), len(spec.signals))


class _Rest(nn.Module):
    """A copy of a network that is given what it would look up."""

    def __init__(self, network: Network, names: list[str], stores: Mapping[int, Array | None]) -> None:
        super().__init__()
        self._names = names
        self._stores = dict.fromkeys(stores, torch.zeros(0))
        self._embedding = _Given(network.embedding)
        replaced: dict[int, Any] = {id(network.embedding): self._embedding}
        if network.mask:
            replaced[id(network.mask)] = None
        for field, store in stores.items():
            tower = network.get_submodule(f"items.towers.{field}")
            replaced[id(tower)] = _Mapped(tower, torch.tensor(store))
        self.network = copy.deepcopy(network, replaced)
        for layers in [module for module in self.network.modules() if isinstance(module, Layers)]:
            _fuse_norms(layers)

    def forward(self, *tensors: Tensor) -> Tensor:
        given = self._embedding.given = dict(zip(self._names, tensors, strict=True))
        tokens = {field: given[str(field)] for field in self.network.spec.histories}
        ids, labels = given.get("ids", given["linear"]), given["linear"]
        return self.network(
            Batch(ids, given["signals"], tokens, labels, side_vectors=self._stores, past=given.get("past"))
        )


class _Given(nn.Module):
    def __init__(self, embedding: Embedding) -> None:
        super().__init__()
        self._sections = list(zip(embedding.sizes.tolist(), embedding.offsets.tolist(), strict=True))
        self.given: dict[str, Tensor] = {}

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        return self.given["vectors"], self.given["extras"], self.given["linear"]

    def rows(self, ids: Tensor, section: int) -> Tensor:
        size, offset = self._sections[section]
        return self.given["table"].index_select(0, torch.where(ids < size, ids, UNKNOWN_ID) + offset)


class _Mapped(nn.Module):
    """A side tower's output for every id."""

    def __init__(self, tower: nn.Module, store: Tensor) -> None:
        super().__init__()
        with torch.no_grad():
            self.outputs = nn.Parameter(tower(torch.arange(len(store)), store))

    def forward(self, ids: Tensor, store: Tensor) -> Tensor:
        return self.outputs.index_select(0, ids)


@torch.no_grad()
def _fuse_norms(layers: Layers) -> None:
    """Fold each batch norm into the dense layer before it."""
    for place, (dense, norm) in enumerate(list(pairwise(layers))):
        if isinstance(dense, nn.Linear) and isinstance(norm, BatchNorm):
            assert norm.scale is not None
            assert norm.shift is not None
            factors = norm.scale * (norm.variance + norm.epsilon).rsqrt()
            dense.weight *= factors.unsqueeze(1)
            dense.bias = nn.Parameter(norm.shift - factors * norm.mean)
            layers[place + 1] = nn.Identity()
