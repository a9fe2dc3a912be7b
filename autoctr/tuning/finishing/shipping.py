"""Turns the chosen trials into the models that ship, which have learned from the validation rows too."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from autoctr.data.arrays import Rows
from autoctr.data.encoding.folds import N_BAG_FOLDS, bag_folds
from autoctr.data.prepared.extending import can_extend, extended
from autoctr.data.prepared.folder import Prepared
from autoctr.serving.model import Model
from autoctr.tasks.task import Calibration
from autoctr.training.recipe import Runtime
from autoctr.training.run import RunOptions
from autoctr.tuning.finishing.calibrating import calibration_for
from autoctr.tuning.finishing.choosing import Candidate, Chooser, Mix, mix_of
from autoctr.tuning.finishing.ensemble import ensemble_weights
from autoctr.tuning.finishing.relearning import Relearner, Repeat, Repeated
from autoctr.tuning.record.summary import Footprint, Relearning
from autoctr.tuning.sizing import is_large
from autoctr.tuning.workers import Workers

_MAX_BAGGED_ROWS = 200_000
_MAX_BAGGED = 5
_TRIALS_PER_BAGGED = 10
"""A bagged finalist costs as much as four trials, so a small budget buys few."""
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
    candidates: Sequence[Candidate]
    """The best come first."""
    budget: int
    workers: Workers
    run_options: RunOptions

    def ship(self, mixes: dict[str, Mix], scratch: Path) -> Shipment:
        """`scratch` takes the rows as they are encoded anew, and must outlast the shipment."""
        chosen = {
            name: Shipped(mix, self.chooser.model(mix), self.chooser.footprint(list(mix)))
            for name, mix in mixes.items()
        }
        if how := self._how(mixes):
            shipment = self._relearned(chosen, how, scratch)
            limited = (shipment.models[name].footprint for name in ("winner", "single"))
            if all(map(self.chooser.footprints.allows, limited)):
                return shipment
        return Shipment(chosen, self.prepared.test, None)

    def _how(self, mixes: dict[str, Mix]) -> Relearning | None:
        """The best way that suits the data, and for which there is time."""
        prepared = self.prepared
        seconds_left = self.run_options.deadline - time.time()
        seconds_left -= len(prepared.test) * len(prepared.rows.fields) / _ENCODED_CELLS_PER_SECOND
        if not can_extend(prepared) or seconds_left < 0:
            return None
        if is_large(prepared.dataset):
            return "warm"

        def fits(members: Sequence[Candidate], n_runs: int) -> bool:
            seconds = _SLOWDOWN * n_runs * sum(member.seconds for member in members) / self.workers.n_trainers
            return _WORKER_START_SECONDS + seconds < seconds_left

        if (bagged := self._to_bag()) and fits(bagged, N_BAG_FOLDS):
            return "bag"
        return "afresh" if fits([*mixes["winner"], *mixes["single"]], 1) else "warm"

    def _to_bag(self) -> list[Candidate]:
        """Folds must not mix earlier rows with later ones, and a history holds other rows' labels."""
        prepared = self.prepared
        size = min(_MAX_BAGGED, self.budget // _TRIALS_PER_BAGGED)
        if (
            size < 2
            or prepared.facts.n_train + prepared.facts.n_valid > _MAX_BAGGED_ROWS
            or prepared.is_split_by_time
            or prepared.dataset.has_history
            or self.chooser.footprints.has_limits
        ):
            return []
        return list(dict.fromkeys([*self.chooser.ensemble(self.candidates, size), *self.candidates]))[:size]

    def _relearned(self, chosen: dict[str, Shipped], how: Relearning, scratch: Path) -> Shipment:
        relearner = self._relearner(chosen, how, scratch)
        bagged = self._to_bag() if how == "bag" else []
        tasks: dict[tuple[Candidate, int | None], Repeat | None] = {
            (member, fold): relearner.afresh(member.part, fold)
            for member in bagged
            for fold in range(N_BAG_FOLDS)
        }
        for name, own in chosen.items():
            for member in own.mix if name != "winner" or not bagged else ():
                # The light net would need its teacher to start afresh.
                is_warm = how == "warm" or name == "light"
                tasks[member, None] = (relearner.warm if is_warm else relearner.afresh)(member.part)
        longest_first = sorted(tasks, key=lambda key: -key[0].seconds)
        outcomes = dict(zip(longest_first, relearner.run([tasks[key] for key in longest_first]), strict=True))
        if bagged and (bag := self._bag(bagged, outcomes, relearner.new)):
            mix, calibration = bag
        else:
            mix, calibration = chosen["winner"].mix, chosen["winner"].model.calibration
            how = "warm" if bagged else how

        parts = {key: relearner.part_from(key[0].part, outcome) for key, outcome in outcomes.items()}

        def shipped(mix: Mix, calibration: Calibration, folds: Sequence[int | None]) -> Shipped:
            own = [
                (parts.get((member, fold)) or relearner.part_from(member.part, None)).weighted(
                    weight / len(folds)
                )
                for member, weight in mix.items()
                for fold in folds
            ]
            model = Model(relearner.new.encoder, own, calibration, self.chooser.expected)
            footprint = self.chooser.footprint(len(folds) * list(mix))
            return Shipped(mix, model, footprint.replace(size_mb=round(model.n_bytes / 1e6, 3)))

        models = {"winner": shipped(mix, calibration, range(N_BAG_FOLDS) if how == "bag" else [None])}
        for name, own in chosen.items():
            if name != "winner":
                models[name] = shipped(own.mix, own.model.calibration, [None])
        return Shipment(models, relearner.new.test, how)

    def _relearner(self, chosen: dict[str, Shipped], how: Relearning, scratch: Path) -> Relearner:
        prepared = self.prepared
        n_train, n_valid = prepared.facts.n_train, prepared.facts.n_valid
        if how == "warm":
            new = extended(prepared, range(n_train, n_train + n_valid), scratch / "data", prepared.encoder)
        else:
            new = extended(prepared, range(n_train + n_valid), scratch / "data")
        seconds = sum(member.seconds for member in chosen["winner"].mix)
        if (
            how == "bag"
            or is_large(prepared.dataset)
            or (how == "afresh" and seconds > _WORKER_START_SECONDS)
        ):
            return Relearner(prepared.encoder, new, n_valid, self.workers, self.run_options)
        here = replace(self.run_options, runtime=Runtime(device="cpu"))
        return Relearner(prepared.encoder, new, n_valid, Workers(), here)

    def _bag(
        self,
        members: list[Candidate],
        outcomes: dict[tuple[Candidate, int | None], Repeated | None],
        data: Prepared,
    ) -> tuple[Mix, Calibration] | None:
        """Weigh and calibrate by each row's logits from the models that did not see it."""
        rows = data.dataset.train
        folds = bag_folds(rows)
        out_of_fold = {}
        for member in members:
            own = [outcome for fold in range(N_BAG_FOLDS) if (outcome := outcomes[member, fold])]
            if len(own) == N_BAG_FOLDS:
                out_of_fold[member] = np.empty(len(rows))
                for fold, outcome in enumerate(own):
                    out_of_fold[member][folds == fold] = outcome.held_out_logits
        if not out_of_fold:
            return None
        logits = list(out_of_fold.values())
        weights = ensemble_weights(logits, rows, self.run_options.metric)
        return mix_of(list(out_of_fold), weights), calibration_for(rows, weights @ np.array(logits))
