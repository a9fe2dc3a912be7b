"""Finishes a search for retrieval: fuses its best lists, trains on the validation events too, and scores."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

from autoctr.dataset.prepared import N_EXAMPLES, Prepared
from autoctr.models.retrieval.finders import FUSED_PLACES, Finder, fused
from autoctr.models.retrieval.neighbours import Neighbours
from autoctr.rows import Rows, sample_of
from autoctr.runtime.folder import save_models
from autoctr.runtime.model import Part
from autoctr.runtime.recommender import Recommender
from autoctr.tasks.retrieval import TOP
from autoctr.tasks.task import Array
from autoctr.training.metrics import Metric, final_scores, scores
from autoctr.training.run import RunOptions
from autoctr.tuning.baseline import BASELINE_FILES, CO_OCCURRENCE, POPULARITY
from autoctr.tuning.finishing.relearning import Repeat, repeat
from autoctr.tuning.record.comparison import Comparison
from autoctr.tuning.record.findings import Findings
from autoctr.tuning.record.manifest import Manifest
from autoctr.tuning.record.record import MODEL, Record
from autoctr.tuning.record.summary import Baseline, Choice, Member, Result, TrialSummary, ranked
from autoctr.tuning.record.trials import TrialFiles
from autoctr.tuning.sizing import is_large
from autoctr.tuning.space.settings import TrialSettings
from autoctr.tuning.trials.finalists import contenders
from autoctr.tuning.trials.footprints import milliseconds
from autoctr.tuning.workers import Workers

_N_BEST = 3
_ROUNDS = 6
_MAX_NETWORKS = 2
_JUDGED_USERS = 30_000
_SLOWDOWN = 2


@dataclass(frozen=True, eq=False)
class _Candidate:
    name: str
    part: Part
    trial: TrialSummary | None = None


Mix = dict[_Candidate, float]


def finish_retrieval(
    record: Record,
    manifest: Manifest,
    prepared: Prepared,
    trials: tuple[TrialSummary, ...],
    workers: Workers,
    run_options: RunOptions,
) -> None:
    metric = manifest.problem.metric
    baseline = record.read(Baseline)
    assert baseline is not None
    networks = _networks(record, trials, metric, prepared)
    neighbours = _Candidate(CO_OCCURRENCE, Part(1, TrialFiles(record.trials, BASELINE_FILES).predictor(), {}))
    popularity = _Candidate(POPULARITY, Part(1, Neighbours.popularity(prepared.dataset.train), {}))
    valid = _Lists(sample_of(prepared.valid, _JUDGED_USERS), metric)
    mixes = {
        "winner": valid.ensemble([*networks, neighbours, popularity]),
        "single": {min(networks or [neighbours], key=lambda own: valid.loss({own: 1})): 1.0},
        CO_OCCURRENCE: {neighbours: 1.0},
        POPULARITY: {popularity: 1.0},
    }
    members = list(dict.fromkeys(member for mix in mixes.values() for member in mix))
    relearned = _relearned(members, prepared, baseline, workers, run_options)
    parts = relearned or {member: member.part for member in members}
    models = {
        name: Recommender(
            prepared.encoder, [parts[member].weighted(weight) for member, weight in mix.items()]
        )
        for name, mix in mixes.items()
    }
    save_models(record.folder / MODEL, dict(models), prepared.examples)
    record.push(MODEL)

    test = prepared.test
    lists = {
        name: model.logits(test) if len(test) else valid.of(mixes[name]) for name, model in models.items()
    }
    choices = {
        name: Choice(
            latency_ms=round(milliseconds(partial(model.logits, valid.rows[:N_EXAMPLES])), 3),
            size_mb=round(model.n_bytes / 1e6, 3),
            members=[
                Member(trial=own.trial and own.trial.number, model=own.name, weight=weight)
                for own, weight in mixes[name].items()
            ],
            is_calibrated=False,
            valid=final_scores(valid.rows, valid.of(mixes[name])),
            test=final_scores(test, lists[name]) if len(test) else None,
        )
        for name, model in models.items()
    }
    comparison = Comparison.of_lists(
        test if len(test) else valid.rows,
        "test" if len(test) else "validation",
        lists["winner"],
        lists[baseline.model],
        metric,
    )
    note = (
        "After all choices, the models were trained again with"
        if relearned
        else "The models have not learned from"
    )
    result = Result(
        budget=manifest.budget,
        n_trials=len(trials),
        choices=choices,
        baseline_valid=choices[baseline.model].valid,
        baseline_test=choices[baseline.model].test,
        comparison=comparison.replace(notes=(*comparison.notes, f"{note} the validation events.")),
        diagnostics=None,
        relearning="afresh" if relearned else None,
    )
    record.save(result)


def recommender_so_far(
    record: Record, trials: Sequence[TrialSummary], metric: Metric, prepared: Prepared
) -> Recommender | None:
    """The best complete trial's."""
    best = next(iter(ranked(trials, metric)), None)
    if best is None:
        return None
    return Recommender(
        prepared.encoder, [Part(1, TrialFiles(record.trials, best.number).predictor(), best.params)]
    )


