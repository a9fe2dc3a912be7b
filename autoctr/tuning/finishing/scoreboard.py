"""Scores the models that ship, once all choices are made."""

from collections.abc import Callable
from typing import Literal

from autoctr.rows import Rows
from autoctr.runtime.plan import first_weight
from autoctr.tasks.task import Array
from autoctr.training.metrics import final_scores
from autoctr.tuning.finishing.ensemble import Mix
from autoctr.tuning.record.comparison import Comparison
from autoctr.tuning.record.summary import Choice, Footprint, Member, Relearning, Result


class Scoreboard:
    """Its verdict is by the test rows, if there are any."""

    def __init__(self, valid: Rows, test: Rows) -> None:
        self._valid = valid
        self._has_test_rows = len(test) > 0
        self.rows = test if self._has_test_rows else valid
        self.part: Literal["test", "validation"] = "test" if self._has_test_rows else "validation"
        self.logits: dict[str, Array] = {}
        """Each model's, for `rows`."""
        self._choices: dict[str, Choice] = {}

    def add(
        self,
        name: str,
        mix: Mix,
        footprint: Footprint,
        valid_logits: Array,
        logits_of: Callable[[Rows], Array],
        is_calibrated: bool = False,
    ) -> None:
        """`valid_logits` are the candidates', since the model itself may have learned from those rows."""
        self.logits[name] = logits_of(self.rows) if self._has_test_rows else valid_logits
        self._choices[name] = Choice(
            **dict(footprint),
            members=[
                Member(trial=member.trial, model=member.name, weight=first_weight(weight))
                for member, weight in mix.items()
            ],
            is_calibrated=is_calibrated,
            valid=final_scores(self._valid, valid_logits),
            test=final_scores(self.rows, self.logits[name]) if self._has_test_rows else None,
        )

    def result(
        self, budget: int, n_trials: int, baseline: str, comparison: Comparison, relearning: Relearning | None
    ) -> Result:
        """Every model is one of its choices. `baseline` names the one that the winner was compared with."""
        return Result(
            budget=budget,
            n_trials=n_trials,
            choices=self._choices,
            baseline_valid=self._choices[baseline].valid,
            baseline_test=self._choices[baseline].test,
            comparison=comparison,
            diagnostics=None,
            relearning=relearning,
        )
