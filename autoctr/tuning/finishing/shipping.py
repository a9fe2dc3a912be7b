"""Turns the chosen trials into the models that ship, which have learned from the validation rows too."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from autoctr.dataset.prepared import Prepared, can_extend, extended
from autoctr.rows import Rows
from autoctr.runtime.model import Model, Part, first_weight
from autoctr.training.recipe import Runtime
from autoctr.training.run import RunOptions
from autoctr.tuning.finishing.choosing import Candidate, Chooser, Mix
from autoctr.tuning.finishing.cross_validating import cross_validated, n_folds_to_train
from autoctr.tuning.finishing.relearning import Relearner
from autoctr.tuning.record.summary import Footprint, Relearning
from autoctr.tuning.sizing import is_large
from autoctr.tuning.workers import Workers

_WORKER_START_SECONDS = 8
_SLOWDOWN = 1.5
_ENCODED_CELLS_PER_SECOND = 4e6
_HEAVY_WEIGHT = 0.2
"""A member's noise counts by the square of its weight, so only the heavy ones are worth a second seed."""


@dataclass(frozen=True)
class Shipped:
    mix: Mix
    """The candidates that the model was made from. Their logits give its validation scores."""
    model: Model
    footprint: Footprint


@dataclass(frozen=True)
class Shipment:
    models: dict[str, Shipped]
    test: Rows
    """The test rows, as these models' encoder reads them."""
    relearning: Relearning | None


@dataclass(frozen=True)
class Shipper:
    prepared: Prepared
    chooser: Chooser
    to_cross_validate: Sequence[Candidate]
    workers: Workers
    run_options: RunOptions

    def ship(self, mixes: dict[str, Mix], scratch: Path) -> Shipment:
        """`scratch` takes the rows as they are encoded anew, and must outlast the shipment."""
        chosen = {
            name: Shipped(mix, self.chooser.model(mix), self.chooser.footprint(list(mix)))
            for name, mix in mixes.items()
        }
        how = self._how(mixes)
        if how and (shipment := self._relearned(chosen, how, self._relearner(mixes, how, scratch))):
            limited = (shipment.models[name].footprint for name in ("winner", "single"))
            if all(map(self.chooser.footprints.allows, limited)):
                return shipment
        return Shipment(chosen, self.prepared.test, None)

    def _how(self, mixes: dict[str, Mix]) -> Relearning | None:
        """The best way that suits the data, and for which there is time."""
        prepared = self.prepared
        n_cells = len(prepared.rows) * len(prepared.rows.fields)
        seconds_left = self.run_options.deadline - time.time() - n_cells / _ENCODED_CELLS_PER_SECOND
        if not can_extend(prepared) or seconds_left < 0:
            return None

        def fits(runs: Sequence[Candidate]) -> bool:
            seconds = [run.seconds for run in (*runs, *mixes["single"])]
            longest = max(sum(seconds) / self.workers.n_trainers, *seconds)
            return _WORKER_START_SECONDS + _SLOWDOWN * longest < seconds_left

        if is_large(prepared.dataset) or not fits(list(mixes["winner"])):
            return "warm"
        n_folds = n_folds_to_train(prepared.facts.n_train + prepared.facts.n_valid)
        runs = (n_folds + 2) * list(self.to_cross_validate)  # Up to two seeds follow, on all rows.
        return "folds" if runs and fits(runs) else "afresh"

    def _relearner(self, mixes: dict[str, Mix], how: Relearning, scratch: Path) -> Relearner:
        old = self.prepared
        new = extended(old, old.facts.n_train + old.facts.n_valid, scratch / "data")
        seconds = sum(member.seconds for member in mixes["winner"])
        if how == "folds" or is_large(old.dataset) or (how == "afresh" and seconds > _WORKER_START_SECONDS):
            return Relearner(old, new, self.workers, self.run_options)
        # The driver is done before a worker would have started.
        on_cpu = replace(self.run_options, runtime=Runtime(device="cpu"))
        return Relearner(old, new, Workers(), on_cpu)

    def _relearned(
        self, chosen: dict[str, Shipped], how: Relearning, relearner: Relearner
    ) -> Shipment | None:
        mixes = {name: own.mix for name, own in chosen.items()}
        calibration = None
        heavy = []
        if how == "folds":
            if not (found := cross_validated(self.to_cross_validate, relearner, self.run_options.metric)):
                return None
            mixes["winner"], calibration = found
            heavy = [own for own, weight in mixes["winner"].items() if first_weight(weight) >= _HEAVY_WEIGHT]
        if not (trained := _trained(mixes, heavy, how, relearner)):
            return None
        models = {}
        for name, mix in mixes.items():
            runs = {member: trained[member] if name == "winner" else trained[member][:1] for member in mix}
            parts = [part.weighted(mix[member] / len(own)) for member, own in runs.items() for part in own]
            if name == "winner" and calibration is not None:
                model = Model(relearner.new.encoder, parts, calibration, self.chooser.expected)
            else:
                model = relearner.model(parts, like=chosen[name].model)
            # A member takes as long to score as its trial did.
            footprint = self.chooser.footprint([member for member, own in runs.items() for _ in own])
            models[name] = Shipped(mix, model, footprint.replace(size_mb=round(model.n_bytes / 1e6, 3)))
        return Shipment(models, relearner.new.test, how)


def _trained(
    mixes: dict[str, Mix], twice: Sequence[Candidate], how: Relearning, relearner: Relearner
) -> dict[Candidate, list[Part]] | None:
    """Each member's new runs, or None if any member has none."""
    # To start afresh, the light net would need its teacher.
    tasks = {
        member: (relearner.warm if how == "warm" or name == "light" else relearner.afresh)(member.part)
        for name, mix in mixes.items()
        for member in mix
    }
    members = [*tasks, *twice]
    trained: dict[Candidate, list[Part]] = {member: [] for member in tasks}
    for member, outcome in zip(members, relearner.run([tasks[own] for own in members]), strict=True):
        if outcome:
            trained[member].append(outcome.as_part(member.part))
    return trained if all(trained.values()) else None
