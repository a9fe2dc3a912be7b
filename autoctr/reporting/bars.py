"""What a search found, as lists of bars. The report and MLflow's picture draw the same ones."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from autoctr.rows import FieldTuple
from autoctr.tasks.task import ERRORS_95
from autoctr.tuning.record.findings import Findings, Saving
from autoctr.tuning.record.summary import Summary, TrialSummary, member_name

_TUPLE_KINDS = {2: "pair", 3: "triple"}
_SHIPPED = "cross in the winner"


@dataclass(frozen=True)
class Bar:
    names: tuple[str, ...]
    """One name, or an interaction's fields."""
    value: float
    standard_error: float | None = None
    remarks: tuple[str, ...] = ()
    is_sure: bool = True

    @property
    def margin(self) -> float:
        """Half the width of its 95% interval."""
        return ERRORS_95 * (self.standard_error or 0)

    @property
    def reach(self) -> float:
        return self.value + self.margin

    @property
    def remark(self) -> str:
        return ", ".join(self.remarks if self.is_sure else (*self.remarks, "may be chance"))


def of_values(values: Mapping[str, float]) -> list[Bar]:
    return _longest_first(Bar((name,), value) for name, value in values.items())


def members(summary: Summary) -> list[Bar]:
    return of_values({member_name(member, summary.trials): member.weight for member in summary.winner})


def importances(summary: Summary) -> list[Bar]:
    if summary.diagnostics is None:
        return []
    errors = summary.diagnostics.importance_errors
    rises = summary.diagnostics.importances.items()
    return _longest_first(_measured(column, rise, errors.get(column)) for column, rise in rises)


def features(summary: Summary) -> list[Bar]:
    """Trials take the first few built features, in an order that their savings do not alone decide."""
    n_features = len(summary.features)
    counts = [int(trial.params.get("n_features", n_features)) for trial in _winning_trials(summary)]
    n_read = max(counts, default=n_features)
    listed = [_measured(found.name, found.loss_saved, found.standard_error) for found in summary.features]
    unread = [replace(bar, remarks=("not in the winner",)) for bar in listed[n_read:]]
    return _longest_first(listed[:n_read] + unread)


def interactions(summary: Summary, findings: Findings) -> list[Bar]:
    """Those that surely help, and the winner's doubtful crosses."""
    shipped = _crosses_in_winner(summary, findings)
    listed = {}
    for found in findings.interactions:
        cross = _SHIPPED if found.fields in shipped else "cross"
        kinds = tuple(_TUPLE_KINDS[len(found.fields)] if by == "autofis" else cross for by in found.found_by)
        listed[found.fields] = Bar(found.fields, found.loss_saved, found.standard_error, kinds)
    for names, saving in shipped.items():
        if saving and names not in listed:
            listed[names] = Bar(names, saving.loss_saved, saving.standard_error, (_SHIPPED,), is_sure=False)
    return _longest_first(listed.values())


def unmeasured_crosses(summary: Summary, findings: Findings) -> list[tuple[str, ...]]:
    """The winner's crosses that have no bar."""
    drawn = {bar.names for bar in interactions(summary, findings)}
    return [names for names in _crosses_in_winner(summary, findings) if names not in drawn]


def read_by_single(summary: Summary, findings: Findings) -> dict[str, list[tuple[str, ...]]]:
    """The fields of each pair, triple and cross that the best single model reads, by kind."""
    number = summary.choices["single"].members[0].trial
    if number is None or summary.diagnostics is None:
        return {}
    counts = summary.trials[number].params

    def taken(parameter: str, offered: list[FieldTuple]) -> list[tuple[str, ...]]:
        return [_named(fields, findings) for fields in offered[: int(counts.get(parameter, 0))]]

    # A model that has searched its own gates took none of those that were found.
    tuples = taken("n_pairs", findings.tuples(2)) + taken("n_triples", findings.tuples(3))
    tuples = tuples or list(summary.diagnostics.diagram.tuples)
    by_kind = {f"{kind}s": [one for one in tuples if len(one) == n] for n, kind in _TUPLE_KINDS.items()}
    by_kind["crosses"] = taken("n_crosses", findings.crosses.offered)
    return {kind: found for kind, found in by_kind.items() if found}


def _crosses_in_winner(summary: Summary, findings: Findings) -> dict[tuple[str, ...], Saving | None]:
    """A trial takes the first few of those that are offered."""
    n_crosses = max((int(trial.params.get("n_crosses", 0)) for trial in _winning_trials(summary)), default=0)
    savings = {cross.fields: cross.saving for cross in findings.crosses.crosses}
    return {_named(fields, findings): savings.get(fields) for fields in findings.crosses.offered[:n_crosses]}


def _measured(name: str, value: float, error: float | None) -> Bar:
    return Bar((name,), value, error, is_sure=error is None or value > ERRORS_95 * error)


def _winning_trials(summary: Summary) -> list[TrialSummary]:
    return [summary.trials[member.trial] for member in summary.winner if member.trial is not None]


def _named(fields: FieldTuple, findings: Findings) -> tuple[str, ...]:
    return tuple(findings.field_names[field] for field in fields)


def _longest_first(bars: Iterable[Bar]) -> list[Bar]:
    return sorted(bars, key=lambda bar: -bar.value)
