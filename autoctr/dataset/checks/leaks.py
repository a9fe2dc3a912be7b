"""Finds columns that serving will not have: the label in disguise, or another outcome of the event."""

import math
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from autoctr.dataset.roles.names import words_of
from autoctr.dataset.split.requests import keys_of
from autoctr.rows import SIGNALS, FieldRows, Ragged, Rows, rate_signals, sampled_rows
from autoctr.schema import Schema
from autoctr.tasks.ranking_metrics import auc
from autoctr.tasks.task import Array
from autoctr.values.keys import MISSING_KEY
from autoctr.values.parsing import Values

_MAX_ROWS = 500_000
_MIN_CLASS_ROWS = 10
_LEAK_AUC = 0.98
_LEAK_AUC_OF_NUMBER = 0.9
_CERTAIN_AUC_IF_SUSPECT = 0.9
_PURE_SHARE = 0.98
_MIN_PURE_ROWS = 20
_FEW_VALUES = 12
_ODDS_RATIO = 20
_ODDS_RATIO_IF_NAMED = 3
_AUC_IF_NAMED = 0.7
_OUTCOME_WORDS = (
    "like liked convert converted conversion purchase purchased bought ordered cart dwell watch watched play "
    "played revenue shared comment commented follow followed forward installed subscribed bounce skip "
    "skipped click clicked"
)
_PAST_WORDS = (
    "avg mean max past prev previous prior last before ago hist history total rate ratio count cnt "
    "num user item previously already earlier ever"
)


@dataclass(frozen=True)
class Leak:
    column: str
    cause: str
    is_certain: bool
    """Whether it is so unlikely to be honest that a search must not train on it unasked."""

    @property
    def drop(self) -> str:
        return f"--drop {shlex.quote(self.column)}"

    @property
    def warning(self) -> str:
        return f"Possible leak: {self.cause}. If it is not known when you predict, pass: {self.drop}"


def objection_to_leaks(leaks: Sequence[Leak], schema: Schema, *, is_refit: bool) -> str:
    roles = " ".join(
        f"--role {shlex.quote(f'{leak.column}={schema.named(leak.column).role}')}" for leak in leaks
    )
    it, it_is = ("it", "it is") if len(leaks) == 1 else ("them", "they are")
    how = "mend the rows or search again with" if is_refit else "pass"
    return (
        "".join(f"Leak: {leak.cause}.\n" for leak in leaks)
        + f"  To leave {it} out, {how}: {' '.join(leak.drop for leak in leaks)}\n"
        + f"  If {it_is} known when you predict, {'search again with' if is_refit else 'pass'}: {roles}"
    )


def is_named_outcome(name: str, more_words: str = "") -> bool:
    words = set(words_of(name))
    return not words.isdisjoint(f"{_OUTCOME_WORDS} {more_words}".split()) and words.isdisjoint(
        _PAST_WORDS.split()
    )


class Leaks:
    """Judges each input column by itself, for each label."""

    def __init__(self, train: Rows) -> None:
        n_rates = [len(own.task.rate_targets(own.labels[:0])) for own in train.by_label]
        signals = rate_signals(len(SIGNALS) - 1 + sum(n_rates))
        titles = [repr(name) for name in train.several.names] if train.several else ["the label"]
        self._judges = [
            _Judge(rows, signals[sum(n_rates[:place])], titles[place])
            for place, rows in enumerate(train.by_label)
        ]
        self.column_aucs = self._judges[0].column_aucs

    def add_column(self, name: str, values: Values, fields: Sequence[FieldRows]) -> None:
        for judge in self._judges:
            judge.add_column(name, values, fields)

    @property
    def found(self) -> list[Leak]:
        return [leak for judge in self._judges for leak in judge.leaks]