def _networks(
    record: Record, trials: Sequence[TrialSummary], metric: Metric, prepared: Prepared
) -> list[_Candidate]:
    """The best trials, and the best of each family."""
    kept = contenders(trials, metric, is_large(prepared.dataset))
    firsts = {trial.architecture: trial for trial in reversed(kept)}.values()
    candidates = []
    for trial in (own for place, own in enumerate(kept) if place < _N_BEST or own in firsts):
        validation = min(trial.curve, key=lambda progress: progress.scores.loss(metric)).validation
        part = Part(1, TrialFiles(record.trials, trial.number).predictor(), trial.params, validation)
        candidates.append(_Candidate(trial.architecture, part, trial))
    return candidates


class _Lists:
    """Each candidate's lists for the validation users."""

    def __init__(self, rows: Rows, metric: Metric) -> None:
        self.rows = rows
        self._metric = metric
        self._of_candidate = cache(self._found)

    def of(self, mix: Mix) -> Array:
        return fused(list(map(self._of_candidate, mix)), list(mix.values()), TOP)[0]

    def loss(self, mix: Mix) -> float:
        return scores(self.rows, self.of(mix)).loss(self._metric)

    def ensemble(self, candidates: Sequence[_Candidate]) -> Mix:
        """Greedy selection with replacement, as for logits."""
        steps: list[Mix] = [{}]
        for _ in range(_ROUNDS):
            options = [steps[-1] | {own: steps[-1].get(own, 0) + 1} for own in candidates]
            allowed = [mix for mix in options if sum(own.trial is not None for own in mix) <= _MAX_NETWORKS]
            steps.append(min(allowed, key=self.loss))
        best = min(steps[1:], key=self.loss)
        return {own: best[own] / sum(best.values()) for own in sorted(best, key=lambda own: -best[own])}

    def _found(self, candidate: _Candidate) -> Array:
        assert isinstance(candidate.part.predictor, Finder)
        return candidate.part.predictor.top(self.rows, FUSED_PLACES)[0]


def _relearned(
    members: Sequence[_Candidate],
    prepared: Prepared,
    baseline: Baseline,
    workers: Workers,
    options: RunOptions,
) -> dict[_Candidate, Part] | None:
    """The members as trained on the validation events too, if there is time for all of them."""
    networks = {own: own.trial for own in members if own.trial}
    seconds = [(trial.finished_at or 0) - trial.started_at for trial in networks.values()]
    if time.time() + _SLOWDOWN * max(seconds, default=0) > options.deadline:
        return None
    facts = prepared.facts
    longer = replace(prepared, facts=facts.replace(n_train=facts.n_train + facts.n_valid, n_valid=0))
    data = longer.dataset
    train = data.train
    tasks = [
        Repeat(
            TrialSettings.from_parameters(own.part.parameters).learner(data, Findings()),
            replace(options, seed=options.seed + trial.number, last_validation=own.part.validation),
        )
        for own, trial in networks.items()
    ]
    outcomes = workers.map(repeat, workers.share_rows(longer), tasks, trains=True)
    parts = {
        own: outcome.as_part(own.part) for own, outcome in zip(networks, outcomes, strict=True) if outcome
    }
    baselines = {
        CO_OCCURRENCE: Neighbours.fit(train, **baseline.settings),
        POPULARITY: Neighbours.popularity(train),
    }
    parts |= {own: Part(1, baselines[own.name], {}) for own in members if own.trial is None}
    return parts if len(parts) == len(members) else None
