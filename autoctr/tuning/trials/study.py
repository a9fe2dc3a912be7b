"""Proposes trials, judges their reports, and commits every decision to the journal."""

import math
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import optuna
from optuna.trial import TrialState

from autoctr.data.prepared.folder import Prepared
from autoctr.errors import AutoCTRError, StorageError
from autoctr.training.progress import Progress
from autoctr.tuning.record.findings import Findings
from autoctr.tuning.record.folder import Record
from autoctr.tuning.record.journal import Journal
from autoctr.tuning.record.manifest import Manifest
from autoctr.tuning.record.summary import Footprint, TrialSummary
from autoctr.tuning.record.trial_files import TrialFiles
from autoctr.tuning.sizing import is_large
from autoctr.tuning.space.cost import expense
from autoctr.tuning.space.definition import Space
from autoctr.tuning.space.samplers import SAMPLERS, Sampler
from autoctr.tuning.space.settings import TrialSettings
from autoctr.tuning.trials.drawing import Draw, draw_affordable, draw_within_limits
from autoctr.tuning.trials.finalists import contenders
from autoctr.tuning.trials.footprints import Footprints
from autoctr.tuning.trials.promotion import Promotion
from autoctr.tuning.trials.pruning import is_hopeless
from autoctr.tuning.trials.trial import Completed, Event, Failed, TrialPlan

_N_ALIKE_FAILURES = 3


