"""Turns the chosen trials into the models that ship, which have learned from the validation rows too."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from autoctr.data.arrays import Rows
from autoctr.data.encoding.folds import N_BAG_FOLDS
from autoctr.data.prepared.extending import can_extend, extended
from autoctr.data.prepared.folder import Prepared
from autoctr.serving.model import Model, Part
from autoctr.tasks.task import Calibration
from autoctr.training.recipe import Runtime
from autoctr.training.run import RunOptions
from autoctr.tuning.finishing.bagging import bag_of, bag_tasks
from autoctr.tuning.finishing.choosing import Candidate, Chooser, Mix
from autoctr.tuning.finishing.relearning import Relearner
from autoctr.tuning.record.summary import Footprint, Relearning
from autoctr.tuning.sizing import is_large
from autoctr.tuning.workers import Workers

_WORKER_START_SECONDS = 8
_SLOWDOWN = 1.5
_ENCODED_CELLS_PER_SECOND = 2e6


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
    to_bag: Sequence[Candidate]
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
        n_held_out_cells = (prepared.facts.n_valid + prepared.facts.n_test) * len(prepared.rows.fields)
        seconds_left = self.run_options.deadline - time.time() - n_held_out_cells / _ENCODED_CELLS_PER_SECOND
        if not can_extend(prepared) or seconds_left < 0:
            return None
        if is_large(prepared.dataset):
            return "warm"

        def fits(runs: Sequence[Candidate]) -> bool:
            seconds = [run.seconds for run in (*runs, *mixes["single"])]
            longest = max(sum(seconds) / self.workers.n_trainers, *seconds)
            return _WORKER_START_SECONDS + _SLOWDOWN * longest < seconds_left

        if self.to_bag and fits(N_BAG_FOLDS * list(self.to_bag)):
            return "bag"
        return "afresh" if fits(list(mixes["winner"])) else "warm"

    def _relearner(self, mixes: dict[str, Mix], how: Relearning, scratch: Path) -> Relearner:
        prepared = self.prepared
        added = range(prepared.facts.n_train, prepared.facts.n_train + prepared.facts.n_valid)
        seconds = sum(member.seconds for member in mixes["winner"])
        if how == "warm":
            new = extended(prepared, added, scratch / "data", prepared.encoder)
            is_brief = not is_large(prepared.dataset)
        else:
            new = extended(prepared, range(added.stop), scratch / "data")
            is_brief = how == "afresh" and seconds < _WORKER_START_SECONDS
        if is_brief:  # The driver is done before a worker would have started.
            on_cpu = replace(self.run_options, runtime=Runtime(device="cpu"))
            return Relearner(prepared.encoder, new, len(added), Workers(), on_cpu)
        return Relearner(prepared.encoder, new, len(added), self.workers, self.run_options)

    def _relearned(
        self, chosen: dict[str, Shipped], how: Relearning, relearner: Relearner
    ) -> Shipment | None:
        to_bag = self.to_bag if how == "bag" else []
        unbagged = {name: own for name, own in chosen.items() if name != "winner" or not to_bag}
        # To start afresh, the light net would need its teacher.
        tasks = {
            member: (relearner.warm if how == "warm" or name == "light" else relearner.afresh)(member.part)
            for name, own in unbagged.items()
            for member in own.mix
        }
        outcomes = relearner.run([*tasks.values(), *bag_tasks(to_bag, relearner)])
        parts = {
            member: relearner.part_from(member.part, own)
            for member, own in zip(tasks, outcomes, strict=False)
        }

        def shipped(mix: Mix, parts: list[Part], calibration: Calibration) -> Shipped:
            model = Model(relearner.new.encoder, parts, calibration, self.chooser.expected)
            footprint = self.chooser.footprint(len(parts) // len(mix) * list(mix))
            return Shipped(mix, model, footprint.replace(size_mb=round(model.n_bytes / 1e6, 3)))

        models = {
            name: shipped(
                own.mix, [parts[member].weighted(w) for member, w in own.mix.items()], own.model.calibration
            )
            for name, own in unbagged.items()
        }
        if to_bag:
            bag = bag_of(to_bag, outcomes[len(tasks) :], relearner, self.run_options.metric)
            if bag is None:
                return None
            models = {"winner": shipped(bag.mix, bag.parts, bag.calibration)} | models
        return Shipment(models, relearner.new.test, how)
