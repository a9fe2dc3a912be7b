"""Decides which trial runs next, and whether a running one goes on."""

import math
import time
from collections import Counter
from collections.abc import Callable

from autoctr.errors import AutoCTRError, DamagedFileError, StorageError
from autoctr.training.metrics import Progress
from autoctr.tuning.record.record import Record
from autoctr.tuning.record.summary import TREES, TrialSummary
from autoctr.tuning.record.trials import TrialFiles, TrialLog, Trials
from autoctr.tuning.sizing import MAX_MEMBERS
from autoctr.tuning.trials.finalists import RunningEnsemble
from autoctr.tuning.trials.proposer import TrialProposer, n_unpromoted
from autoctr.tuning.trials.pruning import is_comparable, is_hopeless
from autoctr.tuning.trials.schedule import Schedule, Step
from autoctr.tuning.trials.setup import SearchSetup
from autoctr.tuning.trials.trial import Completed, Event, Failed, TrialPlan
from autoctr.tuning.trials.upkeep import delete_needless_files

_N_ALIKE_FAILURES = 3
_MIN_WAVES = 4


class Study:
    """Whatever runs the trials calls `next_plan` and `on_trial_event`, and holds no state worth keeping."""

    def __init__(
        self,
        record: Record,
        setup: SearchSetup,
        deadline: float = math.inf,
        on_change: Callable[[Trials], None] = lambda trials: None,
        kept_seconds: Callable[[Trials], float] = lambda trials: 0,
    ) -> None:
        """`kept_seconds` is the time before the deadline that it would take to finish with these trials."""
        self.setup = setup
        self.files = record.trials
        self._budget = setup.manifest.budget
        self._fills_time = setup.manifest.is_budget_open and math.isfinite(deadline)
        self._latest_end = deadline
        self._kept_seconds = kept_seconds
        self._proposer = TrialProposer(setup)
        self._schedule = Schedule(
            len(setup.data.train),
            None if self._fills_time else self._budget,
            setup.metric,
            self._proposer.cost,
        )
        self._log = TrialLog(record, setup.metric, self._proposer.distributions(), on_change)
        self._ensemble = RunningEnsemble(
            setup.data.valid,
            setup.metric,
            MAX_MEMBERS,
            lambda number: TrialFiles(self.files, number).valid_logits(),
        )
        self._to_reissue = [trial.number for trial in self.trials if trial.state == "running"]
        self._failures: Counter[str] = Counter()
        self._network_faults: Counter[str] = Counter()
        self._tidy_up()

    @property
    def trials(self) -> Trials:
        return self._log.trials

    @property
    def has_work(self) -> bool:
        has_budget = self._fills_time or len(self.trials) < self._budget
        return bool(self._to_reissue) or (has_budget and time.time() < self._deadline)

    @property
    def most_at_once(self) -> int:
        """Trials that start together learn nothing from each other, so drawn ones come in several waves."""
        space = self.setup.space
        if space.strategy.sampler == "random" or len(space.start) >= self._budget:
            return self._budget
        return max(2, len(space.start), math.ceil(self._budget / _MIN_WAVES))

    def next_plan(self) -> TrialPlan | None:
        """None once budget or time is spent, or while a promotion waits. Those left running come first."""
        if self._to_reissue:
            return self.setup.plan_of(self.trials[self._to_reissue.pop(0)]).replace(deadline=self._deadline)
        step = self._schedule.next_step(self.trials, self._deadline) if self.has_work else None
        return step and self.setup.plan_of(self._started(step)).replace(deadline=step.deadline)

    def on_trial_event(self, number: int, event: Event) -> bool:
        """Record what a trial says. Returns whether it should go on."""
        if self.trials[number].state != "running":
            return False
        match event:
            case Progress():
                self._on_progress(number, event)
            case Completed():
                self._on_completed(number, event)
            case Failed() if event.stops_search:
                raise StorageError(event.reason)
            case Failed():
                self._log.fail(number, event.reason, event.traceback)
                self._failures[event.reason] += 1
                if event.is_unforeseen and self.trials[number].architecture != TREES:
                    self._network_faults[event.reason] += 1
        if self.trials[number].state == "running":
            return True
        self._tidy_up()
        self._stop_if_all_fail_alike()
        return False

    def _started(self, step: Step) -> TrialSummary:
        trial, parameters = self._proposer.ask(self._log.study, self.trials, step.n_rows, step.parent)
        self._log.start(
            trial,
            params=parameters,
            promoted_from=step.parent.number if step.parent else None,
            sample_rows=step.n_rows if step.n_rows < len(self.setup.data.train) else None,
        )
        return self.trials[trial.number]

    def _tidy_up(self) -> None:
        """What follows from the trials that have ended."""
        self._deadline = self._latest_end - self._kept_seconds(self.trials)
        waiting = self._schedule.waiting(self.trials)
        delete_needless_files(self.files, self.trials, self.setup.metric, waiting)

    def _on_progress(self, number: int, progress: Progress) -> None:
        trial = self.trials[number]
        if progress.validation <= len(trial.curve):
            return  # A trial that goes on from a checkpoint reports its earlier validations again.
        space = self.setup.space
        # A first trial may be there for what it adds to the others, however it scores alone.
        is_first = n_unpromoted(self.trials[:number]) < len(space.start)
        may_prune = space.strategy.prune and is_comparable(trial) and not is_first
        peers = [other for other in self.trials if other.sample_rows == trial.sample_rows]
        is_pruned = may_prune and is_hopeless((*trial.curve, progress), peers, self.setup.metric)
        self._log.report(number, progress, is_pruned)

    def _on_completed(self, number: int, event: Completed) -> None:
        n_fields = self.setup.data.n_plain_fields + int(self.trials[number].params.get("n_crosses", 0))
        footprint = self.setup.footprints.with_encoder([event.footprint], n_fields)
        metrics = {"n_pairs": event.n_pairs, "n_triples": event.n_triples} | dict(footprint)
        try:
            # Lists of items cannot be averaged as logits are.
            blend = None if self.setup.data.valid.items else self._ensemble.after(number, self.trials)
        except DamagedFileError:  # Finishing names the file, if it still matters then.
            blend = None
        remarks = [f"short of GPU memory, it went on {event.fallback}"] if event.fallback else []
        remarks += ["cut short by the time limit"] if event.was_cut_short else []
        self._log.complete(number, metrics, "; ".join(remarks) or None, blend)

    def _stop_if_all_fail_alike(self) -> None:
        """Trees that have worked say nothing about the card or the libraries that networks need."""
        worked = {trial.architecture for trial in self.trials if trial.state in ("complete", "pruned")}
        failures = self._network_faults if worked else self._failures
        if not failures or worked - {TREES}:
            return
        reason, n_alike = failures.most_common(1)[0]
        is_over = not self.has_work and all(trial.state != "running" for trial in self.trials)
        if (not is_over and n_alike >= _N_ALIKE_FAILURES) or (is_over and not worked):
            n_failed, kind = failures.total(), "networks" if worked else "trials"
            count = "the only trial" if n_failed == 1 else f"the first {n_failed} {kind} all"
            error = AutoCTRError(f"{count} failed: {reason}")
            error.add_note(f"For the details, run: autoctr show {self.setup.manifest.name} --all")
            raise error