class Study:
    """Whatever runs the trials calls `next_plan` and `on_trial_event`, and holds no state worth keeping."""

    def __init__(
        self,
        record: Record,
        manifest: Manifest,
        prepared: Prepared,
        findings: Findings,
        deadline: float = math.inf,
        concurrency: int = 1,
        on_change: Callable[[tuple[TrialSummary, ...]], None] = lambda trials: None,
    ) -> None:
        data = prepared.dataset
        self._record, self._data, self._findings = record, data, findings
        self._budget, self._metric = manifest.budget, manifest.problem.metric
        self._seed = manifest.problem.seed
        self._promotion = Promotion(len(data.train), self._budget, self._metric, deadline, concurrency)
        self._deadline, self._on_change = deadline, on_change
        self._space = Space.model_validate(manifest.problem.space).fitted(data, findings)
        self._footprints = Footprints(prepared, manifest.problem.limits)
        self._journal = Journal(record.local)
        self._study = self._journal.study()
        self._trials = [
            TrialSummary.of(trial, self._metric) for trial in self._study.get_trials(deepcopy=False)
        ]
        self._to_reissue = [trial.number for trial in self._trials if trial.state == "running"]
        self._failures: Counter[str] = Counter()
        self._delete_needless_files()

    @property
    def trials(self) -> tuple[TrialSummary, ...]:
        return tuple(self._trials)

    @property
    def has_work(self) -> bool:
        return bool(self._to_reissue) or (len(self._trials) < self._budget and time.time() < self._deadline)

    def next_plan(self) -> TrialPlan | None:
        """Trials that an earlier driver left running come first. None once budget or time is spent."""
        if not self.has_work:
            return None
        number = self._to_reissue.pop(0) if self._to_reissue else self._ask()
        settings = TrialSettings.from_parameters(self._trials[number].params)
        if sample_rows := self._trials[number].sample_rows:
            # Counts are of all rows, and a value needs its minimum count within the sample.
            settings = settings.replace(min_count=settings.min_count * len(self._data.train) // sample_rows)
        return TrialPlan(
            sample_rows=sample_rows,
            number=number,
            seed=self._seed_of(number),
            network=settings.network(self._data, self._findings),
            recipe=settings.recipe,
            gate_search=settings.gates if settings.searches_gates else None,
        )

    def on_trial_event(self, number: int, event: Event) -> bool:
        """Record what a trial says. Returns whether it should go on."""
        summary, trial = self._trials[number], optuna.Trial(self._study, number)
        if summary.state != "running":
            return False
        match event:
            case Progress() if event.validation <= len(summary.curve):
                return True
            case Progress():
                trial.set_user_attr(f"validation {event.validation}", event.model_dump())
                trial.report(event.scores.loss(self._metric), event.validation)
                may_prune = self._space.strategy.prune and summary.promoted_from is None
                if may_prune and is_hopeless((*summary.curve, event), self._trials, self._metric):
                    self._end(trial, TrialState.PRUNED)
            case Completed():
                n_fields = self._data.n_plain_fields + int(summary.params.get("n_crosses", 0))
                footprint = dict(self._footprints.with_encoder([event.network], n_fields))
                trial.set_user_attr(
                    "metrics", {"n_pairs": event.n_pairs, "n_triples": event.n_triples} | footprint
                )
                reason = "cut short by the time limit" if event.was_cut_short else None
                self._end(trial, TrialState.COMPLETE, reason, summary.scores.loss(self._metric))
            case Failed() if event.stops_search:
                raise StorageError(event.reason)
            case Failed():
                self._end(trial, TrialState.FAIL, event.reason)
                self._failures[event.reason] += 1
        self._commit(number)
        if self._trials[number].state == "running":
            return True
        self._delete_needless_files()
        self._stop_if_all_fail_alike()
        return False

    def _ask(self) -> int:
        number = len(self._trials)
        sampler = SAMPLERS[self._space.strategy.sampler](self._seed_of(number))
        self._study.sampler = sampler.for_optuna()
        promoted = self._promotion.take_due(self._trials)
        given = promoted.params if promoted else self._proposal(number, sampler)
        if given:
            self._study.enqueue_trial(self._space.as_drawn(given))
        trial = self._study.ask()
        trial.set_user_attr("promoted_from", promoted.number if promoted else None)
        trial.set_user_attr("sample_rows", None if promoted else self._promotion.sample_rows(self._trials))
        trial.set_user_attr("params", self._space.draw(trial))
        trial.set_user_attr("started_at", time.time())
        self._commit(number)
        return number

    def _proposal(self, number: int, sampler: Sampler) -> Draw:
        space = self._space
        if number < len(space.start):
            given = space.start[number]
        else:
            given = sampler.kept(space.parameters, self._trials, self._metric)
            if space.strategy.max_cost:
                given = draw_affordable(space, self._study, given, self._expense_of)
        if self._footprints.has_limits:
            given = draw_within_limits(space, self._study, given, self._footprint_of, self._footprints)
        return given

    def _expense_of(self, parameters: Draw) -> float:
        settings = TrialSettings.from_parameters(parameters)
        spec = settings.network(self._data, self._findings)
        return expense(spec, settings.epochs, self._data, self._space.strategy.max_cost or math.inf)

    def _footprint_of(self, parameters: Draw) -> Footprint:
        spec = TrialSettings.from_parameters(parameters).network(self._data, self._findings)
        return self._footprints.of_spec(spec)

    def _end(
        self, trial: optuna.Trial, state: TrialState, reason: str | None = None, value: Any = None
    ) -> None:
        trial.set_user_attr("reason", reason)
        trial.set_user_attr("finished_at", time.time())
        self._study.tell(trial, value, state)

    def _commit(self, number: int) -> None:
        self._journal.commit(self._record.write)
        summary = TrialSummary.of(self._study.get_trials(deepcopy=False)[number], self._metric)
        self._trials[number : number + 1] = [summary]
        self._on_change(self.trials)

    def _seed_of(self, number: int) -> int:
        return int(np.random.SeedSequence([self._seed, number]).generate_state(1)[0])

    def _delete_needless_files(self) -> None:
        store = self._record.trials
        kept = {trial.number for trial in contenders(self.trials, self._metric, is_large(self._data))}
        stored = {tuple(name.split("/")[:2]) for name in store.names()}
        for trial in self._trials:
            if trial.state == "running":
                continue
            if trial.number not in kept and any(folder == str(trial.number) for folder, _ in stored):
                store.delete(str(trial.number))
            elif (str(trial.number), "checkpoints") in stored:
                TrialFiles(store, trial.number).checkpoints.delete("")

    def _stop_if_all_fail_alike(self) -> None:
        n_failed = self._failures.total()
        if not n_failed or any(trial.state in ("complete", "pruned") for trial in self._trials):
            return
        reason, n_alike = self._failures.most_common(1)[0]
        is_over = not self.has_work and all(trial.state != "running" for trial in self._trials)
        if n_alike >= _N_ALIKE_FAILURES or is_over:
            count = "the only trial" if n_failed == 1 else f"the first {n_failed} trials all"
            raise AutoCTRError(f"{count} failed: {reason}")
