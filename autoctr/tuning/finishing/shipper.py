"""Decides how the chosen models learn from the validation rows, and has them do so."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from autoctr.dataset.costs import extension_cost
from autoctr.dataset.prepared import Prepared, can_extend, extended
from autoctr.rows import Rows
from autoctr.runtime.plan import Part, ScoringPlan, first_weight
from autoctr.tasks.task import Calibration
from autoctr.training.recipe import Runtime
from autoctr.training.run import RunOptions
from autoctr.tuning.finishing.cross_validation import CrossValidation
from autoctr.tuning.finishing.distilled import Distiller
from autoctr.tuning.finishing.duration import seconds_for
from autoctr.tuning.finishing.ensemble import Candidate, Chooser, Mix
from autoctr.tuning.finishing.retrain import Retrainer, n_afresh_members
from autoctr.tuning.graph_files import GraphFiles
from autoctr.tuning.observer import Observer
from autoctr.tuning.record.summary import TREES, Footprint, Relearning
from autoctr.tuning.sizing import scale_of
from autoctr.tuning.workers import Workers

BASELINE = "baseline"
DISTILLED = "light"
"""The name by which users choose the distilled net."""
_LIGHT_TIME_SHARE = 0.98
"""Of the single model's time. Timings differ by chance too."""
_SECONDS_WORTH_A_WORKER = 8
_HEAVY_WEIGHT = 0.2
"""A member's noise counts by the square of its weight, so only the heavy ones are worth a second seed."""


@dataclass(frozen=True)
class Shipped:
    mix: Mix
    """The candidates that the model was made from. Their logits give its validation scores."""
    model: ScoringPlan
    calibration: Calibration
    """For those logits. A model that is trained again has a shift of its own."""

    @classmethod
    def of(cls, chooser: Chooser, mix: Mix) -> Self:
        model = chooser.model(mix)
        return cls(mix, model, model.calibration)


@dataclass(frozen=True)
class Shipment:
    models: dict[str, Shipped]
    footprints: dict[str, Footprint]
    test: Rows
    """The test rows, as these models' encoder reads them."""
    relearning: Relearning | None


