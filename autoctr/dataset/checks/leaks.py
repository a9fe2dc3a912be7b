"""Finds columns that serving will not have: the label in disguise, another outcome, or a mean of labels."""

import math
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from autoctr.dataset.checks.chosen_items import columns_of_chosen_items
from autoctr.dataset.log import Log, first_rows
from autoctr.dataset.roles.names import has_word
from autoctr.rows import MISSING_KEY, SIGNALS, FieldRows, Ragged, Rows, rate_signals, row_keys, sampled_rows
from autoctr.schema import Column, Schema
from autoctr.tasks.ranking_metrics import auc
from autoctr.tasks.task import Array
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

_MAX_SUMMED_ROWS = 300_000
_MAX_KEYS = 3
_N_WINDOWS = 4
_MIN_VALUES = 8
_MAX_UNEXPLAINED = 0.4
_HONEST_UNEXPLAINED = 0.7
"""As a share of luck. It is under 1, since other columns explain some of what passes for luck here."""
_MAX_CHANCE = 1e-6
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_REPORTED_WORDS = "cost spend spent conversions conv installs purchases orders leads sales"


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


def _is_named_outcome(name: str, more_words: str = "") -> bool:
    return has_word(name, f"{_OUTCOME_WORDS} {more_words}") and not has_word(name, _PAST_WORDS)


