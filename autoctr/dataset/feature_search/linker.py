"""Proposes the numbers that can be read off one link between rows and events."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from autoctr.dataset.feature_search.proposals import Proposals
from autoctr.dataset.feature_search.sets import Key
from autoctr.dataset.feature_search.words import HALF_LIVES
from autoctr.features.event_statistics import (
    EventAge,
    EventLift,
    EventMean,
    EventRecency,
    EventShare,
    EventSum,
    EventTrend,
    EventVariety,
    Statistic,
)
from autoctr.features.links import Link
from autoctr.features.many_table import COUNT, Amount, TableRows
from autoctr.tasks.task import Array

_N_HALF_LIVES = 5


@dataclass(frozen=True)
class Measure:
    """A number that is summed, or a condition that is counted."""

    amount: Amount
    phrase: str
    among: Amount = COUNT

    def total_of(self, events: str) -> str:
        return f"{events} {self.phrase}" if self.amount.test else f"total {self.phrase} of the {events}"

    def mean_of(self, events: str) -> str:
        return (
            f"share of the {events} {self.phrase}"
            if self.amount.test
            else f"mean {self.phrase} of the {events}"
        )


class Linker:
    def __init__(self, proposals: Proposals, events: TableRows, measures: Sequence[Measure] = ()) -> None:
        self._proposals = proposals
        self._table = events.table
        self._measures = measures
        self._spans = _half_lives(events, proposals.rows.times(events.table)[: proposals.rows.n_train])
        lives = list(self._spans)
        self._short, self._middle, self._longest = (
            lives[min(1, len(lives) - 1)],
            lives[len(lives) // 2],
            lives[-1],
        )

    def propose(self, keys: Sequence[Key], *, is_own: bool) -> None:
        """A link by the table's own columns gets more than one that goes through a side table."""
        events, spans = self._phrase(keys), self._spans
        short, middle, longest = self._short, self._middle, self._longest

        def add(kind: type[Statistic], name: str, half_life: float = longest, **settings: Any) -> None:
            self._proposals.propose(kind(name=name, of=(self._link(keys),), half_life=half_life, **settings))

        for life in spans:
            if is_own or life >= short:
                add(EventSum, f"{events}, {spans[life]}", life)
        add(EventRecency, f"time since the last of the {events}")
        add(EventAge, f"time since the first of the {events}", middle)
        if short != longest:
            add(EventTrend, f"{events}, {spans[short]} over {spans[longest]}", short, lasting=longest)
        if keys[-1].is_set:
            add(EventVariety, f"number {keys[-1].phrase} among the {self._phrase(keys[:-1])}")
        for measure in self._measures:
            for life in (middle, longest) if is_own else (longest,):
                add(EventSum, f"{measure.total_of(events)}, {spans[life]}", life, amount=measure.amount)
            if is_own:
                add(EventMean, measure.mean_of(events), amount=measure.amount, among=measure.among)
        if len(keys) == 2:
            self._propose_matches(keys, self._measures if is_own else ())

    def _propose_matches(self, keys: Sequence[Key], measures: Sequence[Measure]) -> None:
        propose, events = self._proposals.propose, self._phrase(keys)
        links = (self._link(keys), self._link(keys[:1]), self._link(keys[1:]))
        for life in (self._middle, self._longest):
            name = f"share {keys[1].phrase} in the {self._phrase(keys[:1])}, {self._spans[life]}"
            propose(EventShare(name=name, of=links[:2], half_life=life))
        for amount, total in (
            {COUNT: events} | {one.amount: one.total_of(events) for one in measures}
        ).items():
            propose(
                EventLift(name=f"{total}, against chance", of=links, half_life=self._longest, amount=amount)
            )

    def _link(self, keys: Sequence[Key]) -> str:
        of = (self._table.name, *(key.source for key in keys))
        columns = tuple(key.column for key in keys)
        return self._proposals.add(Link(name=f"the {self._phrase(keys)}", of=of, columns=columns))

    def _phrase(self, keys: Sequence[Key]) -> str:
        return " ".join([self._table.name, *(key.phrase for key in keys)])


def _half_lives(events: TableRows, row_times: Array) -> dict[float, str]:
    """Round ones, up to the first that spans all the events which training rows see."""
    table = events.table
    seen = events.times[: max(2, np.searchsorted(events.times, np.nanmax(row_times)))]
    span = np.ptp(seen[table.cadence.in_step(seen)])
    assert table.clock is not None
    if table.clock.role == "time":
        ladder = {
            float(life): f"last {words}" for life, words in HALF_LIVES.items() if life >= table.cadence.step
        }
    else:
        ladder = {4.0**power: f"last {4**power:,} of {table.clock.name}" for power in range(24)}
    lives = list(ladder) or [span]
    end = min(int(np.searchsorted(lives, span)), len(lives) - 1) + 1
    return {life: ladder.get(life, "in all") for life in lives[max(0, end - _N_HALF_LIVES) : end]}
