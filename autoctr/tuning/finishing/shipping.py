"""Turns the chosen trials into the models that ship, which have learned from the validation rows too."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from autoctr.data.arrays import Rows
from autoctr.data.encoding.folds import N_FOLDS
from autoctr.data.prepared.extending import can_extend, extended
from autoctr.data.prepared.folder import Prepared
from autoctr.serving.model import Model, Part, first_weight
from autoctr.training.recipe import Runtime
from autoctr.training.run import RunOptions
from autoctr.tuning.finishing.choosing import Candidate, Chooser, Mix
from autoctr.tuning.finishing.cross_validating import fold_tasks, weighed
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
        runs = (N_FOLDS + 2) * list(self.to_cross_validate)  # The folds, and up to two seeds on all rows.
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
        finalists = self.to_cross_validate if how == "folds" else []
        members = {name: list(own.mix) for name, own in chosen.items()}
        members["winner"] = list(finalists) or members["winner"]
        # To start afresh, the light net would need its teacher.
        tasks = {
            member: (relearner.warm if how == "warm" or name == "light" else relearner.afresh)(member.part)
            for name, own in members.items()
            for member in own
        }
        outcomes = relearner.run([*tasks.values(), *fold_tasks(finalists, relearner)])
        parts = {
            member: own.as_part(member.part) for member, own in zip(tasks, outcomes, strict=False) if own
        }
        if len(parts) < len(tasks):
            return None

        def weighted(mix: Mix) -> list[Part]:
            return [parts[member].weighted(weight) for member, weight in mix.items()]

        models = {}
        if finalists:
            new = relearner.new
            found = weighed(finalists, outcomes[len(tasks) :], new.dataset.train, self.run_options.metric)
            if found is None:
                return None
            mix, calibration = found
            twins = _twins(mix, relearner)
            halved = mix | {member: mix[member] / 2 for member in twins}
            all_parts = weighted(halved) + [twin.weighted(halved[member]) for member, twin in twins.items()]
            model = Model(new.encoder, all_parts, calibration, self.chooser.expected)
            models["winner"] = self._measured(mix, model, list(twins))
        for name, own in chosen.items():
            if name not in models:
                models[name] = self._measured(own.mix, relearner.model(weighted(own.mix), like=own.model))
        return Shipment(models, relearner.new.test, how)

    def _measured(self, mix: Mix, model: Model, twinned: Sequence[Candidate] = ()) -> Shipped:
        """A member takes as long to score as its trial did."""
        footprint = self.chooser.footprint([*mix, *twinned])
        return Shipped(mix, model, footprint.replace(size_mb=round(model.n_bytes / 1e6, 3)))


def _twins(mix: Mix, relearner: Relearner) -> dict[Candidate, Part]:
    """Each heavy member, trained once more from another seed. A run that fails or is late is left out."""
    heavy = [member for member, weight in mix.items() if first_weight(weight) >= _HEAVY_WEIGHT]
    outcomes = relearner.run([relearner.afresh(member.part) for member in heavy])
    return {member: own.as_part(member.part) for member, own in zip(heavy, outcomes, strict=True) if own}