@dataclass(frozen=True)
class Shipper:
    """Turns the chosen candidates into models that have learned from the validation rows too."""

    prepared: Prepared
    chooser: Chooser
    cross_validation: CrossValidation
    candidates: Sequence[Candidate]
    n_trials: int
    workers: Workers
    run_options: RunOptions
    observer: Observer
    scratch: Path
    """It takes the graphs, and the rows as they are encoded anew, and must outlast the shipment."""

    @cached_property
    def graphs(self) -> GraphFiles:
        return GraphFiles(self.scratch)

    def _finalists(self, winner: Mix) -> Sequence[Candidate]:
        if self.chooser.footprints.has_limits:
            return []
        return self.cross_validation.finalists(self.prepared, winner, self.candidates, self.n_trials)

    def ship(self, chosen: dict[str, Shipped]) -> Shipment:
        mixes = {name: shipped.mix for name, shipped in chosen.items()}
        how = self._how(mixes)
        if how and (shipment := self._retrained(chosen, how, self._retrainer(mixes, how))):
            limited = (shipment.footprints[name] for name in ("winner", "single"))
            if all(map(self.chooser.footprints.allows, limited)):
                return shipment
        return self._shipment(chosen, self.prepared.test, None)

    def _shipment(self, models: dict[str, Shipped], test: Rows, how: Relearning | None) -> Shipment:
        """The single model takes the place of a distilled net that is no faster."""
        names = [name for name in models if name != BASELINE]
        timed = self.chooser.footprints.of_models([models[name].model for name in names], self.graphs)
        footprints = dict(zip(names, timed, strict=True)) | {BASELINE: Footprint(latency_ms=0, size_mb=0)}
        if footprints[DISTILLED].latency_ms >= _LIGHT_TIME_SHARE * footprints["single"].latency_ms:
            models = models | {DISTILLED: models["single"]}
            footprints[DISTILLED] = footprints["single"]
        return Shipment(models, footprints, test, how)

    def _how(self, mixes: dict[str, Mix]) -> Relearning | None:
        """The best way that suits the data, and for which there is time."""
        prepared = self.prepared
        seconds_left = self.run_options.deadline - time.time() - extension_cost(prepared, 0).seconds
        if not can_extend(prepared) or seconds_left < 0:
            return None

        def fits(runs: Sequence[Candidate]) -> bool:
            return self._seconds_for([*runs, *mixes["single"]]) < seconds_left

        warm = self._warm_members(mixes, "afresh")
        whole_runs = [member for member in mixes["winner"] if member not in warm or member.name == TREES]
        if warm.issuperset(mixes["winner"]) or not fits(whole_runs):
            return "warm"
        n_runs = self.cross_validation.n_runs(prepared.facts.n_train + prepared.facts.n_valid)
        runs = n_runs * list(self._finalists(mixes["winner"]))
        return "folds" if runs and fits(runs) else "afresh"

    def _warm_members(self, mixes: dict[str, Mix], how: Relearning) -> set[Candidate]:
        """Those that go on from their weights. The winner's lightest are the first to."""
        winner = list(mixes["winner"])
        n_afresh = 0 if how == "warm" else n_afresh_members(self.prepared, len(winner))
        return set(winner[n_afresh:]) if n_afresh else {member for mix in mixes.values() for member in mix}

    def _seconds_for(self, runs: Sequence[Candidate]) -> float:
        return seconds_for([run.seconds for run in runs], self.workers.n_trainers)

    def _twins(self, mixes: dict[str, Mix], warm: set[Candidate]) -> list[Candidate]:
        """The members that are trained twice, if there is time for it."""
        winner = mixes["winner"]
        afresh = [member for member in winner if member not in warm]
        heavy = [member for member in afresh if first_weight(winner[member]) >= _HEAVY_WEIGHT]
        ends_at = time.time() + self._seconds_for([*winner, *heavy, *mixes["single"]])
        is_bought = (
            self.cross_validation.buys_reruns(self.n_trials) and not self.chooser.footprints.has_limits
        )
        return heavy if is_bought and ends_at < self.run_options.deadline else []

    def _retrainer(self, mixes: dict[str, Mix], how: Relearning) -> Retrainer:
        old = self.prepared
        new = extended(old, old.facts.n_train + old.facts.n_valid, self.scratch / "data")
        seconds = sum(member.seconds for member in mixes["winner"])
        is_long = scale_of(old.facts.n_train) > 1 or (how == "afresh" and seconds > _SECONDS_WORTH_A_WORKER)
        if how == "folds" or is_long:
            return Retrainer(old, new, self.workers, self.run_options, self.observer.progress)
        # The driver is done before a worker would have started.
        on_cpu = replace(self.run_options, runtime=Runtime(device="cpu"))
        return Retrainer(old, new, Workers(), on_cpu)

    def _retrained(
        self, chosen: dict[str, Shipped], how: Relearning, retrainer: Retrainer
    ) -> Shipment | None:
        mixes = {name: shipped.mix for name, shipped in chosen.items()}
        calibration = None
        if how == "folds":
            self.observer.stage("Weighing the finalists on folds")
            finalists = self._finalists(mixes["winner"])
            found = self.cross_validation.ensemble(finalists, retrainer, self.run_options.metric)
            if found is None:
                return None
            mixes["winner"], calibration = found
        self.observer.stage("Training the winner on the validation rows too")
        [light] = mixes.pop(DISTILLED)
        warm = self._warm_members(mixes, how)
        if not (trained := _trained(mixes, self._twins(mixes, warm), warm, retrainer)):
            return None
        models = {}
        for name, mix in mixes.items():
            runs = {member: trained[member] if name == "winner" else trained[member][:1] for member in mix}
            parts = []
            for member, seeds in runs.items():
                parts += [part.weighted(mix[member] / len(seeds)) for part in seeds]
            if name == "winner" and calibration is not None:
                model = ScoringPlan(retrainer.new.encoder, parts, calibration, self.chooser.expected)
                models[name] = Shipped(mix, model, calibration)
            else:
                models[name] = replace(chosen[name], model=retrainer.model(parts, like=chosen[name].model))
        new = retrainer.new
        part = Distiller(new, models["winner"].model, self.run_options, self.prepared).relearned(light.part)
        # It has the winner's level, and a calibration of its own would only move it away.
        distilled = ScoringPlan(new.encoder, [part], None, self.chooser.expected)
        models[DISTILLED] = Shipped({light: 1.0}, distilled, Calibration())
        return self._shipment(models, new.test, how)


def _trained(
    mixes: dict[str, Mix], twice: Sequence[Candidate], warm: set[Candidate], retrainer: Retrainer
) -> dict[Candidate, list[Part]] | None:
    """Each member's new runs, or None if any member has none."""
    tasks = {
        member: retrainer.warm(member.part) if member in warm else retrainer.afresh(member.part)
        for mix in mixes.values()
        for member in mix
    }
    members = [*tasks, *twice]
    trained: dict[Candidate, list[Part]] = {member: [] for member in tasks}
    outcomes = retrainer.run([tasks[member] for member in members], [member.seconds for member in members])
    for member, outcome in zip(members, outcomes, strict=True):
        if outcome:
            trained[member].append(outcome.as_part(member.part))
    return trained if all(trained.values()) else None
