from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from autoctr.dataset.prepared import extended
from autoctr.models.network import NetworkPredictor
from autoctr.rows import COUNT, UNKNOWN_ID, VALUE
from autoctr.runtime.plan import Part, ScoringPlan
from autoctr.training.loop import Training
from autoctr.training.metrics import N_VALIDATIONS
from autoctr.training.objective import LabelObjective
from autoctr.training.run import RunOptions
from autoctr.tuning.finishing.calibration import added_rows
from autoctr.tuning.finishing.distilled import Distiller, distilled_parameters
from autoctr.tuning.finishing.field_costs import COUNTERS, FieldCosts, Step
from autoctr.tuning.finishing.pruning import pruned
from autoctr.tuning.finishing.transfer import as_served, weights_of
from benchmarks.generated_logs import news_log
from tests.brief_model import brief_model
from tests.grocer import prepared_from
from tests.offers import WHOLE_REQUESTS, offers
from tests.support import click_log, outcome_log, prepare_data, shop_log, spec_and_recipe


def places_in(data):
    return {field.name: index for index, field in enumerate(data.counts)}


def distilled(prepared, ignored=()):
    """The names of the fields that the net reads, the net, and the share of its teacher that it misses."""
    data = prepared.dataset
    spec, recipe = spec_and_recipe(data, "deepfm")
    spec = spec.replace(unread=[places_in(data)[name] for name in ignored])
    training = Training(spec, recipe, data.train, data.valid, RunOptions())
    training.finish()
    teacher = ScoringPlan(prepared.encoder, [Part(1, training.predictor, {})])
    untrained = NetworkPredictor(LabelObjective(data.train, recipe).build(spec).eval())
    parameters = distilled_parameters(data, {}, [])
    net = Distiller(prepared, teacher, RunOptions()).distilled(parameters, untrained).predictor
    read = {name for name, index in places_in(data).items() if index not in net.network.spec.unread}
    target = teacher.logits(data.valid)
    for rows, *logits in zip(
        data.valid.by_label, *map(data.valid.outputs.split, (net.logits(data.valid), target)), strict=True
    ):
        if rows.task.width == 1:
            found, expected = (np.average(rows.task.predictions(one), weights=rows.weights) for one in logits)
            assert found == pytest.approx(expected, rel=0.01)
    return read, net, np.var(net.logits(data.valid) - target, axis=0).sum() / np.var(target, axis=0).sum()


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    return prepared_from(offers(), tmp_path_factory.mktemp("offers"), **WHOLE_REQUESTS)


@pytest.mark.parametrize(
    ("of_best", "of_members", "expected"), [(0, [0], 0), (0, [0, 2], 2), (3, [0], 3), (0, [13], 4)]
)
def test_the_distilled_net_gets_crosses_that_the_best_model_did_without(data, of_best, of_members, expected):
    members = [{"n_crosses": n_crosses} for n_crosses in of_members]
    assert distilled_parameters(data, {"n_crosses": of_best}, members)["n_crosses"] == expected


def test_the_net_follows_the_winner_and_does_without_the_fields_that_the_winner_ignores(prepared):
    read, net, gap = distilled(prepared, ignored=["user", "price"])
    assert {"site", "tags"} <= read <= {"site", "tags", "ad"}
    assert gap < 0.06
    assert net.network.spec.fields[places_in(prepared.dataset)["price"]].ids == 1


def test_fields_that_matter_only_together_are_kept(prepared):
    read, _, gap = distilled(prepared)
    assert {"user", "ad"} <= read
    assert gap < 0.1


def test_the_net_follows_every_label(tmp_path):
    frame = outcome_log().drop(columns="bought").assign(idle=np.arange(4000) % 5)
    prepared = prepare_data(frame, tmp_path, label="click", other_labels=["spend", "shelf"])
    read, _, gap = distilled(prepared, ignored=["idle"])
    assert "site" in read
    assert "idle" not in read
    assert gap < 0.15


def test_a_history_keeps_the_field_whose_values_it_holds(tmp_path):
    read, net, _ = distilled(prepare_data(shop_log(2000), tmp_path), ignored=["item"])
    assert {"item", "history"} <= read
    assert all(net.network.spec.fields[owner].ids > 50 for owner in net.network.spec.histories.values())


def test_a_live_net_keeps_the_built_features_that_matter_and_does_without_counters(live):
    read, net, gap = distilled(live)
    assert any("price" in name and "request" in name for name in read)
    assert any("showings" in name for name in read)
    assert not any(name.startswith("shown_at.") for name in read)
    assert net.past is None
    assert gap < 0.1


def test_a_step_costs_once_and_is_saved_only_with_all_fields_that_need_it(live):
    costs, places = FieldCosts(live.encoder), places_in(live.dataset)
    time, hour, item = (places[name] for name in ("shown_at", "shown_at.hour", "item_id"))

    def added(field, others):
        return costs.of([field, *others]) - costs.of(others)

    assert 0 < added(hour, [time]) < added(hour, [item])
    assert added(hour, [COUNTERS]) < added(hour, []) < added(COUNTERS, [])
    assert all(added(built, []) > added(item, []) for built in live.dataset.built)


def test_a_side_table_s_fields_cost_nothing_after_its_first(tmp_path):
    sites = pd.DataFrame(
        {"site": [f"s{n}" for n in range(30)], "size": np.arange(30) / 7, "kind": ["a", "b"] * 15}
    )
    sites.to_csv(tmp_path / "sites.csv", index=False)
    prepared = prepared_from(click_log(500), tmp_path, join=[tmp_path / "sites.csv"])
    costs, places = FieldCosts(prepared.encoder), places_in(prepared.dataset)
    assert costs.of([]) < costs.of([places["kind"]]) == costs.of([places["kind"], places["size"]])


