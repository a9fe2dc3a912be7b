"""Boosted trees as flat arrays, which are scored and exported without the library that grew them."""

from collections.abc import Collection
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from autoctr.config import Config
from autoctr.jit import kernel
from autoctr.models.predictor import Predictor, text_in, text_tensor
from autoctr.models.spec import CounterSpec
from autoctr.rows import SIGNALS, VALUE, FieldCounts, Rows
from autoctr.tasks.task import Array

_N_TOKENS = 32
_BLOCK_ROWS = 256
_SCORING_ROWS = 1 << 14
_ARRAY_TYPES = {
    "columns": torch.int32,
    "thresholds": torch.float32,
    "lefts": torch.int32,
    "values": torch.float32,
    "roots": torch.int32,
    "depths": torch.int32,
}


class TreeInputs(Config):
    """The columns that trees split on: the signals, how often lists hold each token, and the counters."""

    n_fields: int
    signals: tuple[tuple[int, int], ...]
    """Each is a field and one of its `SIGNALS`."""
    tokens: tuple[tuple[int, int], ...] = ()
    """Each is a list field and the id of one of its values."""
    past: CounterSpec | None = None

    @classmethod
    def of(
        cls,
        fields: tuple[FieldCounts, ...],
        past: CounterSpec | None = None,
        n_signals: int = len(SIGNALS),
        unread: Collection[int] = (),
    ) -> Self:
        """A built number has only its size: its buckets' rates would tell the trees of the date."""
        signals = []
        tokens = []
        for index, field in enumerate(fields):
            if index in unread:
                continue
            read = [VALUE] if field.is_built and field.is_number else range(n_signals)
            signals += [(index, signal) for signal in read if signal != VALUE or field.is_number]
            if field.tokens is not None:
                tokens += [(index, token) for token in range(1, 1 + min(len(field.tokens), _N_TOKENS))]
        kept = [(field, signal) for field, signal in signals if past is None or past.keeps(field, signal)]
        return cls(n_fields=len(fields), signals=kept, tokens=tokens, past=past)

    @property
    def n_columns(self) -> int:
        return len(self.signals) + len(self.tokens) + (self.past.width if self.past else 0)

    def columns(self, rows: Rows) -> Array:
        """Return [columns, rows]."""
        columns = np.empty((self.n_columns, len(rows)), np.float32)
        for place, (field, signal) in enumerate(self.signals):
            columns[place] = rows.fields[field].signals[:, signal]
        for place, (field, token) in enumerate(self.tokens, start=len(self.signals)):
            lists = rows.fields[field].tokens
            assert lists is not None
            columns[place] = lists.sums((lists.values == token).astype(np.uint64))
        if self.past:
            columns[-self.past.width :] = np.hstack(self.past.signals_of(rows)).T
        return columns


class Forest(nn.Module):
    """The nodes of all trees, in flat arrays.

    A row goes on to `lefts[node]`, or to the node after that if its column exceeds the threshold.
    A leaf leads to itself, so every row can take the same number of steps.
    """

    columns: Tensor
    thresholds: Tensor
    lefts: Tensor
    values: Tensor
    roots: Tensor
    depths: Tensor

    def __init__(self, **arrays: Any) -> None:
        super().__init__()
        for name, kind in _ARRAY_TYPES.items():
            self.register_buffer(name, torch.as_tensor(arrays[name], dtype=kind))

    @classmethod
    def constant(cls, logit: float) -> Self:
        return cls(columns=[0], thresholds=[np.inf], lefts=[0], values=[logit], roots=[0], depths=[0])

    @property
    def n_trees(self) -> int:
        """The first root is a constant, and no tree."""
        return len(self.roots) - 1

    def __add__(self, other: "Forest") -> "Forest":
        n_nodes = len(self.lefts)
        later = other.state_dict() | {"lefts": other.lefts + n_nodes, "roots": other.roots + n_nodes}
        return Forest(**{name: torch.cat([first, later[name]]) for name, first in self.state_dict().items()})


class TreesPredictor(Predictor, kind="trees"):
    """It has a forest for each logit."""

    def __init__(self, inputs: TreeInputs, *forests: Forest) -> None:
        self.inputs = inputs
        self.forests = forests
        self._module = nn.ModuleList(forests)
        self._arrays = [[tensor.numpy() for tensor in forest.state_dict().values()] for forest in forests]

    @property
    def n_trees(self) -> tuple[int, ...]:
        return tuple(forest.n_trees for forest in self.forests)

    @property
    def n_fields(self) -> int:
        return self.inputs.n_fields

    @property
    def lists(self) -> dict[int, int | None]:
        return dict.fromkeys(field for field, _ in self.inputs.tokens)

    @property
    def past(self) -> CounterSpec | None:
        return self.inputs.past

    def logits(self, rows: Rows) -> Array:
        if len(rows) <= _SCORING_ROWS:
            return self.logits_of_columns(self.inputs.columns(rows))
        starts = range(0, len(rows), _SCORING_ROWS)
        return np.concatenate([self.logits(rows[start : start + _SCORING_ROWS]) for start in starts])

    def logits_of_columns(self, columns: Array) -> Array:
        logits = [_walk(columns, *arrays) for arrays in self._arrays]
        return logits[0] if len(logits) == 1 else np.column_stack(logits)

    @property
    def module(self) -> nn.Module:
        return self._module

    def to_tensors(self) -> dict[str, Tensor]:
        inputs = text_tensor(self.inputs.model_dump_json())
        # The first forest's arrays have no prefix.
        arrays = {name.removeprefix("0."): array for name, array in self._module.state_dict().items()}
        return arrays | {"inputs": inputs}

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> Self:
        prefixes = ["", *(f"{n}." for n in range(1, len(tensors) // len(_ARRAY_TYPES)))]
        forests = [Forest(**{name: tensors[prefix + name] for name in _ARRAY_TYPES}) for prefix in prefixes]
        return cls(TreeInputs.model_validate_json(text_in(tensors["inputs"])), *forests)


@kernel(nogil=True)
def _walk(
    inputs: Array, columns: Array, thresholds: Array, lefts: Array, values: Array, roots: Array, depths: Array
) -> Array:
    """Many rows take each step together, so the processor has no branch to guess and no load to wait for."""
    n_rows = inputs.shape[1]
    logits = np.zeros(n_rows)
    nodes = np.empty(_BLOCK_ROWS, np.uint32)
    for start in range(0, n_rows, _BLOCK_ROWS):
        size = min(_BLOCK_ROWS, n_rows - start)
        block = inputs[:, start : start + size].copy()
        for tree, root in enumerate(roots):
            nodes[:size] = root
            for _ in range(depths[tree]):
                for row in range(size):
                    node = nodes[row]
                    nodes[row] = lefts[node] + (block[np.uint32(columns[node]), row] > thresholds[node])
            for row in range(size):
                logits[start + row] += values[nodes[row]]
    return logits
