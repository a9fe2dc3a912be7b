"""A trained model, ready to score: an encoder, weighted members, and the formula that joins them."""

import copy
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from autoctr.config import Value
from autoctr.errors import InputError
from autoctr.features.encoder import NOTHING_KNOWN, Encoder, Known
from autoctr.features.feature import guard_forks
from autoctr.models.batch import SCORING_ROWS, Batch, padded, shared_tensor
from autoctr.models.predictor import Predictor
from autoctr.rows import Rows
from autoctr.runtime.folder import (
    Lineage,
    ModelFolder,
    Shares,
    Span,
    naming_damage,
    observed_path,
    require_as_stored,
)
from autoctr.tasks.outputs import Outputs
from autoctr.tasks.task import Array, Calibration
from autoctr.values.parsing import TableParser, Values
from autoctr.values.table import ArrowTable, Table

if TYPE_CHECKING:
    from autoctr.packed import Stored
    from autoctr.runtime.compiler.layout import Layout

Weight: TypeAlias = float | Array
"""With several labels, a member has a weight for each logit."""
Batches: TypeAlias = Iterator[tuple[pa.RecordBatch, Rows]]
"""A table's raw batches, each with its encoded rows."""

_UNCALIBRATED = Calibration()


def first_weight(weight: Weight) -> float:
    return float(np.ravel(weight)[0])


@dataclass(frozen=True)
class Part:
    weight: Weight
    predictor: Predictor
    parameters: dict[str, Value]
    """These are the trial's parameters, with which a refit trains it again."""
    validation: int | None = None
    """The validation whose state was kept, if known. A run that has no rows to judge it stops there."""

    def weighted(self, weight: Weight) -> "Part":
        return replace(self, weight=weight)


def blend(
    weights: Iterable[Weight], logits: Iterable[Array], calibration: Calibration = _UNCALIBRATED
) -> Array:
    """The calibrated, weighted sum of members' logits."""
    total = sum(np.asarray(weight) * term for weight, term in zip(weights, logits, strict=True))
    return np.asarray(calibration.scale) * total + np.asarray(calibration.shift)


class Plan(ABC):
    """What a model folder holds of any model, whether it scores rows or retrieves items."""

    def __init__(self, encoder: Encoder, parts: Sequence[Part]) -> None:
        encoder = encoder.first(max(part.predictor.n_fields for part in parts))
        reads_counters = encoder.is_live or any(part.predictor.past for part in parts)
        self.encoder = encoder.with_counters({}) if encoder.counters and not reads_counters else encoder
        self.parts = list(parts)
        self.lineage = Lineage()
        self.examples: ArrowTable | None = None
        """A stored model's example rows, which show what it takes."""

    @abstractmethod
    def predict_table(self, table: Table) -> Array:
        """The numbers that a copy of the model must give too."""

    def require_scorer(self) -> "ScoringPlan":
        raise InputError("this model retrieves items and scores no rows; use `recommend`")

    def copy(self) -> Self:
        """The same model, with counters and links of its own."""
        return self.with_encoder(self.encoder.copy())

    def with_encoder(self, encoder: Encoder) -> Self:
        twin = copy.copy(self)
        twin.encoder = encoder
        return twin

    @property
    def weights(self) -> list[Weight]:
        return [part.weight for part in self.parts]

    @property
    def predictors(self) -> list[Predictor]:
        return [part.predictor for part in self.parts]

    @property
    def plugins(self) -> set[str]:
        """The modules of the user's own blocks and features."""
        return {
            name for predictor in self.predictors for name in predictor.plugins
        } | self.encoder.schema.plugins

    @property
    def n_bytes(self) -> int:
        return self.encoder.n_bytes + sum(predictor.n_bytes for predictor in self.predictors)