def made_up_costs(steps):
    def steps_of(fields):
        return set().union(*(steps[field] for field in fields))

    return SimpleNamespace(
        steps=steps, steps_of=steps_of, of=lambda fields: sum(s.cost for s in steps_of(fields))
    )


@pytest.mark.parametrize("seed", range(5))
def test_each_step_s_gap_is_that_of_a_fit_without_its_fields(seed):
    random = np.random.default_rng(seed)
    terms = dict(enumerate(random.normal(size=(40, 500, 2)) + random.normal(size=(500, 1))))
    target = np.hstack(list(terms.values())) @ random.normal(size=80) + random.normal(size=500)
    steps = {field: {Step(f"{field}", 1), Step(f"kind {field % 7}", 5)} for field in terms}
    path = list(pruned(terms, target, made_up_costs(steps), kept={3, 4}))
    fits = [
        np.linalg.lstsq(np.hstack([terms[field] for field in step.fields]), target)[1][0] for step in path
    ]
    np.testing.assert_allclose(
        [step.added_gap for step in path], np.subtract(fits, fits[0]), rtol=0.02, atol=1
    )
    assert (np.diff([step.cost for step in path]) < 0).all()
    assert path[-1].fields == {3, 4}


def test_fields_that_share_a_dear_step_give_way_to_a_cheap_one_that_says_the_same():
    first, second, other = np.random.default_rng(0).normal(size=(3, 500, 1))
    terms = {0: first, 1: second, 2: first + second, 3: other}
    steps = {field: {Step(f"{field}", 1)} | ({Step("dear", 50)} if field < 2 else set()) for field in terms}
    path = list(pruned(terms, (first + second + other).ravel(), made_up_costs(steps), kept=()))
    assert path[1].fields == {2, 3}
    assert path[1].added_gap < 0.001 * path[2].added_gap
    assert len(path[-1].fields) == 1


def test_transfer_rows_have_the_time_the_unseen_values_and_the_counts_of_served_ones(tmp_path):
    numbers = np.arange(4000)
    frame = click_log().assign(time=pd.date_range("2026-01-01", periods=4000, freq="h"))
    frame["campaign"] = np.where(numbers % 2, numbers // 100, -1).astype(str)
    frame["flag"] = np.where(numbers % 3, 1.5, np.nan)
    prepared = prepared_from(frame, tmp_path, category=["campaign"], number=["flag"])
    data, places = prepared.dataset, places_in(prepared.dataset)
    fields = as_served(data.train, prepared.encoder, data).fields
    time, campaign, site = (places[name] for name in ("time", "campaign", "site"))
    assert set(fields[time].ids) == set(data.valid.fields[time].ids)
    assert 0.35 < np.mean(fields[campaign].ids == UNKNOWN_ID) < 0.5
    served = prepared.encoder.fields[site].signals_by_id[fields[site].ids, COUNT]
    assert 0.75 < np.mean(fields[site].signals[:, COUNT] == served) < 0.95
    for index in (places["price"], places["flag"]):
        np.testing.assert_equal(fields[index].ids, data.train.fields[index].ids)
        np.testing.assert_equal(fields[index].signals[:, VALUE], data.train.fields[index].signals[:, VALUE])


def test_a_net_that_goes_on_to_more_rows_expects_the_clicks_that_its_teacher_does(tmp_path):
    old = prepared_from(news_log(n_requests=2000, n_days=12, seed=0).frame, tmp_path)
    new = extended(old, old.facts.n_train + old.facts.n_valid, tmp_path / "more")
    time = places_in(old.dataset)["time"]
    served = as_served(new.dataset.train, new.encoder, old.dataset)
    assert set(served.fields[time].ids) == set(new.test.fields[time].ids)

    _, net, _ = distilled(old)
    data = replace(new.dataset, valid=served[:200])
    teacher = brief_model(SimpleNamespace(dataset=data, encoder=new.encoder)).plan
    part = Part(1, net, distilled_parameters(old.dataset, {}, []))
    light = ScoringPlan(new.encoder, [Distiller(new, teacher, RunOptions(), old).relearned(part)])
    found, expected = (model.predictions(new.test).mean() for model in (light, teacher))
    assert found == pytest.approx(expected, rel=0.03)
    found, expected = (model.predictions(added_rows(old, new)[1]).mean() for model in (light, teacher))
    assert found == pytest.approx(expected, rel=1e-3)


def test_a_row_weighs_more_where_the_teacher_is_less_sure(data):
    weights = weights_of(data.train[:4], np.array([0, 2, -2, -20.0]))
    assert weights[0] > weights[1] == pytest.approx(weights[2])
    assert weights[2] > weights[3] > 0.1
    assert weights.mean() == pytest.approx(1)


def test_a_net_follows_the_teacher_s_logits_by_their_rows_weights(data):
    is_heavy = np.arange(len(data.train)) % 2 == 0
    logits, weights = (np.where(is_heavy, *pair).astype(np.float32) for pair in ((1, -1), (1.8, 0.2)))
    rows = replace(data.train, teacher_logits=logits, weights=weights)
    training = Training(
        *spec_and_recipe(data, "lr"), rows, data.valid, RunOptions(last_validation=N_VALIDATIONS)
    )
    training.finish()
    assert training.predictor.logits(data.valid).mean() == pytest.approx(0.8, abs=0.15)