class _Judge:
    """Sets columns against one label, on a sample of the training rows. `signal` is that label's rate."""

    def __init__(self, train: Rows, signal: int, title: str) -> None:
        places = sampled_rows(train, _MAX_ROWS)
        self._places = places if train.weights is None else places[train.weights[places] > 0]
        self._rows = train[self._places]
        self._signal = signal
        self._title = title
        self.leaks: list[Leak] = []
        self.column_aucs: dict[str, float] = {}

    def add_column(self, name: str, values: Values, fields: Sequence[FieldRows]) -> None:
        labels = self._rows.clicks
        values = values[self._places]
        is_number = not isinstance(values, Ragged) and values.dtype == np.float64
        predictions = [field.signals[self._places, self._signal] for field in fields]
        areas = [auc(labels, rates, self._rows.weights) for rates in predictions]
        if not isinstance(values, Ragged) and is_number:
            areas.append(0.5 + abs(auc(labels, np.nan_to_num(values), self._rows.weights) - 0.5))
        best = max([0.5, *areas])
        self.column_aucs[name] = best
        n_rarer = int(min(labels.sum(), len(labels) - labels.sum()))
        if n_rarer < _MIN_CLASS_ROWS:
            return
        keys = keys_of(values)
        is_named = is_named_outcome(name)
        is_missing = keys == MISSING_KEY
        by_absence = 0.5 + abs(auc(labels, is_missing) - 0.5) if is_missing.any() else 0.5
        # No honest flag, and no honest column with such a name, comes as close as an age or a score may.
        is_suspect = is_named or len(pd.unique(keys)) == 2
        is_certain = _at_least(best, n_rarer) >= (_CERTAIN_AUC_IF_SUSPECT if is_suspect else _LEAK_AUC)
        if _at_least(by_absence, n_rarer) >= _CERTAIN_AUC_IF_SUSPECT:
            cause = f"whether column {name!r} is missing predicts {self._title} almost perfectly"
            self.leaks.append(Leak(name, cause, is_certain=True))
            return
        if (
            is_certain
            or best >= (_LEAK_AUC_OF_NUMBER if is_number else _LEAK_AUC)
            or (is_named and best >= _AUC_IF_NAMED)
        ):
            cause = f"column {name!r} alone predicts {self._title} with an AUC of {best:.3f}"
            self.leaks.append(Leak(name, cause, is_certain))
        self.leaks += self._other_outcomes(name, keys, values if is_number else None, is_named)

    def _other_outcomes(
        self, name: str, keys: Array, numbers: Values | None, is_named: bool
    ) -> Iterator[Leak]:
        """A leak for each set of rows that the column marks, and that are nearly all clicks or have none."""
        is_click = self._rows.clicks == 1
        for where, is_marked, is_flag in _markings(keys, numbers):
            n_marked = np.count_nonzero(is_marked)
            n_clicks = np.count_nonzero(is_click & is_marked)
            n_other_clicks = np.count_nonzero(is_click) - n_clicks
            if not _MIN_CLASS_ROWS <= n_marked <= len(keys) - _MIN_CLASS_ROWS:
                continue
            cells = 0.5 + np.array(
                [n_clicks, n_marked - n_clicks, n_other_clicks, len(keys) - n_marked - n_other_clicks]
            )
            log_odds_ratio = np.log(cells) @ [1, -1, -1, 1]
            is_sure = abs(log_odds_ratio) - np.log(2) > 2 * np.sqrt(np.sum(1 / cells))
            is_large = abs(log_odds_ratio) >= np.log(
                _ODDS_RATIO_IF_NAMED if is_named and is_flag else _ODDS_RATIO
            )
            share = n_clicks / n_marked
            implies_click = log_odds_ratio > 0 and share >= (0.6 if is_flag else 0.99)
            rules_click_out = is_flag and n_clicks == 0
            if is_sure and is_large and (implies_click or rules_click_out or (is_named and is_flag)):
                whose = "" if self._title == "the label" else f"by {self._title}, "
                cause = (
                    f"column {name!r} looks like another outcome of the same event: {whose}{share:.1%} "
                    f"of the {n_marked:,} rows {where} {self._rows.task.marked}, against "
                    f"{n_other_clicks / (len(keys) - n_marked):.1%} of the others"
                )
                # Honest categories have pure values, as no child was married. A flag that is pure is rarer.
                is_pure = is_flag and share >= _PURE_SHARE and n_marked >= _MIN_PURE_ROWS
                is_stark = abs(log_odds_ratio) >= np.log(_ODDS_RATIO)
                yield Leak(name, cause, is_certain=bool(is_stark and (is_pure or is_named)))


def _at_least(area: float, n_rarer: int) -> float:
    """An AUC less two standard errors, after Hanley and McNeil for a class that is much the rarer."""
    return area - 2 * math.sqrt(max(0, area / (2 - area) - area**2) / n_rarer)


def _markings(keys: Array, numbers: Values | None) -> Iterator[tuple[str, Array, bool]]:
    """Sets of rows that an outcome might mark, each with its description and whether it is a flag.

    A flag sets rows apart from a default, as a conversion does from 0, or an order's id from a blank.
    """
    distinct, counts = np.unique(keys, return_counts=True)
    usual = distinct[counts.argmax()]
    if len(distinct) == 2 or counts.max() > 0.3 * len(keys):
        where = "where it is not missing" if usual == MISSING_KEY else "without its commonest value"
        yield where, keys != usual, len(distinct) == 2 or len(distinct) > _FEW_VALUES or usual == MISSING_KEY
    if len(distinct) <= _FEW_VALUES:
        for key in distinct:
            yield "with one of its values", keys == key, False
    elif isinstance(numbers, np.ndarray) and not np.isnan(numbers).all():
        low, high = np.nanquantile(numbers, [0.1, 0.9])
        yield f"where it is over {high:.6g}", numbers > high, False
        yield f"where it is under {low:.6g}", numbers < low, False
