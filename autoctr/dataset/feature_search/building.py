"""Computes built features. Replaying events takes most of the time, so each link is a task of its own."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from autoctr.features.built import Built
from autoctr.features.graph import Graph
from autoctr.features.links import Keys, Link, Reading
from autoctr.features.many_table import Sweep
from autoctr.features.target_encoding import Outcomes
from autoctr.mapper import Mapper
from autoctr.tasks.task import Array

_BYTES_PER_EVENT = 40
_BYTES_PER_ROW = 60
_BYTES_PER_SUM = 8


@dataclass(kw_only=True, eq=False)
class _Awaited(Built):
    """Stands in for a link. A graph applies its features in order, and that is how the readings come."""

    readings: Iterator[Reading]

    def apply(self) -> Reading:
        return next(self.readings)


def build(
    graph: Graph, outcomes: Outcomes | None, inputs: Mapping[str, Any], mapper: Mapper
) -> tuple[Graph, dict[str, Array]]:
    """What `graph.fit` gives."""
    sweeps = {name: sweep for name, sweep in inputs.items() if isinstance(sweep, Sweep)}
    links = {
        name: one for name, one in graph.features.items() if isinstance(one, Link) and one.table in sweeps
    }
    if not links:
        return graph.fit(outcomes, inputs)
    sets = {name for link in links.values() for name in link.of[1:] if name in graph.features}
    keys = {**inputs, **graph.only(list(sets)).apply(inputs)}
    items = [(link, [keys[name] for name in link.of[1:]]) for link in links.values()]
    n_bytes = max(_n_bytes(link, sweeps[link.table]) for link in links.values())
    readings = mapper.map(_read, sweeps, items, n_bytes=n_bytes)
    awaited = {name: _Awaited(name=name, of=(), readings=readings) for name in links}
    fitted, values = replace(graph, features={**graph.features, **awaited}).fit(outcomes, inputs)
    return replace(fitted, features={**fitted.features, **links}), values


def _read(sweeps: Mapping[str, Sweep], item: tuple[Link, list[Keys]]) -> Reading:
    link, keys = item
    with np.errstate(all="ignore"):
        return link.apply(sweeps[link.table], *keys)


def _n_bytes(link: Link, sweep: Sweep) -> int:
    of_row = _BYTES_PER_ROW + _BYTES_PER_SUM * len(link.sums)
    return _BYTES_PER_EVENT * len(sweep.events) + of_row * len(sweep.order.asked)