class ScoringPlan(Plan):
    """Takes a table to its predictions: it joins, parses and encodes, and then applies the formula."""

    def __init__(
        self,
        encoder: Encoder,
        parts: Sequence[Part],
        calibration: Calibration | None = None,
        expected: Mapping[str, Shares] | None = None,
        importances: Mapping[str, float] | None = None,
    ) -> None:
        super().__init__(encoder, parts)
        self.calibration = calibration or _UNCALIBRATED
        self.expected = dict(expected or {})
        """Each column's unseen and missing shares in the validation rows, where they are known."""
        self.importances = dict(importances or {})
        """How much the log loss on validation rows rose when each column was shuffled."""
        self._networks = [predictor for predictor in self.predictors if predictor.scores_batches]
        self._parsers: dict[tuple[str, ...], TableParser] = {}
        """For the latest header that came in memory. A server's requests mostly share one."""
        self._layout: Layout | None = None

    @property
    def outputs(self) -> Outputs:
        return self.encoder.outputs

    @property
    def layout(self) -> "Layout":
        """The inputs of its ONNX graph."""
        from autoctr.runtime.compiler.layout import Layout

        if self._layout is None or self._layout.encoder is not self.encoder:
            self._layout = Layout(self.encoder)
        return self._layout

    @property
    def has_observed(self) -> bool:
        return self.lineage.span is not None and self.encoder.latest_outcome > self.lineage.span.last

    def require_scorer(self) -> Self:
        return self

    def with_encoder(self, encoder: Encoder) -> Self:
        twin = super().with_encoder(encoder)
        twin._parsers = {}
        twin._layout = None
        return twin

    def predict_table(self, table: Table) -> Array:
        return self.predict_batches(self.encode(self.encoder.joined(table)))

    def predict_batches(self, batches: Batches) -> Array:
        logits = [self.outputs.blank(0)]
        for _, rows in batches:
            logits.append(self.corrected_logits(rows))
        return self.outputs.predictions(np.concatenate(logits))

    def encode(self, table: Table, *, labelled: bool = False, known: Known = NOTHING_KNOWN) -> Batches:
        """The table must have its side tables joined."""
        graph = self.encoder.graph
        is_cut = graph and graph.reads_other_rows and not table.is_one_batch
        if labelled or known is not NOTHING_KNOWN or not table.is_in_memory or is_cut:
            return self.encoder.encode_batches(table, labelled=labelled, known=known)
        batches = self._parser_for(table).batches(table)
        return ((raw, self.encode_values(parsed, len(raw))) for raw, parsed in batches)

    def encode_values(
        self, parsed: Mapping[str, Values], n_rows: int, past: Mapping[int, Array] | None = None
    ) -> Rows:
        return Rows(self.encoder.encode_fields(parsed, n_rows, past), np.zeros(n_rows, np.uint8))

    def predictions(self, rows: Rows) -> Array:
        return self.outputs.predictions(self.corrected_logits(rows))

    def corrected_logits(self, rows: Rows) -> Array:
        """The logits for real traffic, in which no non-clicks were thinned out."""
        return self._corrected(self.logits(rows))

    def logits(self, rows: Rows) -> Array:
        """The logits for rows that are sampled as the training rows were."""
        if not len(rows):
            return self.outputs.blank(0)
        found = self._network_logits(rows) if self._networks else {}
        logits = (found[member] if member in found else member.logits(rows) for member in self.predictors)
        return blend(self.weights, logits, self.calibration)

    def inputs(self, rows: Rows, span: slice = slice(None)) -> dict[str, Tensor]:
        """All that the members read of these rows, stacked once."""
        fields = rows.fields[: len(self.encoder.fields)]

        def stacked(arrays: "list[Stored]", dtype: torch.dtype) -> Tensor:
            by_field = torch.from_numpy(np.array([np.asarray(array[span]) for array in arrays]))
            return by_field.to(dtype).transpose(0, 1).contiguous()

        inputs = {
            "ids": stacked([field.stored("ids") for field in fields], torch.int32),
            "signals": stacked([field.stored("signals") for field in fields], torch.float32),
        }
        if past := [field.stored("past") for field in fields if field.has_past]:
            inputs["past"] = stacked(past, torch.float32)
        for field, length in dict.fromkeys(
            pair for member in self.predictors for pair in member.lists.items()
        ):
            tokens = fields[field].tokens
            assert tokens is not None
            inputs[_list_name(field, length)] = torch.from_numpy(padded(tokens.latest(span, length), length))
        return inputs

    def _corrected(self, logits: Any) -> Any:
        return logits + math.log(self.encoder.schema.negative_rate)

    def _parser_for(self, table: Table) -> TableParser:
        header = tuple(table.names)
        if (parser := self._parsers.get(header)) is None:
            parser = TableParser(table, self.encoder.schema, self.encoder.inputs)
            self._parsers = {header: parser}
        return parser

    @torch.no_grad()
    def _network_logits(self, rows: Rows) -> dict[Predictor, Array]:
        chunks: dict[Predictor, list[Tensor]] = {network: [] for network in self._networks}
        for start in range(0, len(rows), SCORING_ROWS):
            inputs = self.inputs(rows, slice(start, start + SCORING_ROWS))
            for network, logits in chunks.items():
                logits.append(network.traced_logits(self._batch_for(network, inputs)))
        return {network: torch.cat(logits).double().numpy() for network, logits in chunks.items()}

    def _batch_for(self, member: Predictor, inputs: Mapping[str, Tensor]) -> Batch:
        ids = inputs["ids"][:, : member.n_fields].contiguous()
        fields = enumerate(self.encoder.fields)
        return Batch(
            ids,
            inputs["signals"][:, : member.n_fields],
            {field: inputs[_list_name(field, length)] for field, length in member.lists.items()},
            labels=ids[:, 0],  # Only their number is read.
            side_vectors={
                n: shared_tensor(field.vectors) for n, field in fields if field.vectors is not None
            },
            past=inputs["past"][:, : len(member.past.followed)].flatten(1) if member.past else None,
        )


