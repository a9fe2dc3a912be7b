"""A compiled model: its graph, how rows become that graph's inputs, and what is checked of them."""

import io
import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np

from autoctr.engine.cells import Array, Rule
from autoctr.engine.drift import MIN_ROWS, Expected
from autoctr.engine.requests import Form, Packs, PlainRequest, Request, RequestReader, slots_in
from autoctr.engine.session import Session
from autoctr.engine.watch import DriftCheck, Found, Watch, Watched, WatchedTable
from autoctr.errors import Unsure

LOGITS = "autoctr/logits"
FEEDS = "feeds"
"""In a state, they are the bytes of their JSON."""
_VERSION = 3
"""A graph that was stored in another is passed over, and compiled anew."""
_PROBE = "probe."
_LOADING_TOLERANCE = 5e-4
"""Of a logit, since another machine rounds otherwise."""
_MAX_ODD_SHARE = 0.1
_CHUNK_ROWS = 256
"""More would only take more memory, and leave the processor's cache."""

Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]


@dataclass(frozen=True)
class Feed:
    """The outcomes, or a table's events, as far as the graph knows them."""

    clock: str
    """The input that says when a row is."""
    latest: float
    too_old: float
    """Rows up to this time would see their future."""
    stale_after: float
    warning: str


@dataclass(frozen=True)
class Scorer:
    session: Session
    packs: Packs
    reader: RequestReader | None
    """None if some input needs the full parser, whatever its cells are."""
    watch: Watch
    feeds: Sequence[Feed]
    unit: str | None
    """The input that tells requests apart, if the model takes one."""

    @cached_property
    def slots(self) -> dict[str, tuple[str, int]]:
        return slots_in(self.packs)

    @property
    def compares_rows(self) -> bool:
        return self.unit in self.slots

    def with_state(self, arrays: Mapping[str, Array]) -> Self:
        feeds = [Feed(**feed) for feed in json.loads(arrays[FEEDS].tobytes())]
        return replace(self, session=self.session.with_state(arrays), feeds=feeds)

    def read(self, rows: object) -> PlainRequest:
        return self._quick_reader().rows(rows)

    def read_ranking(self, context: object, candidates: object) -> PlainRequest:
        return self._quick_reader().ranking(context, candidates, self.unit)

    def logits(self, request: Request) -> Array:
        self.require_in_time(request)
        return self.run(request.inputs, request.n_rows, [LOGITS])[LOGITS]

    def checked(self, request: Request) -> tuple[Array, list[str]]:
        """The logits, and a message for each column that has drifted."""
        self.require_in_time(request)
        n_rows, watch = request.n_rows, self.watch
        outputs = watch.outputs if n_rows < MIN_ROWS else watch.outputs_of_many
        found = self.run(request.inputs, n_rows, [LOGITS, *outputs])
        if watch.is_calm(n_rows, found):
            return found[LOGITS], []
        check = DriftCheck(watch)
        check.add(request, found)
        return found[LOGITS], check.messages()

    def run(self, inputs: Mapping[str, Array], n_rows: int, outputs: list[str], spread: Map = map) -> Found:
        """Many rows go in chunks, which `spread` may hand to threads. No request is cut."""
        if n_rows <= _CHUNK_ROWS:
            return dict(zip(outputs, self.session.run(inputs, outputs)))  # noqa: B905

        def run_span(rows: Array | slice) -> Found:
            chunk = {pack: matrix[rows] for pack, matrix in inputs.items()}
            return dict(zip(outputs, self.session.run(chunk, outputs), strict=True))

        return self.in_parts(inputs, n_rows, _CHUNK_ROWS, partial(spread, run_span))

    def in_parts(
        self,
        inputs: Mapping[str, Array],
        n_rows: int,
        size: int,
        run_each: Callable[[list[Any]], Iterable[Found]],
    ) -> Found:
        """The outputs for all rows, from those that `run_each` gives for parts of about this size."""
        starts, order = np.arange(0, n_rows, size), None
        if self.unit and self.compares_rows:
            units = self._column(inputs, self.unit)
            order = np.argsort(units, kind="stable")
            units = units[order]
            starts = np.unique(np.where(units[starts] == 0, starts, units.searchsorted(units[starts])))
        spans = [slice(*span) for span in pairwise([*starts.tolist(), n_rows])]
        parts = list(run_each(spans if order is None else [order[span] for span in spans]))
        back = slice(None) if order is None else np.argsort(order)
        return {name: np.concatenate([part[name] for part in parts])[back] for name in parts[0]}

    def require_in_time(self, request: Request) -> None:
        for feed in self.feeds:
            if (
                feed.too_old > -math.inf
                and np.fmin.reduce(self._column(request.inputs, feed.clock)) <= feed.too_old
            ):
                raise Unsure("times from before the model's latest event")

    def staleness(self, request: Request) -> tuple[str, float] | None:
        """The warning of a feed that is far behind these rows, and how far."""
        for feed in self.feeds:
            if (time := float(np.fmax.reduce(self._column(request.inputs, feed.clock)))) > feed.stale_after:
                return feed.warning, time - feed.latest
        return None

    def _column(self, inputs: Mapping[str, Array], name: str) -> Array:
        pack, slot = self.slots[name]
        return inputs[pack][:, slot]

    def _quick_reader(self) -> RequestReader:
        if self.reader is None:
            raise Unsure("columns that this model always reads with the full parser")
        return self.reader

    def to_bytes(self, probes: Mapping[str, Array], logits: Array) -> bytes:
        """All but the graph, with inputs and their logits by which loading checks that."""
        settings = {
            "version": _VERSION,
            "packs": self.packs,
            "form": self.reader and asdict(self.reader.form),
            "columns": {name: asdict(column) for name, column in self.watch.columns.items()},
            "tables": list(map(asdict, self.watch.tables)),
            "feeds": list(map(asdict, self.feeds)),
            "unit": self.unit,
            "has_few_shapes": self.session.has_few_shapes,
        }
        arrays: dict[str, Any] = {f"{_PROBE}{place}": probes[pack] for place, pack in enumerate(self.packs)}
        arrays |= {"settings": np.frombuffer(json.dumps(settings).encode(), np.uint8), "logits": logits}
        file = io.BytesIO()
        np.savez(file, **arrays, **self.watch.arrays)  # type: ignore[arg-type]
        return file.getvalue()

    @classmethod
    def load(cls, graph: Path, rest: Path, reader_of: Callable[[Form], RequestReader]) -> Self | None:
        """`rest` holds what `to_bytes` gave."""
        with np.load(rest) as file:
            arrays = dict(file)
        settings = json.loads(arrays.pop("settings").tobytes())
        if settings.get("version") != _VERSION:
            return None
        probes = {pack: arrays.pop(f"{_PROBE}{place}") for place, pack in enumerate(settings["packs"])}
        session = checked_session(
            graph, probes, arrays.pop("logits"), has_few_shapes=settings["has_few_shapes"]
        )
        reader = None
        if form := settings["form"]:
            inputs = {name: (column, Rule(**rule)) for name, (column, rule) in form["inputs"].items()}
            reader = reader_of(Form(**form | {"inputs": inputs}))
        columns = {
            name: Watched(**one | {"expected": Expected(**one["expected"])})
            for name, one in settings["columns"].items()
        }
        tables = [
            WatchedTable(
                **table | {"columns": {name: Expected(**one) for name, one in table["columns"].items()}}
            )
            for table in settings["tables"]
        ]
        feeds = [Feed(**feed) for feed in settings["feeds"]]
        return cls(
            session, settings["packs"], reader, Watch(columns, tables, arrays), feeds, settings["unit"]
        )


def checked_session(
    graph: bytes | Path, probes: Mapping[str, Array], expected: Array, *, has_few_shapes: bool
) -> Session:
    """Its logits must be those expected, though rounding can tip a few rows over a tree's threshold."""
    session = Session(graph, has_few_shapes=has_few_shapes)
    # The runtime may plan its memory by the first call alone, and single rows gain the most by that.
    session.run({pack: matrix[:1] for pack, matrix in probes.items()}, [LOGITS])
    [found] = session.run(probes, [LOGITS])
    is_close = np.isclose(found, expected, _LOADING_TOLERANCE, _LOADING_TOLERANCE)
    if np.mean(~is_close.reshape(len(found), -1).all(axis=1)) > _MAX_ODD_SHARE:
        gap = np.abs(found - expected).max()
        raise ValueError(f"its graph's logits are up to {gap:.2g} from those that it gave when it was stored")
    return session
