"""The training loop, for one process or many, on CPU or GPU."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from itertools import islice
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from autoctr.errors import TrainingError
from autoctr.models.batch import Feed
from autoctr.models.embedding import without_rows
from autoctr.models.network import Network, TableNetwork
from autoctr.models.predictor import Predictor
from autoctr.models.spec import NetworkSpec
from autoctr.rows import Rows
from autoctr.tasks.task import Array
from autoctr.training.batches import BatchSource, ShuffledRows
from autoctr.training.card import current_card, give_memory_back, is_out_of_memory
from autoctr.training.checkpoints import Checkpoints
from autoctr.training.metrics import N_VALIDATIONS, Progress, scores
from autoctr.training.modes.captured import CapturedStepper, captures
from autoctr.training.modes.servers import ServerStepper
from autoctr.training.modes.sharded import Shard, ShardedStepper
from autoctr.training.objective import LabelObjective, Objective
from autoctr.training.optimisers import Average, Grda
from autoctr.training.recipe import Pace, Recipe, Runtime, Schedule
from autoctr.training.run import Run, RunOptions
from autoctr.training.stepper import StepContext, Stepper

_CALIBRATION_ROWS = 2048
_STEPS_PER_SEED = 16
_ON_DEVICE = ("network", "_source", "_valid", "_stepper", "_average", "_best")

Report = TypeVar("Report")


class Training(Run):
    """One run, which goes on from its checkpoint if there is one.

    With `gate_threshold` it is an AutoFIS search: GRDA trains the gates, and the last state is kept.
    Otherwise the network ends with the weights of its best validation. `start` has weights to go on from.
    If its card runs out of memory, it sets itself up again under the next of its runtime's `fallbacks`.
    """

    def __init__(
        self,
        spec: NetworkSpec,
        recipe: Recipe,
        train: Rows,
        valid: Rows,
        run_options: RunOptions,
        gate_threshold: float | None = None,
        start: TableNetwork | None = None,
        batch_source: type[BatchSource] = ShuffledRows,
        objective: Objective[Any] | None = None,
    ) -> None:
        super().__init__(run_options)
        self._recipe = recipe
        self._team = run_options.team
        self._objective: Objective[Any] = objective or LabelObjective(train, recipe)
        self._spec = spec
        self._train_rows = train
        self._valid_rows = valid
        self._gate_threshold = gate_threshold
        self._start = start
        self._batch_source = batch_source
        # One worker of a team cannot change its ways alone.
        self._fallbacks = run_options.runtime.fallbacks if self._team.size == 1 else []
        self._set_up_to_fit()

    def _set_up_to_fit(self) -> None:
        while True:
            if self.fallback:
                give_memory_back()
            try:
                return self._set_up()
            except RuntimeError as error:
                self._fall_back(error)

    def _set_up(self) -> None:
        spec, recipe, valid, run_options = self._spec, self._recipe, self._valid_rows, self._run_options
        self.network: Any = _initial_network(self._objective, spec, run_options, self._start)
        self._device = _move_to_device(self.network, run_options.runtime)
        self._source = self._batch_source(self._train_rows, spec, recipe, run_options.seed, self._device)
        self._valid = Feed(valid[self._team.share(len(valid))], spec, self._device).held()
        self._schedule = Schedule(recipe, self._source.steps_per_epoch)
        gates = self.network.gates
        runtime = run_options.runtime
        grda = None
        if gates is not None and self._gate_threshold is not None:
            grda = Grda(gates.data, self._gate_threshold, self._schedule.n_steps)
            # GRDA's gates need workers that step together, on the whole net.
            runtime = runtime.replace(strategy="sync" if runtime.uses_servers else runtime.strategy, stages=1)
        self._searches_gates = grda is not None
        context = StepContext(self._objective, recipe, runtime, self._team, grda)
        self._stepper = stepper_for(self.network, self._source, context, run_options)
        self._average = Average(self.network, recipe.averaging, self._schedule.n_steps)

        self.step = 0
        self.history = []
        self.gate_history: list[Tensor] = []
        self._best: dict[str, Tensor] = {}
        self._best_logits: Array | None = None
        self._rows_seen = 0
        self._seconds = 0.0
        self._recent_losses: list[Tensor] = []
        self._saved_at = time.monotonic()
        self._saving_seconds = 0.0
        self._checkpoints = self._open_checkpoints()
        state = self._checkpoints and self._checkpoints.load(len(self.network.embedding.table))
        # A run whose network has changed, as when its parent's weights are lost, starts again.
        if state and _shapes(state["network"]) == _shapes(self.network.state_dict()):
            self._restore(state)
        self._stepper.begin()

    @property
    def was_cut_short(self) -> bool:
        share = (self._run_options.last_validation or N_VALIDATIONS) / N_VALIDATIONS
        return self.step < share * self._schedule.n_steps

    def run(self) -> Iterator[Progress]:
        """Yields each validation, the restored ones too: their first report may have been lost."""
        torch.set_flush_denormal(True)  # Decayed rows near zero would otherwise slow every step.
        try:
            yield from self._within_memory(self._take_steps)
        finally:
            torch.set_flush_denormal(False)
        if self._best:
            self.network.load_state_dict(self._best)
        self.network.eval()

    @property
    def predictor(self) -> Predictor:
        return self._objective.predictor(self._stepper.whole_network().cpu())

    def valid_logits(self) -> Array:
        return self._score() if self._best_logits is None else self._best_logits

    def losses_at(self, rates: Array) -> Iterator[float]:
        """In place of the run: take one step at each learning rate, and yield its loss."""
        return self._within_memory(lambda: self._losses_at(rates))

    def _within_memory(self, attempt: Callable[[], Iterator[Report]]) -> Iterator[Report]:
        """Each attempt reports from the start of the run, and what has been given is passed over."""
        n_given = 0
        while True:
            try:
                for report in islice(attempt(), n_given, None):
                    n_given += 1
                    yield report
                return
            except RuntimeError as error:
                self._fall_back(error)
            self._set_up_to_fit()  # Not sooner, since the error's frames hold tensors.

    def _fall_back(self, error: RuntimeError) -> None:
        # An error while a graph is captured raises another as the capture ends.
        if not (self._fallbacks and is_out_of_memory(f"{error} {error.__context__}")):
            raise error
        self.fallback, runtime = self._fallbacks.pop(0)
        self._run_options = replace(self._run_options, runtime=runtime)
        for name in _ON_DEVICE:
            vars(self).pop(name, None)

    def _losses_at(self, rates: Array) -> Iterator[float]:
        for batch, rate in zip(self._source.batches(0, len(rates)), rates.tolist(), strict=True):
            self._begin_step()
            self.step += 1
            yield self._stepper.step(batch, rate, self.step).item()

    def _score(self) -> Array:
        return self._team.gather(self._stepper.score(self._valid)).cpu().numpy()

    def _take_steps(self) -> Iterator[Progress]:
        yield from list(self.history)
        options = self._run_options
        pace = Pace(self._schedule.n_steps, self.step, options.deadline, options.min_steps)
        if len(self.history) == N_VALIDATIONS:
            return
        started = time.perf_counter()
        for batch in self._source.batches(self.step, self._schedule.n_steps):
            self._begin_step()
            rate = self._recipe.learning_rate * self._schedule.rate_factor(pace.position(self.step))
            self.step += 1
            self._recent_losses.append(self._stepper.step(batch, rate, self.step))
            if self._average.is_due(self.step, pace.position(self.step)):
                self._stepper.settle(self.step)
                self._average.add()
            self._rows_seen += len(batch)
            self._seconds += time.perf_counter() - started
            wants_checkpoint = self._consult_clock(pace)
            share_done = pace.position(self.step) / self._schedule.n_steps
            if share_done >= (len(self.history) + 1) / N_VALIDATIONS:
                self._stepper.settle(self.step)
                with self._average.in_place():
                    self._validate()
                is_worth_saving = self._unsaved_seconds >= options.work_per_checkpoint * self._saving_seconds
                if self._team.broadcast_from_first(is_worth_saving):
                    self._save()
                yield self.history[-1]
            elif wants_checkpoint:
                self._save()
            if share_done >= 1 or len(self.history) == self._run_options.last_validation:
                return
            started = time.perf_counter()

    def _begin_step(self) -> None:
        """Dropout is seeded wherever a checkpoint may be, so a resumed run draws as an unbroken one."""
        if self.network.training and self.step % _STEPS_PER_SEED:
            return
        self.network.train()
        seed = hash((self._run_options.seed, self.step, self._team.rank)) % 2**32
        torch.default_generator.manual_seed(seed)
        if self._device.type == "cuda":
            torch.cuda.manual_seed(seed)

    @property
    def _unsaved_seconds(self) -> float:
        return time.monotonic() - self._saved_at

    def _consult_clock(self, pace: Pace) -> bool:
        """Tells the pace the time, and returns whether a checkpoint is due."""
        if self.step % self._stepper.steps_between_talks:
            return False
        is_due = self._unsaved_seconds >= self._run_options.checkpoint_seconds
        is_due &= self.step % _STEPS_PER_SEED == 0
        share_of_time, is_due = self._team.broadcast_from_first((pace.share_of_time(), is_due))
        pace.keep_up_with(share_of_time)
        return is_due

    def _validate(self) -> None:
        started = time.perf_counter()
        if self.network.norms and self._run_options.last_validation in (None, len(self.history) + 1):
            self.network.calibrate(self._source.sample(_CALIBRATION_ROWS))
        self.network.eval()
        logits = self._score()
        train_logloss = self._team.sum(torch.stack(self._recent_losses).mean()).item()
        self._recent_losses.clear()
        if not (math.isfinite(train_logloss) and np.isfinite(logits).all()):
            raise TrainingError("training diverged: the loss is NaN or infinite; lower the learning rate")
        found = scores(self._valid_rows, logits)
        earlier = self.history[-1].validation_seconds if self.history else 0
        self.history.append(
            Progress(
                validation=len(self.history) + 1,
                rows_seen=self._rows_seen,
                seconds=self._seconds,
                train_logloss=train_logloss,
                scores=found,
                precision="bf16" if self._stepper.is_bf16 else "fp32",
                validation_seconds=earlier + time.perf_counter() - started,
            )
        )
        if self._searches_gates and self.network.gates is not None:
            self.gate_history.append(self.network.gates.detach().cpu().clone())
        elif self._run_options.last_validation or self.best is self.history[-1]:
            self._best = {name: tensor.clone() for name, tensor in self.network.state_dict().items()}
            self._best_logits = logits

    def _open_checkpoints(self) -> Checkpoints | None:
        files = self._run_options.checkpoints
        table = self.network.embedding.table
        by_row = ["table.moments", *(["table.decay_paid"] if self._recipe.row_decay else [])]
        by_row += [f"mean.{n}" for n, weight in enumerate(self.network.parameters()) if weight is table]
        return Checkpoints(files, self._team, _shard_of(self._run_options), by_row) if files else None

    def _save(self) -> None:
        self._saved_at = time.monotonic()
        if self._checkpoints is None:
            return
        self._stepper.pause(self.step)
        state = {
            "network": self.network.state_dict(),
            "optimiser": self._stepper.state | self._average.state,
            "best": self._best,
            "history": [progress.model_dump() for progress in self.history],
            "gate_history": self.gate_history,
            "recent_losses": self._team.sum(torch.tensor(self._recent_losses)) / self._team.size,
            "counters": (self.step, self._rows_seen, self._seconds),
        }
        self._checkpoints.save(state)
        self._saving_seconds = self._unsaved_seconds

    def _restore(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["network"])
        self.network.eval()  # As after a validation, so that the next step is seeded.
        for name, tensor in (self._stepper.state | self._average.state).items():
            tensor.copy_(state["optimiser"][name])
        self._best = state["best"]
        self.gate_history = state["gate_history"]
        self.history = [Progress.model_validate(progress) for progress in state["history"]]
        self._recent_losses = list(state["recent_losses"].to(self._device))
        self.step, self._rows_seen, self._seconds = state["counters"]


def _shapes(weights: dict[str, Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in weights.items()}


def _shard_of(options: RunOptions) -> Shard:
    """The rows that this worker holds. In a pipeline, the first has all."""
    if not options.runtime.divides_table:
        return Shard()
    return Shard(options.team.rank, 1 if options.runtime.stages > 1 else options.team.size)


def _initial_network(
    objective: Objective[Any], spec: NetworkSpec, options: RunOptions, start: TableNetwork | None
) -> Any:
    torch.manual_seed(options.seed)
    is_divided = options.runtime.divides_table
    with without_rows() if is_divided else nullcontext():
        network = objective.build(spec)
    if isinstance(network, Network) and network.cooccurrence:
        # Where singular values nearly tie, another processor's rounding would give other vectors.
        network.cooccurrence.vectors = options.team.broadcast_from_first(network.cooccurrence.vectors)
    if is_divided:
        _shard_of(options).fill(network.embedding, options.seed)
    if start:
        weights = start.state_dict()
        if is_divided:
            _shard_of(options).copy(network.embedding.table.data, weights["embedding.table"], Shard())
            weights["embedding.table"] = network.embedding.table.data
        network.load_state_dict(weights)
    return network


def _move_to_device(network: TableNetwork, runtime: Runtime) -> torch.device:
    if runtime.device == "cpu" or (runtime.device == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    device = current_card()
    table = network.embedding.table
    if runtime.tables == "cpu":
        # Set aside for the move, since it may not fit on the card even for a moment.
        del network.embedding.table
    network.to(device)
    network.embedding.table = table
    return device


def stepper_for(
    network: TableNetwork, source: BatchSource, context: StepContext, options: RunOptions
) -> Stepper:
    runtime = context.runtime
    shard = _shard_of(options)
    if runtime.stages > 1:
        from autoctr.training.modes.pipeline import PipelineStepper  # Torch's part takes a second to import.

        assert isinstance(network, Network)
        return PipelineStepper(network, shard, source.sample(2), source.most_rows, context)
    if runtime.uses_servers:
        assert options.servers is not None
        return ServerStepper(network, shard, options.servers, context)
    if options.runtime.divides_table:
        return ShardedStepper(network, shard, context)
    if captures(network.spec, context, network.embedding.table.device):
        return CapturedStepper(network, context)
    return Stepper(network, context)