def _list_name(field: int, length: int | None) -> str:
    return f"list_{field}" if length is None else f"history_{field}_{length}"


def load_plan(path: Path, choice: str | None = None, *, as_trained: bool = False) -> Plan:
    """`as_trained` leaves out the outcomes and showings that the folder has observed since."""
    _prepare_for_forks()
    encoder = load_encoder(path)
    with naming_damage(path):
        plan = _checked_plan(ModelFolder(path), encoder, choice)
    if (as_trained and not encoder.graph) or not observed_path(path).exists():
        return plan
    from autoctr.runtime.observed import with_observed

    return plan.with_encoder(with_observed(plan.encoder, path, only_tables=as_trained))


def load_encoder(path: Path) -> Encoder:
    """The encoder of all the folder's models, once every file has been checked."""
    with naming_damage(path):
        ModelFolder(path).require_intact()
        return Encoder.load(path)


def counted_span(encoder: Encoder) -> Span | None:
    """What stands for the span of a model that has no record: the time up to its counters' latest outcome."""
    if encoder.timeline and np.isfinite(encoder.latest_outcome):
        return Span(column=encoder.timeline.column, first=0, last=encoder.latest_outcome)
    return None


def _checked_plan(folder: ModelFolder, encoder: Encoder, choice: str | None) -> Plan:
    stored = folder.model(choice)
    parts = [
        Part(
            np.array(part.weight) if isinstance(part.weight, tuple) else part.weight,
            Predictor.from_bytes((folder.path / part.file).read_bytes()),
            part.parameters,
            part.validation,
        )
        for part in stored.parts
    ]
    plan: Plan
    if encoder.schema.retrieval:
        from autoctr.runtime.retrieval import RetrievalPlan

        plan = RetrievalPlan(encoder, parts)
    else:
        plan = ScoringPlan(encoder, parts, stored.calibration, stored.expected_shares, stored.importances)
    plan.lineage = folder.lineage() or Lineage(span=counted_span(encoder))
    plan.examples = ArrowTable(folder.examples())
    # This also compiles kernels and builds look-up tables, which each worker would at its first request.
    unjoined = plan.with_encoder(replace(plan.encoder, sides=()))  # The examples are joined already.
    require_as_stored(unjoined.predict_table(plan.examples), stored.example_probabilities)
    if expected := stored.probe_probabilities:
        scorer = plan.require_scorer()
        rows = scorer.encode_values(folder.probes(), len(expected))
        require_as_stored(scorer.predictions(rows), expected)
    return plan


@cache
def _prepare_for_forks() -> None:
    """Make a forked process score on one thread: it would wait forever for its parent's OpenMP threads."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_start_child)
    guard_forks()


def _start_child() -> None:
    torch.set_num_threads(1)
