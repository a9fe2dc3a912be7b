"""All that the trials of one search have in common."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from autoctr.config import Value
from autoctr.dataset.prepared import Prepared
from autoctr.rows import Dataset
from autoctr.training.learners import Learner
from autoctr.training.metrics import Metric
from autoctr.tuning.record.findings import Findings
from autoctr.tuning.record.manifest import Manifest
from autoctr.tuning.record.summary import TrialSummary
from autoctr.tuning.sizing import scale_of, table_bytes
from autoctr.tuning.space.growth import grown
from autoctr.tuning.space.settings import TrialSettings
from autoctr.tuning.space.space import Space
from autoctr.tuning.trials.footprints import Footprints
from autoctr.tuning.trials.trial import TrialPlan


@dataclass(frozen=True)
class SearchSetup:
    manifest: Manifest
    prepared: Prepared
    """The data, with the crosses that trials may use."""
    findings: Findings
    space: Space
    """The space, fitted to the data and the findings."""

    @classmethod
    def of(cls, manifest: Manifest, prepared: Prepared, findings: Findings) -> Self:
        """The setup of a search whose space has not been read from its manifest yet."""
        space = Space.model_validate(manifest.problem.space)
        return cls(manifest, prepared, findings, space.fitted(prepared.dataset, findings))

    def with_crosses(self) -> Self:
        """The setup once the crosses that its trials may use are encoded."""
        crosses = self.findings.crosses.offered[: self.space.max_crosses]
        return replace(self, prepared=self.prepared.with_crosses(crosses))

    @cached_property
    def data(self) -> Dataset:
        return self.prepared.dataset

    @cached_property
    def footprints(self) -> Footprints:
        return Footprints(self.prepared, self.manifest.problem.limits)

    @property
    def metric(self) -> Metric:
        return self.manifest.problem.metric

    @property
    def table_bytes(self) -> int:
        """About the largest embedding table that a trial on all rows may have."""
        counts = self.space.parameters.get("min_count")
        least = min(counts.choices or [counts.low or 1]) if counts else TrialSettings().min_count
        on_all_rows = grown({"min_count": least}, self.space.growth, scale_of(len(self.data.train)))
        return table_bytes(self.data, int(on_all_rows["min_count"]))

    def seed_of(self, number: int) -> int:
        return int(np.random.SeedSequence([self.manifest.problem.seed, number]).generate_state(1)[0])

    def learner_of(self, settings: TrialSettings) -> Learner:
        return settings.learner(self.data, self.findings)

    def plan_of(self, trial: TrialSummary) -> TrialPlan:
        """What a worker needs to run this trial. It is the same whenever it is made."""
        settings = TrialSettings.from_parameters(parameters_of(trial))
        return TrialPlan(
            number=trial.number,
            seed=self.seed_of(trial.number),
            learner=self.learner_of(settings),
            gate_search=settings.gates if settings.searches_gates else None,
            parent=trial.promoted_from,
        )


def parameters_of(trial: TrialSummary) -> dict[str, Value]:
    return ({"max_rows": trial.sample_rows} if trial.sample_rows else {}) | trial.params