class Leaks:
    """Judges each input column by itself, for each label."""

    def __init__(self, train: Rows) -> None:
        n_rates = [len(rows.task.encoding_targets(rows.labels[:0])) for rows in train.by_label]
        signals = rate_signals(len(SIGNALS) - 1 + sum(n_rates))
        names = train.several.names if train.several else (None,)
        self._judges = [
            _Judge(rows, signals[sum(n_rates[:place])], names[place])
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
    """Sets columns against one label, on a sample of the training rows.

    `signal` is that label's rate, and `label` its name if it is one of several.
    """

    def __init__(self, train: Rows, signal: int, label: str | None) -> None:
        places = sampled_rows(train, _MAX_ROWS)
        self._places = places if train.weights is None else places[train.weights[places] > 0]
        self._rows = train[self._places]
        self._signal = signal
        self._label = label
        self._title = "the label" if label is None else repr(label)
        self.leaks: list[Leak] = []
        self.column_aucs: dict[str, float] = {}

    def add_column(self, name: str, values: Values, fields: Sequence[FieldRows]) -> None:
        labels = self._rows.clicks
        values = values[self._places]
        is_number = not isinstance(values, Ragged) and values.dtype == np.float64
        predictions = [field[self._places].signals[:, self._signal] for field in fields]
        areas = [auc(labels, rates, self._rows.weights) for rates in predictions]
        if not isinstance(values, Ragged) and is_number:
            areas.append(0.5 + abs(auc(labels, np.nan_to_num(values), self._rows.weights) - 0.5))
        best = max([0.5, *areas])
        self.column_aucs[name] = best
        n_rarer = int(min(labels.sum(), len(labels) - labels.sum()))
        if n_rarer < _MIN_CLASS_ROWS:
            return
        keys = row_keys(values)
        is_named = _is_named_outcome(name)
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
                whose = "" if self._label is None else f"by {self._title}, "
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


def find_label_means(log: Log) -> list[Leak]:
    """Find columns that were computed from the log's own labels: an item's click rate, or a report's CTR.

    A value's clicks are its true rate plus luck. An honest column may know the rate, but never the luck. So a
    column gives itself away if it leaves far less of the clicks unexplained than luck alone would.
    The log's rows must be as they were read, with their clicks and impressions still counted.
    """
    columns = [column for column in log.schema.features if column.role in ("number", "category")]
    causes = dict(_report_outcomes(log, columns)) if log.rows.impressions is not None else {}
    causes |= columns_of_chosen_items(log)
    by_key: dict[Column, list[Column]] = {}
    for column in columns:
        # A number groups rows itself, which finds a mean whose key is absent, or is several columns.
        for key in log.determinants.of(column)[:_MAX_KEYS] + [column] * (column.role == "number"):
            by_key.setdefault(key, []).append(column)
    for key in sorted(by_key, key=lambda key: key.role == "number"):
        for label, totals in _totals_by(key, log):
            for column in by_key[key]:
                if column.name not in causes and totals.are_known_by(log.spool.take(column, totals.rows)):
                    whose = "its rows" if key == column else f"each {key.name!r}"
                    causes[column.name] = f"holds these very rows' mean or total of {label!r} for {whose}"
    return [Leak(name, f"column {name!r} {cause}", is_certain=True) for name, cause in causes.items()]


@dataclass(frozen=True)
class _Totals:
    """A label, summed over the rows of each value of a key."""

    rows: Array
    """One row of each value."""
    sizes: Array
    sums: Array
    luck: Array
    """The variance that each sum has by chance."""

    @classmethod
    def of(cls, keys: Array, places: Array, rows: Rows) -> Self:
        is_amount = rows.task.kind == "amount"
        labels = (rows.labels if is_amount else rows.clicks).astype(float)
        firsts = first_rows(keys)
        sizes = np.bincount(firsts, rows.impressions)
        kept = np.flatnonzero(sizes > 1)
        sums, squares = (np.bincount(firsts, terms)[kept] for terms in (labels, labels ** (1 + is_amount)))
        sizes = sizes[kept].astype(float)
        return cls(places[kept], sizes, sums, np.maximum(0, sizes * squares - sums**2) / (sizes - 1))

    def __getitem__(self, kept: Array) -> Self:
        return type(self)(self.rows[kept], self.sizes[kept], self.sums[kept], self.luck[kept])

    def are_known_by(self, values: Array) -> bool:
        """Whether a column, which has these values at `rows`, knows the luck in the sums."""
        is_number = values.dtype == np.float64
        if is_number and not (is_finite := np.isfinite(values)).all():
            return self[is_finite].are_known_by(values[is_finite])
        if np.count_nonzero(self.luck) < _MIN_VALUES or len(pd.unique(values)) < 2:
            return False
        plain = [np.ones(len(values)), self.sizes]
        fits = [self._fit_levels(values, term) for term in plain]
        if is_number:
            # A count is a line in the value, a rate one in value times size, and a smoothed rate has both.
            scaled = (values - values.mean()) / values.std()
            fits.append(self._fit([*plain, scaled, *(self.sizes * scaled**power for power in (1, 2, 3))]))
        # Where sampling fixed each value's clicks there is no luck, and every column seems to know it.
        return any(_beats_luck(*fit) for fit in fits) and self._fit(plain)[0] > _HONEST_UNEXPLAINED

    @property
    def _scales(self) -> Array:
        """Puts large and small values on one footing, so that no few decide."""
        return (self.luck + self.sizes * self.luck.sum() / self.sizes.sum()) ** -0.5

    def _fit(self, terms: list[Array]) -> tuple[float, float]:
        """Least squares on these terms."""
        design = np.column_stack(terms) * self._scales[:, None]
        basis, lengths, _ = np.linalg.svd(design / np.linalg.norm(design, axis=0), full_matrices=False)
        basis = basis[:, lengths > 1e-9]
        return self._unexplained(basis @ (basis.T @ (self.sums * self._scales)), (basis**2).sum(axis=1))

    def _fit_levels(self, values: Array, term: Array) -> tuple[float, float]:
        """Least squares on one term, with a factor of its own for each level of the column."""
        levels = pd.factorize(values)[0]
        term = term * self._scales
        shares = term / np.bincount(levels, term**2)[levels]
        fitted = shares * np.bincount(levels, term * self.sums * self._scales)[levels]
        return self._unexplained(fitted, shares * term)

    def _unexplained(self, fitted: Array, leverages: Array) -> tuple[float, float]:
        """What a fit leaves, as a share of what luck would, and the degrees of freedom behind that."""
        luck = self.luck * self._scales**2
        freedom = np.maximum(0, 1 - leverages)
        expected = float(luck @ freedom)
        if expected < 1e-6:
            return 1, 0
        left = float(np.sum((self.sums * self._scales - fitted) ** 2))
        return left / expected, expected**2 / float(luck**2 @ freedom)


def _beats_luck(unexplained: float, freedom: float) -> bool:
    if unexplained > _MAX_UNEXPLAINED or freedom < 2:
        return False
    ratio = unexplained / _HONEST_UNEXPLAINED
    return bool((ratio * np.exp(1 - ratio)) ** (freedom / 2) < _MAX_CHANCE)  # Chernoff's bound on chi-square.


def _totals_by(key: Column, log: Log) -> Iterator[tuple[str, _Totals]]:
    """For each label, over each set of rows that a mean may be from. A large log gives some of its values."""
    keys = log.spool.array(key).view(np.uint64)
    limit = np.uint64(np.iinfo(np.uint64).max // max(1, len(keys) // _MAX_SUMMED_ROWS))
    sampled = np.flatnonzero((keys + _MULTIPLIER) * _MULTIPLIER <= limit)
    subsets = [sampled, sampled[log.parts[sampled] == 0]] if log.parts.any() else [sampled]
    if key.role != "number":
        subsets += _newest(sampled, log)
    for label, rows in zip(log.schema.labels, log.rows.by_label, strict=True):
        for places in subsets:
            places = places if rows.weights is None else places[rows.weights[places] > 0]
            yield label.name, _Totals.of(keys[places], places, rows[places])


def _newest(places: Array, log: Log) -> list[Array]:
    """The newest half of these rows, the newest quarter and so on. One is close to any trailing window."""
    times = (column for column in log.schema.with_role("time") if not log.determinants.of(column))
    if column := next(times, None):
        places = places[np.argsort(-log.spool.take(column, places), kind="stable")]
    else:
        places = places[::-1]
    return [places[: len(places) >> halvings] for halvings in range(1, _N_WINDOWS + 1)]


def _report_outcomes(log: Log, columns: list[Column]) -> Iterator[tuple[str, str]]:
    """The columns of a report that follow from their own row's clicks, each with the cause."""
    assert log.rows.impressions is not None
    places = log.spool.sampled_rows(_MAX_SUMMED_ROWS)
    places = places[log.rows.impressions[places] > 0]
    rates = log.rows.labels[places] / log.rows.impressions[places]
    totals = _Totals.of(places, places, log.rows[places])
    for column in columns:
        values = log.spool.take(column, places)
        is_number = column.role == "number"
        if (is_number and _is_rounded(rates, values)) or totals.are_known_by(
            log.spool.take(column, totals.rows)
        ):
            yield column.name, "holds each row's own click rate, or its clicks"
        elif is_number and _is_named_outcome(re.sub("(?i)total", "", column.name), _REPORTED_WORDS):
            per_impression = pd.Series(values / log.rows.impressions[places])
            if per_impression.rank().corr(pd.Series(rates).rank()) > 0.2 + 3 / np.sqrt(len(places)):
                yield column.name, "is named like an outcome, and rises with each row's own clicks"


def _is_rounded(rates: Array, values: Array) -> bool:
    """Whether the values are these rates, perhaps in percent or per mille, to the digits that they have."""
    is_present = np.isfinite(values)
    rates, values = rates[is_present], values[is_present]
    distinct = np.unique(values)
    if len(distinct) < 3 or len(values) < _MIN_VALUES:
        return False
    digits = next((n for n in range(6) if np.allclose(distinct.round(n), distinct, rtol=1e-6, atol=0)), 6)
    return any(
        np.mean(np.abs(scale * rates - values) <= 0.51 * 10.0**-digits) >= 0.95 for scale in (1, 100, 1000)
    )
