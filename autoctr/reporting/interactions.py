"""What the report says about pairs, triples and crosses."""

from dataclasses import dataclass

import numpy as np

from autoctr.tasks.task import Array
from autoctr.tuning.record.findings import Findings
from autoctr.tuning.record.summary import Summary


@dataclass(frozen=True)
class PairSavings:
    """The log loss that pairs of fields surely save. A larger interaction says nothing about its pairs."""

    names: list[str]
    savings: Array
    """A symmetric matrix over `names`, with 0 where no saving is sure."""
    n_left_out: int
    """How many more fields are in some pair that helps."""

    @classmethod
    def of(cls, findings: Findings, max_fields: int) -> "PairSavings":
        """Keep the fields of the strongest pairs."""
        pairs = [found for found in findings.interactions if len(found.fields) == 2]
        fields = list(dict.fromkeys(name for pair in pairs for name in pair.fields))
        savings = np.zeros((len(fields), len(fields)))
        for pair in pairs:
            first, second = map(fields.index, pair.fields)
            savings[first, second] = pair.loss_saved
        savings = savings + savings.T
        return cls(fields[:max_fields], savings[:max_fields, :max_fields], len(fields[max_fields:]))


@dataclass(frozen=True)
class ListedInteraction:
    fields: tuple[str, ...]
    loss_saved: float | None
    """None where it was never measured."""
    is_sure: bool
    is_shipped_cross: bool


def listed_interactions(findings: Findings, summary: Summary) -> list[ListedInteraction]:
    """Return those that surely help, strongest first, and then the winner's other crosses."""
    shipped = _crosses_in_winner(findings, summary)
    listed = [
        ListedInteraction(
            found.fields, found.loss_saved, is_sure=True, is_shipped_cross=found.fields in shipped
        )
        for found in findings.interactions
    ]
    sure = {found.fields for found in findings.interactions}
    for fields, loss_saved in shipped.items():
        if fields not in sure:
            listed.append(ListedInteraction(fields, loss_saved, is_sure=False, is_shipped_cross=True))
    return listed


def _crosses_in_winner(findings: Findings, summary: Summary) -> dict[tuple[str, ...], float | None]:
    """Return the fields and the saving of each cross that some member reads. A trial takes the first few."""
    members = [summary.trials[member.trial] for member in summary.winner if member.trial is not None]
    n_crosses = max((int(trial.params.get("n_crosses", 0)) for trial in members), default=0)
    savings = {cross.fields: cross.saving.loss_saved for cross in findings.crosses.crosses}
    return {
        tuple(findings.field_names[field] for field in cross): savings.get(cross)
        for cross in findings.crosses.offered[:n_crosses]
    }
