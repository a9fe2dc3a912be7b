"""Finishes a search for retrieval: fuses its best lists, trains on the validation events too, and scores."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import cast

from autoctr.dataset.prepared import N_EXAMPLES, Prepared
from autoctr.models.finders import Finder, Neighbours
from autoctr.models.listers import FUSED_PLACES, fused
from autoctr.models.predictor import Predictor
from autoctr.models.retrievers import TOP
from autoctr.rows import Rows, sample_of
from autoctr.runtime.plan import Part, first_weight
from autoctr.runtime.retrieval import RetrievalPlan
from autoctr.tasks.task import Array
from autoctr.training.metrics import Metric, scores
from autoctr.training.run import RunOptions
from autoctr.tuning.baseline import BASELINE_FILES, CO_OCCURRENCE, POPULARITY
from autoctr.tuning.finishing.duration import RETRIEVAL_SLOWDOWN, wall_seconds
from autoctr.tuning.finishing.ensemble import Candidate, Mix, Picks, greedy_picks, mix_of
from autoctr.tuning.finishing.retrain import Retrainer
from autoctr.tuning.finishing.scoreboard import Scoreboard
from autoctr.tuning.model_writer import save_models
from autoctr.tuning.observer import Observer
from autoctr.tuning.record.comparison import Comparison
from autoctr.tuning.record.manifest import Manifest
from autoctr.tuning.record.record import MODEL, Record
from autoctr.tuning.record.summary import (
    Baseline,
    Footprint,
    Relearning,
    Summary,
    TrialSummary,
)
from autoctr.tuning.record.trials import TrialFiles
from autoctr.tuning.trials.finalists import contenders, not_cleared
from autoctr.tuning.trials.footprints import milliseconds
from autoctr.tuning.workers import Workers

_N_BEST = 3
_ROUNDS = 6
_MAX_NETWORKS = 2
_JUDGED_USERS = 30_000


def finish_retrieval(
    record: Record,
    manifest: Manifest,
    prepared: Prepared,
    trials: tuple[TrialSummary, ...],
    workers: Workers,
    run_options: RunOptions,
    observer: Observer,
) -> None:
    metric = manifest.problem.metric
    baseline = record.read(Baseline)
    assert baseline is not None
    valid = sample_of(prepared.valid, _JUDGED_USERS)
    networks = _networks(record, trials, metric, prepared, valid)
    neighbours = _baseline(CO_OCCURRENCE, TrialFiles(record.trials, BASELINE_FILES).predictor(), valid)
    popularity = _baseline(POPULARITY, Neighbours.popularity(prepared.dataset.train), valid)

    def loss_of(mix: Mix) -> float:
        return scores(valid, _fused_lists(mix)).loss(metric)

    singles: list[Mix] = [{candidate: 1.0} for candidate in networks or [neighbours]]
    mixes: dict[str, Mix] = {
        "winner": _ensemble([*networks, neighbours, popularity], loss_of),
        "single": min(singles, key=loss_of),
        CO_OCCURRENCE: {neighbours: 1.0},
        POPULARITY: {popularity: 1.0},
    }
    members = list(dict.fromkeys(member for mix in mixes.values() for member in mix))
    observer.stage("Training the winner on the validation events too")
    retrained = _retrained(members, prepared, baseline, workers, run_options)
    observer.stage("Saving and scoring the models")
    parts = retrained or {member: member.part for member in members}
    models = {
        name: RetrievalPlan(prepared.encoder, [parts[member].weighted(mix[member]) for member in mix])
        for name, mix in mixes.items()
    }
    save_models(record.folder / MODEL, dict(models), prepared.examples)
    record.push(MODEL)

    board = Scoreboard(valid, prepared.test)
    for name, model in models.items():
        latency = milliseconds(partial(model.top_ids, valid[:N_EXAMPLES]))
        footprint = Footprint(latency_ms=round(latency, 3), size_mb=round(model.n_bytes / 1e6, 3))
        board.add(name, mixes[name], footprint, _fused_lists(mixes[name]), model.top_ids)
    lists = board.logits
    comparison = Comparison.of_lists(board.rows, board.part, lists["winner"], lists[baseline.model], metric)
    note = "The models have not learned from the validation events."
    if retrained:
        note = "After all choices, the models were trained again with the validation events."
    comparison = comparison.with_notes(note)
    relearning: Relearning | None = "afresh" if retrained else None
    record.save(board.result(manifest.budget, len(trials), baseline.model, comparison, relearning))


def recommenders_so_far(
    record: Record, summary: Summary, manifest: Manifest, prepared: Prepared
) -> dict[str, RetrievalPlan]:
    """The best complete trial is both the `winner` and the best `single` model."""
    if (best := summary.best) is None:
        return {}
    part = Part(1, TrialFiles(record.trials, best.number).predictor(), best.params)
    return dict.fromkeys(["winner", "single"], RetrievalPlan(prepared.encoder, [part]))


def _networks(
    record: Record, trials: Sequence[TrialSummary], metric: Metric, prepared: Prepared, valid: Rows
) -> list[Candidate]:
    """The best trials, and the best of each family."""
    kept = not_cleared(record.trials, contenders(trials, metric), trials)
    firsts = {trial.architecture: trial for trial in reversed(kept)}.values()
    candidates = []
    for place, trial in enumerate(kept):
        if place < _N_BEST or trial in firsts:
            candidate = Candidate.of_trial(trial, record.trials, metric)
            lists = _lists_to_fuse(candidate.part.predictor, valid)
            candidates.append(replace(candidate, valid_logits=lists, seconds=wall_seconds(trial)))
    return candidates


def _baseline(name: str, finder: Predictor, valid: Rows) -> Candidate:
    return Candidate(None, name, Part(1, finder, {}), _lists_to_fuse(finder, valid))


def _lists_to_fuse(finder: Predictor, rows: Rows) -> Array:
    return cast(Finder, finder).top(rows, FUSED_PLACES)[0]


def _fused_lists(mix: Mix) -> Array:
    return fused([member.valid_logits for member in mix], list(map(first_weight, mix.values())), TOP)[0]


def _ensemble(candidates: Sequence[Candidate], loss_of: Callable[[Mix], float]) -> Mix:
    def counted(picks: Picks) -> Mix:
        return {candidates[place]: n_picks for place, n_picks in Counter(picks).items()}

    def allows(members: set[int]) -> bool:
        return sum(candidates[place].trial is not None for place in members) <= _MAX_NETWORKS

    picks = greedy_picks(len(candidates), lambda picks: loss_of(counted(picks)), allows, _ROUNDS)
    counts = counted(picks)
    return mix_of(list(counts), [n_picks / len(picks) for n_picks in counts.values()])


def _retrained(
    members: Sequence[Candidate],
    prepared: Prepared,
    baseline: Baseline,
    workers: Workers,
    options: RunOptions,
) -> dict[Candidate, Part] | None:
    """The members as trained on the validation events too, if there is time for all of them."""
    if time.time() + RETRIEVAL_SLOWDOWN * max(member.seconds for member in members) > options.deadline:
        return None
    facts = prepared.facts
    longer = replace(prepared, facts=facts.replace(n_train=facts.n_train + facts.n_valid, n_valid=0))
    retrainer = Retrainer(prepared, longer, workers, options)
    seeds = {member: options.seed + member.trial for member in members if member.trial is not None}
    outcomes = retrainer.run(
        [retrainer.afresh(network.part) for network in seeds], seeds=iter(seeds.values())
    )
    parts = {
        network: outcome.as_part(network.part)
        for network, outcome in zip(seeds, outcomes, strict=True)
        if outcome
    }
    train = longer.dataset.train
    baselines = {
        CO_OCCURRENCE: Neighbours.fit(train, **baseline.settings),
        POPULARITY: Neighbours.popularity(train),
    }
    parts |= {member: Part(1, baselines[member.name], {}) for member in members if member.trial is None}
    return parts if len(parts) == len(members) else None
