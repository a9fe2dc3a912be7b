"""Scores two models on the same rows, and says whether the second should replace the first."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from os import PathLike
from typing import get_args

import numpy as np
import pyarrow as pa

from autoctr.api.candidates import CandidateOptions, Candidates, read_columns
from autoctr.api.home import known_names
from autoctr.api.levels import checked_negative_rate, require_unsampled, unsampled
from autoctr.api.load import ModelName, is_model, model_folder, open_plan, plan_of, with_lineage
from autoctr.api.model import RawRows
from autoctr.api.reading import opened_for, parse_options_of
from autoctr.api.scoring import Scored, codes_among, n_impressions, share_known, times_in, united, widened
from autoctr.config import describe_time, is_path
from autoctr.errors import InputError, suggest
from autoctr.features.encoder import Encoder
from autoctr.monitoring.lineage import NEGLIGIBLE_SHARE
from autoctr.rows import Rows
from autoctr.runtime.observed import with_observed
from autoctr.runtime.plan import ScoringPlan
from autoctr.schema import Column, Schema, name_key
from autoctr.tasks.classes import Classes
from autoctr.tasks.task import Array
from autoctr.training.metrics import Metric, require_measurable
from autoctr.tuning.record.comparison import Contender, HeadToHead
from autoctr.values.cells import CellError
from autoctr.values.numbers import to_numbers
from autoctr.values.parsing import column_names
from autoctr.values.table import Table

_SMALLEST_PROBABILITY = 1e-15


def compare(
    old: ModelName,
    new: ModelName,
    data: RawRows,
    *,
    metric: str | None = None,
    request: str | None = None,
    propensity: str | None = None,
    was_shown: str | None = None,
    negative_rate: float | None = None,
    encoding: str | None = None,
    date_order: str | None = None,
    decimal: str | None = None,
) -> HeadToHead:
    """Compare two models on labelled rows. The `verdict` is on `new`: better, tie or worse.

    Each is a model, a name that `load` finds, or a column of `data` that holds production's scores.
    """
    parse_options = parse_options_of(encoding, date_order, decimal)
    sides = (old, new)
    states = {n: _states_of(side) for n, side in enumerate(sides) if not is_path(side) or is_model(side)}
    if not states:
        raise InputError(f"neither {old!r} nor {new!r} is a model; {suggest(str(new), known_names())}")
    lead = max(states)
    metrics = [metric, *(states[n][0].lineage.metric for n in reversed(states))]
    deciding = _checked_metric(next(filter(None, metrics), "logloss"))
    schema = states[lead][0].encoder.schema
    kept = checked_negative_rate(1 if negative_rate is None else negative_rate, schema)
    tables = {
        n: opened_for(side[0].encoder, data, parse_options, labelled=True) for n, side in states.items()
    }
    columns = column_names(tables[lead], schema)
    titles = [
        str(side) if is_path(side) else title
        for side, title in ((old, "the first model"), (new, "the second"))
    ]
    for side, title in zip(sides, titles, strict=True):
        _require_one_meaning(side, title, columns)

    options = CandidateOptions(request, propensity, was_shown)
    # A model that knows the requests reads them for both.
    guide = max(states, key=lambda n: (states[n][0].encoder.schema.single("request") is not None, n))
    candidates = Candidates(tables[guide], states[guide][0], options, kept)
    for n in states:
        candidates.require_blind(states[n][0], titles[n])
    shown = {n: candidates.shown_of(table) for n, table in tables.items()}

    timed = (times_in(shown[n], side[0]) for n, side in states.items() if side[0].encoder.counters)
    models = _on_equal_terms(list(states.values()), titles, next(timed, np.zeros(0)))
    scored = {
        n: candidates.in_requests(Scored.of(model, [shown[n]], replays=True, negative_rate=kept))
        for n, model in zip(states, models, strict=True)
    }
    for n in reversed(scored):
        if scored[n].known.share:
            raise InputError(scored[n].describe_known(titles[n]))
    rows, logits = _on_shared_rows(scored)
    if negative_rate is None:
        require_unsampled(rows, models)
    require_measurable(deciding, rows)
    scores = {n: _scores_in(tables[lead], schema, titles[n]) for n in (0, 1) if n not in scored}
    places = candidates.places_of(scored[lead])
    first, second = (
        Contender(title, logits[n]) if n in logits else _from_scores(title, scores[n][places], rows)
        for n, title in enumerate(titles)
    )
    comparison = HeadToHead.of(unsampled(rows, kept), n_impressions(rows), first, second, deciding)
    if not candidates.has_requests:
        return comparison
    scores |= {n: candidates.logits(side, tables[n], replays=True) for n, side in scored.items()}
    found = candidates.top_choices(scored[lead], scores[lead], [(titles[n], scores[n]) for n in (0, 1)])
    return comparison.replace(
        old_top_choice=found.each[0], new_top_choice=found.each[1], top_choice_gains=found.gains
    )


def _states_of(side: ModelName) -> list[ScoringPlan]:
    """The model as it was trained, if that is stored. A live one also comes with what it has observed."""
    if not isinstance(side, str | PathLike):
        return [with_lineage(plan_of(side).require_scorer().copy(), side)]
    with model_folder(side) as folder:
        model = with_lineage(open_plan(folder, as_trained=True), side).require_scorer()
        if not model.encoder.is_live:
            return [model]
        return [model, model.with_encoder(with_observed(model.encoder, folder))]


def _checked_metric(metric: str) -> Metric:
    known = [name for part in get_args(Metric) for name in get_args(part) or [part]]
    for name in known:
        if name == metric.lower().replace("-", "_"):
            return name
    raise InputError(f"unknown metric {metric!r}; {suggest(metric, known)}")


def _require_one_meaning(side: ModelName, title: str, columns: Sequence[str]) -> None:
    if not isinstance(side, str | PathLike):
        return
    is_column = name_key(title) in map(name_key, columns)
    if is_column and is_model(side):
        raise InputError(f"{title!r} is both a model and a column; rename the column")
    if not (is_column or is_model(side)):
        raise InputError(
            f"{title!r} is neither a model nor a column; {suggest(title, [*known_names(), *columns])}"
        )


def _on_shared_rows(scored: Mapping[int, Scored]) -> tuple[Rows, dict[int, Array]]:
    """The rows' first label, with the classes and the groups that either model knows; and their logits."""
    old, new = (scored[n].rows.by_label[0] for n in (min(scored), max(scored)))
    logits = {n: side.first_logits[side.places] for n, side in scored.items()}
    if isinstance(old.task, Classes) and isinstance(new.task, Classes):
        classes = united(new.task.names, old.task.names)
        tasks = {min(scored): old.task, max(scored): new.task}
        logits = {n: widened(logits[n], task, classes) for n, task in tasks.items()}
        old_codes, new_codes = (
            np.append(codes_among(classes, task.names), len(classes))[rows.labels]
            for rows, task in ((old, old.task), (new, new.task))
        )
        is_same = bool(np.all((old_codes == new_codes) | (np.maximum(old_codes, new_codes) == len(classes))))
        shared = replace(new, labels=np.minimum(old_codes, new_codes), task=Classes(classes))
    else:
        is_same = old.task.kind == new.task.kind and np.array_equal(old.labels, new.labels)
        shared = new
    if not is_same:
        raise InputError("the two models read different labels from these rows, so they cannot be compared")
    if new.groups is None and old.groups is not None:
        shared = replace(shared, groups=old.groups, units=old.units)
    return shared, logits


