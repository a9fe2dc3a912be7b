"""A compiled model: its graph, how rows become that graph's inputs, and what is checked of them."""

import io
import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np

from autoctr.engine.cells import Array, Rule, Unsure
from autoctr.engine.drift import Expected
from autoctr.engine.requests import Form, Request, RequestReader
from autoctr.engine.session import Session
from autoctr.engine.watch import Watch, Watched, WatchedTable

TIMES = "times"
"""In a state: the latest outcome's time, and then for each event table the latest that is too old for a row."""
_PROBE = "probe."
_LOADING_TOLERANCE = 5e-4
"""Of a logit, since another machine rounds otherwise."""
_MAX_ODD_SHARE = 0.1


@dataclass(frozen=True)
class Clocks:
    """The inputs that say when a row is."""

    of_tables: Sequence[str]
    of_outcomes: str | None
    patience: float
    """How long after its latest outcome a live model is not yet stale."""


@dataclass(frozen=True)
class Scorer:
    session: Session
    reader: RequestReader | None
    """None if some input needs the full parser, whatever its cells are."""
    watch: Watch
    clocks: Clocks
    compares_rows: bool
    times: Sequence[float]

    def with_state(self, arrays: Mapping[str, Array]) -> Self:
        return replace(self, session=self.session.with_state(arrays), times=arrays[TIMES].tolist())

    def read(self, rows: object) -> Request:
        return self._quick_reader().rows(rows)

    def read_ranking(self, context: object, candidates: object) -> Request:
        return self._quick_reader().ranking(context, candidates)

    def logits(self, request: Request) -> Array:
        for name, too_old in zip(self.clocks.of_tables, self.times[1:], strict=True):
            if (request.inputs[name] <= too_old).any():
                raise Unsure("times from before the model's latest event")
        logits = self.session.run(request.inputs, request.n_rows, is_whole=self.compares_rows)
        return logits.astype(np.float64)

    def drift(self, request: Request) -> list[str]:
        return self.watch.messages(request, self.reader.readers if self.reader else {})

    def staleness(self, request: Request) -> float:
        """The seconds from the latest outcome to these rows, or 0 if that is not long."""
        if self.clocks.of_outcomes is None:
            return 0
        age = float(np.fmax.reduce(request.inputs[self.clocks.of_outcomes])) - self.times[0]
        return age if math.isfinite(age) and age > self.clocks.patience else 0

    def _quick_reader(self) -> RequestReader:
        if self.reader is None:
            raise Unsure("columns that this model always reads with the full parser")
        return self.reader

    def to_bytes(self, probes: Mapping[str, Array], logits: Array) -> bytes:
        """All but the graph, with inputs and their logits by which loading checks that."""
        settings = {
            "form": self.reader and asdict(self.reader.form),
            "columns": {name: asdict(column) for name, column in self.watch.columns.items()},
            "tables": list(map(asdict, self.watch.tables)),
            "clocks": asdict(self.clocks),
            "compares_rows": self.compares_rows,
            "probes": list(probes),
        }
        arrays: dict[str, Any] = {f"{_PROBE}{place}": values for place, values in enumerate(probes.values())}
        arrays |= {"settings": np.frombuffer(json.dumps(settings).encode(), np.uint8), "logits": logits}
        file = io.BytesIO()
        np.savez(file, **arrays, **self.watch.arrays, times=np.array(self.times))
        return file.getvalue()

    @classmethod
    def from_bytes(cls, graph: bytes, content: bytes, name_key: Callable[[str], str]) -> Self:
        arrays = dict(np.load(io.BytesIO(content)))
        settings = json.loads(arrays.pop("settings").tobytes())
        probes = {name: arrays.pop(f"{_PROBE}{place}") for place, name in enumerate(settings["probes"])}
        session, expected, times = Session(graph), arrays.pop("logits"), arrays.pop(TIMES).tolist()
        require_close(session.run(probes, len(expected), is_whole=True), expected)
        reader = None
        if form := settings["form"]:
            inputs = {name: (column, Rule(**rule)) for name, (column, rule) in form["inputs"].items()}
            reader = RequestReader(Form(**form | {"inputs": inputs}), name_key)
        columns = {
            name: Watched(**one | {"expected": Expected(**one["expected"])})
            for name, one in settings["columns"].items()
        }
        tables = [
            WatchedTable(table["input"], {name: Expected(**one) for name, one in table["columns"].items()})
            for table in settings["tables"]
        ]
        watch = Watch(columns, tables, arrays)
        return cls(session, reader, watch, Clocks(**settings["clocks"]), settings["compares_rows"], times)


def require_close(found: Array, expected: Array) -> None:
    """Rounding can tip a few rows over a tree's threshold."""
    is_close = np.isclose(found, expected, _LOADING_TOLERANCE, _LOADING_TOLERANCE)
    if np.mean(~is_close.reshape(len(found), -1).all(axis=1)) > _MAX_ODD_SHARE:
        gap = np.abs(found - expected).max()
        raise ValueError(f"its graph's logits are up to {gap:.2g} from those that it gave when it was stored")