def _scores_in(table: Table, schema: Schema, name: str) -> Array:
    if schema.label.task == "class":
        raise InputError(
            f"a class has a score for each value, so the column {name!r} cannot stand for a model"
        )
    return read_columns(table, schema, {name: (Column(name=name, role="number"), _to_scores)})[name]


def _to_scores(cells: pa.Array, column: Column) -> Array:
    scores = to_numbers(cells, column)
    if np.isnan(scores).any():
        raise CellError(int(np.argmax(np.isnan(scores))), "every row needs a score")
    return scores


def _from_scores(name: str, scores: Array, rows: Rows) -> Contender:
    if rows.task.kind == "amount":
        return Contender(name, np.log(scores.clip(_SMALLEST_PROBABILITY)))
    if scores.min() < 0 or scores.max() > 1:
        return Contender(name, scores, has_probabilities=False)
    scores = scores.clip(_SMALLEST_PROBABILITY, 1 - _SMALLEST_PROBABILITY)
    return Contender(name, np.log(scores) - np.log1p(-scores))


def _on_equal_terms(
    sides: Sequence[Sequence[ScoringPlan]], titles: Sequence[str], times: Array
) -> list[ScoringPlan]:
    """One model for each side, with the same outcomes, so that weights are compared and not feeds.

    Each side comes as it was trained, and then with what it has observed.
    """
    usable = [[model for model in side if share_known(model, times) <= NEGLIGIBLE_SHARE] for side in sides]
    models = [(fit or side)[-1] for fit, side in zip(usable, sides, strict=True)]
    if len(models) < 2 or not all(model.encoder.counters for model in models):
        return models
    old, new = (model.encoder for model in models)
    is_same_training = np.array_equal(old.fields[0].tallies, new.fields[0].tallies)
    if not (old.is_live or is_same_training or any(model.has_observed for model in models)):
        return models  # Frozen counters are part of what was learned.
    donors = [model.encoder for fit in usable for model in fit[-1:]]
    donors = [donor for donor in donors if _can_feed(donor, old) and _can_feed(donor, new)]
    if donors:
        donor = max(donors, key=lambda encoder: encoder.latest_outcome)
        return [_with_counters_of(donor, model) for model in models]
    if not (old.is_live and new.is_live and all(usable)):
        return models
    assert old.timeline is not None
    for first, second in product(*map(reversed, usable)):
        if abs(first.encoder.latest_outcome - second.encoder.latest_outcome) <= old.timeline.cadence.lull:
            return [first, second]
    behind, ahead = np.argsort([old.latest_outcome, new.latest_outcome])
    since, until = (describe_time(models[side].encoder.latest_outcome) for side in (behind, ahead))
    raise InputError(
        f"{titles[ahead]} knows the outcomes up to {until}, and {titles[behind]} only those up to {since}. "
        f"Give it the rows in between first: autoctr observe {titles[behind]} FILE"
    )


def _can_feed(donor: Encoder, encoder: Encoder) -> bool:
    """Counters are the same in any model that counts their field at the same half-lives, as a refit does."""
    assert donor.timeline is not None
    assert encoder.timeline is not None
    return (
        donor.timeline.half_lives == encoder.timeline.half_lives
        and donor.schema.negative_rate == encoder.schema.negative_rate
        and _followed(encoder).keys() <= _followed(donor).keys()
    )


def _followed(encoder: Encoder) -> dict[str, int]:
    return {encoder.fields[index].field.name: index for index in encoder.counters}


def _with_counters_of(donor: Encoder, model: ScoringPlan) -> ScoringPlan:
    places = _followed(donor)
    counters = {index: donor.counters[places[name]] for name, index in _followed(model.encoder).items()}
    graph = model.encoder.graph
    graph = graph.with_state(donor.graph.state) if graph and donor.graph else graph
    return model.with_encoder(replace(model.encoder.with_counters(counters), graph=graph))
