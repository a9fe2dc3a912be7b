"""Finishing and the best model so far, with the trials run in this process."""

import time
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import yaml

import autoctr
from autoctr import compiling
from autoctr.api.home import home, search_folder
from autoctr.api.model import Model
from autoctr.api.report import report as write_report
from autoctr.dataset.fitting import Predecessor
from autoctr.dataset.prepared import extended
from autoctr.dataset.preparing import prepare
from autoctr.io.sources.source import find_source
from autoctr.models.network import Network, NetworkPredictor
from autoctr.models.trees import Forest, TreeInputs, TreesPredictor
from autoctr.packed import Packed
from autoctr.rows import COUNT, UNKNOWN_ID
from autoctr.runtime.folder import choices_in
from autoctr.runtime.onnx_graph import run_onnx
from autoctr.runtime.plan import Part, ScoringPlan
from autoctr.tasks.task import Calibration
from autoctr.training.boosting import TreeLearner, TreeRecipe
from autoctr.training.learners import NetworkLearner
from autoctr.training.run import RunOptions
from autoctr.tuning import sizing
from autoctr.tuning.baseline import tune_baseline
from autoctr.tuning.executor import TrialWorkers
from autoctr.tuning.finishing.calibration import added_rows, calibration_for, centred
from autoctr.tuning.finishing.clicks import finish
from autoctr.tuning.finishing.cross_validation import CrossValidation
from autoctr.tuning.finishing.ensemble import Candidate, Chooser
from autoctr.tuning.finishing.retrain import Retrainer, without_copies
from autoctr.tuning.model_writer import stored_alone
from autoctr.tuning.observer import Observer
from autoctr.tuning.record.findings import Findings
from autoctr.tuning.record.record import DataRecord, Record
from autoctr.tuning.space.settings import TrialSettings
from autoctr.tuning.trials.setup import SearchSetup
from autoctr.tuning.trials.study import Study
from autoctr.tuning.trials.trial import run_trial
from autoctr.tuning.workers import Workers
from autoctr.values.table import as_table
from tests.services import QUICK_GRID
from tests.support import (
    click_log,
    log_loss,
    manifest_for,
    outcome_log,
    prepare_data,
    spec_and_recipe,
    write_splits,
)

pytestmark = pytest.mark.filterwarnings("ignore::autoctr.DriftWarning")
SPACE = yaml.safe_load("""
parameters: {model: [trees, deepfm], mlp.width: 16, epochs: 3, learning_rate: 0.02, l2: 0.001}
start: [{model: trees}, {model: deepfm}]
""")


def log_with_news(is_timed=False, seed=0):
    """A third of the validation and test rows have one of two sites that training lacks."""
    frame = click_log(3000, seed)
    is_new = (frame.index >= 2000) & (frame.index % 3 == 0)
    is_clicked = np.random.default_rng(0).random(3000) < np.where(frame.index % 2, 0.95, 0.05)
    frame.loc[is_new, "site"] = np.where(frame.index[is_new] % 2, "hot", "cold")
    frame.loc[is_new, "click"] = is_clicked[is_new].astype(int)
    return frame.assign(time=pd.date_range("2026-01-01", periods=3000, freq="h")) if is_timed else frame


class Search:
    def __init__(self, frame, tmp_path, **roles):
        parts = {"train": frame[:2000], "valid": frame[2000:2500], "test": frame[2500:]}
        self.test = parts["test"]
        self.prepared = prepare_data(write_splits(tmp_path / "log", **parts), home(), **roles)
        self.manifest = manifest_for(self.prepared, SPACE, budget=2).replace(
            data_key=self.prepared.folder.parent.name
        )
        self.record = Record(search_folder("clicks"))
        self.record.save(self.manifest)
        names = [field.field.name for field in self.prepared.encoder.fields]
        self.record.save(
            DataRecord(facts=self.prepared.facts, columns=self.prepared.encoder.schema, field_names=names)
        )

    def finish(self, deadline=np.inf, is_late_from_the_start=False, **folds):
        record, data = self.record, self.prepared.dataset
        trials_end_at = deadline if is_late_from_the_start else np.inf
        options = RunOptions(deadline=trials_end_at)
        record.save(tune_baseline(data, data, Workers(), record.trials, options, QUICK_GRID))
        study = Study(record, SearchSetup.of(self.manifest, self.prepared, Findings()), trials_end_at)
        while plan := study.next_plan():
            all(
                study.on_trial_event(plan.number, e)
                for e in run_trial(plan, data, record.trials, RunOptions())
            )
        options = RunOptions(deadline=deadline)
        finish(
            record,
            self.manifest,
            self.prepared,
            study.trials,
            Workers(),
            options,
            Observer(),
            CrossValidation(**folds),
        )
        return record.summary()

    def loss_of(self, model):
        probabilities = model.predict(self.test)
        return log_loss(self.test["click"].to_numpy(), np.log(probabilities / (1 - probabilities)))


def gap_between_new_sites(model, frame):
    return (model.predict(frame.assign(site="hot")) - model.predict(frame.assign(site="cold"))).mean()


@pytest.mark.parametrize(
    ("is_timed", "may_fold", "first_rung_rows", "expected"),
    [
        (False, True, 2000, "folds"),
        (True, True, 4000, "afresh"),
        (False, False, 2000, "afresh"),
        (True, True, 2000, "warm"),
        (False, False, 1000, "warm"),
    ],
)
def test_what_ships_knows_the_validation_rows_and_is_what_the_test_rows_scored(
    is_timed, may_fold, first_rung_rows, expected, tmp_path, monkeypatch
):
    monkeypatch.setattr(sizing, "FIRST_RUNG_ROWS", first_rung_rows)
    search = Search(log_with_news(is_timed), tmp_path)
    summary = search.finish(min_trials=2 if may_fold else 20)
    assert summary.relearning == expected
    for name, choice in summary.choices.items():
        model = autoctr.load("clicks", name)
        assert search.loss_of(model) == pytest.approx(choice.test.logloss, abs=1e-6)
        assert gap_between_new_sites(model, search.test) > 0.2
    parts = autoctr.load("clicks").plan.parts
    n_twins = sum(member.weight >= 0.2 for member in summary.winner) if may_fold and expected != "warm" else 0
    assert len({part.predictor.to_bytes() for part in parts}) == len(summary.winner) + n_twins
    assert [part.weight for part in without_copies(parts)] == [member.weight for member in summary.winner]
    assert summary.baseline.test.logloss < summary.baseline.valid.logloss
    single = summary.choices["single"]
    if single.is_calibrated:
        assert single.valid.predicted_over_observed == pytest.approx(1, abs=1e-3)
    else:
        assert single.valid.logloss == pytest.approx(summary.best.scores.logloss, abs=1e-6)
    assert not list(search.record.folder.glob("*scratch"))


def test_as_a_log_nears_the_first_rungs_size_its_lightest_members_go_on_warm(tmp_path, monkeypatch):
    monkeypatch.setattr(sizing, "FIRST_RUNG_ROWS", 2400)
    monkeypatch.setattr(Chooser, "ensemble", lambda _, found: {found[0]: 0.6, found[1]: 0.4})
    warm = Mock(side_effect=Retrainer.warm)
    monkeypatch.setattr(Retrainer, "warm", lambda self, part: warm(self, part))
    search = Search(log_with_news(is_timed=True), tmp_path)
    assert search.finish(min_trials=2).relearning == "afresh"
    model = autoctr.load("clicks")
    assert [part.weight for part in model.plan.parts] == [0.3, 0.3, 0.4]
    assert [call.args[1].parameters for call in warm.mock_calls] == [model.plan.parts[2].parameters]
    assert gap_between_new_sites(model, search.test) > 0.2


def test_light_is_the_single_model_where_the_distilled_net_is_no_faster(tmp_path, monkeypatch):
    monkeypatch.setattr("autoctr.tuning.finishing.shipper._LIGHT_TIME_SHARE", 0)
    search = Search(log_with_news(), tmp_path)
    summary = search.finish()
    assert summary.choices["light"] == summary.choices["single"]
    assert "so `light` is the single model" in " ".join(summary.comparison.notes)
    light, single = (autoctr.load("clicks", name).predict(search.test) for name in ("light", "single"))
    np.testing.assert_equal(light, single)


def test_each_model_is_compiled_once_for_its_timing_its_folder_and_a_copy(tmp_path, monkeypatch):
    monkeypatch.setattr(compiling, "compile_logits", compiler := Mock(wraps=compiling.compile_logits))
    search = Search(log_with_news(), tmp_path)
    summary = search.finish()
    for name in summary.choices:
        with stored_alone(search.record.folder / "model", name) as alone:
            assert choices_in(alone) == [name]
            assert [path.name for path in alone.glob("*.onnx")] == [f"scorer-{name}.onnx"]
            copy, original = autoctr.load(alone), autoctr.load("clicks", name)
            np.testing.assert_equal(copy.predict(search.test), original.predict(search.test))
            assert len(list(alone.glob("[nt]*.safetensors"))) == len(copy.plan.parts)
    # One more is the linear model whose time stands for that of reading.
    assert compiler.call_count == len(summary.choices) + 1


@pytest.mark.parametrize(("n_rows", "n_folds"), [(100, 4), (26_000, 4), (30_000, 3), (40_000, 2), (10**6, 2)])
def test_folds_are_trained_until_enough_rows_have_been_held_out(n_rows, n_folds):
    assert CrossValidation().n_folds(n_rows) == n_folds


@pytest.mark.parametrize(
    ("budget", "n_members", "n_finalists"), [(19, 8, 0), (20, 8, 8), (50, 8, 8), (20, 1, 5)]
)
def test_folds_cost_the_winner_none_of_its_members(prepared, budget, n_members, n_finalists):
    candidates = list(range(20))
    winner = dict.fromkeys(candidates[-n_members:], 1 / n_members)
    finalists = CrossValidation().finalists(prepared, winner, candidates, budget)
    assert finalists == [*winner, *candidates][:n_finalists]


def test_the_weights_from_folds_do_not_depend_on_how_long_the_trials_took(prepared, tmp_path):
    data = prepared.dataset
    longer = extended(prepared, 3600, tmp_path / "new")
    parts = []
    for model in ("lr", "fm"):
        parameters = {"model": model, "epochs": 1, "learning_rate": 0.05}
        learner = TrialSettings.from_parameters(parameters).learner(data, Findings())
        parts.append(Part(1, learner.stand_in().predictor, parameters))

    def weighed(*seconds):
        finalists = [Candidate(n, "", part, None, seconds[n]) for n, part in enumerate(parts)]
        retrainer = Retrainer(prepared, longer, Workers(), RunOptions())
        mix, calibration = CrossValidation(enough_rows=1).ensemble(finalists, retrainer, "logloss")
        return {member.trial: weight for member, weight in mix.items()}, calibration

    assert weighed(1, 2) == weighed(2, 1)


@pytest.mark.parametrize("enough_rows", [1, pytest.param(20_000, marks=pytest.mark.slow)])
def test_folds_weigh_and_calibrate_each_kind_of_label(enough_rows, tmp_path):
    log, later_log = outcome_log(3000), outcome_log(20_000, seed=1)
    search = Search(log, tmp_path, label="click", other_labels=("bought", "spend", "shelf"))
    summary = search.finish(enough_rows=enough_rows, min_trials=2, min_finalists=2)
    later = autoctr.evaluate("clicks", later_log)
    assert summary.relearning == "folds"
    assert max(scores.normalised_entropy for scores in (later, *later.labels.values())) < 0.95
    for label in ("click", "bought", "spend"):
        # The learned rows' own mean is off by chance, for the amount by 8%.
        level = log[label][:2500].mean() / later_log[label].mean()
        assert later.labels.get(label, later).predicted_over_observed == pytest.approx(level, abs=0.1)


def test_with_no_time_left_the_trials_ship_as_they_are_and_the_result_says_so(tmp_path):
    search = Search(log_with_news(), tmp_path)
    summary = search.finish(deadline=time.time())
    assert summary.relearning is None
    assert "The models have not learned from the validation rows." in summary.comparison.notes
    assert gap_between_new_sites(autoctr.load("clicks"), search.test) == 0


def test_with_no_time_at_all_the_baseline_wins_and_every_model_has_trained(tmp_path):
    search = Search(outcome_log(3000), tmp_path, label="click", other_labels=("bought", "spend", "shelf"))
    summary = search.finish(deadline=time.time(), is_late_from_the_start=True)
    assert "No trial did better than the baseline" in " ".join(summary.comparison.notes)
    assert min(choice.test.auc for choice in summary.choices.values()) > 0.65


@pytest.mark.parametrize("warm", [False, True])
def test_a_refit_with_no_data_takes_in_the_test_rows(warm, tmp_path):
    frame = log_with_news()
    frame.loc[2000:2499] = click_log(500, seed=4).to_numpy()
    search = Search(frame, tmp_path)
    search.finish()
    refit = autoctr.refit("clicks", warm=warm)
    assert (refit.valid, refit.test) == (None, None)
    assert gap_between_new_sites(autoctr.load("clicks"), search.test) == 0
    assert gap_between_new_sites(autoctr.load(refit.name), search.test) > 0.2
    with pytest.raises(autoctr.InputError, match="has no held-out rows"):
        autoctr.refit(refit.name)


@pytest.mark.parametrize("warm", [False, True])
def test_a_winner_with_copies_and_trees_is_refitted_and_exported(warm, tmp_path):
    search = Search(click_log(3000), tmp_path)
    summary = search.finish()
    doubled = autoctr.load("clicks")
    doubled.plan.parts = [part.weighted(part.weight / 2) for part in 2 * doubled.plan.parts]
    folder = autoctr.export(doubled, tmp_path / "doubled")
    refit = autoctr.refit(folder, log_with_news(seed=1).sample(frac=1, random_state=0), warm=warm)
    model = autoctr.load(refit.name)
    assert len(model.plan.parts) == len(summary.winner) * (2 if warm else 1)
    assert sum(part.weight for part in model.plan.parts) == pytest.approx(1)
    assert any(isinstance(part.predictor, TreesPredictor) for part in model.plan.parts)
    assert gap_between_new_sites(model, search.test) > 0.2
    folder = autoctr.export(refit.name, tmp_path / "onnx", format="onnx")
    rows = search.test.assign(tags=["a|a|new", None] * 250)
    np.testing.assert_allclose(
        run_onnx(folder, model.onnx_inputs(rows)), model.plan.predict_table(as_table(rows)), atol=1e-5
    )


def test_an_unfinished_search_gives_its_best_so_far(tmp_path):
    search = Search(click_log(3000), tmp_path)
    with pytest.raises(autoctr.InputError, match="no model yet; finish it with: autoctr resume clicks"):
        autoctr.load("clicks")
    study = Study(search.record, SearchSetup.of(search.manifest, search.prepared, Findings()))
    TrialWorkers(search.manifest.trainer).run_next_trial(study, search.prepared.dataset, RunOptions())
    with pytest.warns(UserWarning, match="best model after 1 of 2 trials"):
        model = autoctr.load("clicks")
    with pytest.warns(UserWarning, match="has not finished"):
        exported = autoctr.load(autoctr.export("clicks", tmp_path / "early"))
    assert search.loss_of(model) == search.loss_of(exported) < 0.6
    assert f"{search.record.summary().best.scores.auc:.4f}" in write_report("clicks").read_text()
    with pytest.raises(autoctr.InputError, match="distilled net only at its end"):
        autoctr.load("clicks", "light")
    with (
        pytest.warns(UserWarning, match="has not finished"),
        pytest.raises(autoctr.InputError, match="resume"),
    ):
        autoctr.refit("clicks")


def test_trees_that_are_carried_over_read_the_same_tokens_and_shares_of_rows(tmp_path):
    frame = click_log()
    first = write_splits(tmp_path / "first", train=frame[:3200], valid=frame[3200:])
    # The same rows three times over, with a list's values in another order of frequency.
    more = pd.concat([frame[:3200]] * 3 + [frame[:1].assign(tags="|".join("b" * 400))])
    old = prepare_data(first, tmp_path)
    second = write_splits(tmp_path / "second", train=more, valid=frame[3200:])
    source = find_source(str(second), tmp_path)
    new = prepare(source, old.encoder.schema, 0, tmp_path / "new", Predecessor(old.encoder, is_warm=True))
    learner = TreeLearner(inputs=TreeInputs.of(old.dataset.counts), recipe=TreeRecipe())
    run = learner.run_on(old.dataset.train, old.dataset.valid, RunOptions())
    run.finish()
    carried = learner.carried_over(run.predictor, old.encoder, new.encoder, shift=0)
    assert carried.inputs.tokens != run.predictor.inputs.tokens

    def agreement(trees):
        return np.corrcoef(trees.logits(new.dataset.valid), run.valid_logits())[0, 1]

    assert agreement(carried) > 0.9
    assert agreement(run.predictor) < 0.85


def test_a_repeat_expects_as_many_clicks_as_the_first_run_whatever_its_own_offset(prepared, tmp_path):
    data = prepared.dataset
    spec, recipe = spec_and_recipe(data, "lr")
    run = NetworkLearner(spec=spec, recipe=recipe).run_on(data.train, data.valid, RunOptions())
    run.finish()
    first = ScoringPlan(
        prepared.encoder, [Part(1, run.predictor, {"model": "lr"})], Calibration(scale=0.9, shift=0.5)
    )
    retrainer = Retrainer(prepared, extended(prepared, 3600, tmp_path / "new"), Workers(), RunOptions())
    [outcome] = retrainer.run([retrainer.afresh(first.parts[0])])
    part = outcome.as_part(first.parts[0])
    part.predictor.network.bias.data -= 2
    second = retrainer.model([part], like=first)
    rows = click_log(3000, seed=9)
    assert second.calibration.scale == 0.9
    assert Model(second).predict(rows).mean() == pytest.approx(Model(first).predict(rows).mean(), abs=0.01)


@pytest.mark.parametrize("how", ["afresh", "warm"])
def test_a_repeat_keeps_its_level_where_ids_turn_over_and_the_rate_has_fallen(how, tmp_path):
    """Each week has its own experiments. Their embeddings soak up the fall, and next week's will not."""
    random = np.random.default_rng(0)
    weeks = np.arange(30_000) // 1500
    frame = pd.DataFrame(
        {
            "click": random.random(30_000) < np.where(weeks < 16, 0.3, 0.15),
            "experiment": [
                f"e{week}-{n}" for week, n in zip(weeks, random.integers(5, size=30_000), strict=True)
            ],
            "device": random.choice(["phone", "desk"], 30_000),
        }
    )
    parts = {"train": frame[weeks < 16], "valid": frame[weeks // 2 == 8], "test": frame[weeks >= 18]}
    prepared = prepare_data(write_splits(tmp_path / "log", **parts), tmp_path)
    data = prepared.dataset
    parameters = {"model": "lr", "rates": False, "counts": False, "learning_rate": 0.1}
    run = (
        TrialSettings.from_parameters(parameters)
        .learner(data, Findings())
        .run_on(data.train, data.valid, RunOptions())
    )
    run.finish()
    part = Part(1, run.predictor, parameters)
    first = ScoringPlan(prepared.encoder, [part], calibration_for(data.valid, run.valid_logits()))
    retrainer = Retrainer(prepared, extended(prepared, 27_000, tmp_path / "new"), Workers(), RunOptions())
    [outcome] = retrainer.run([getattr(retrainer, how)(part)])
    second = retrainer.model([outcome.as_part(part)], like=first)
    assert Model(second).predict(parts["test"]).mean() == pytest.approx(0.15, abs=0.012)


def test_members_that_go_on_too_late_still_read_the_added_rows(tmp_path):
    search = Search(log_with_news(is_timed=True), tmp_path)
    search.finish(deadline=0)
    old = search.prepared
    new = extended(old, 2500, tmp_path / "extended")
    trials = search.record.summary().trials
    parts = [Candidate.of_trial(trial, search.record.trials, "logloss").part for trial in trials]
    retrainer = Retrainer(old, new, Workers(), RunOptions(deadline=0))
    assert retrainer.run([retrainer.afresh(part) for part in parts]) == [None, None]
    for part in retrainer.retrained(parts, is_warm=True):
        logits, sites = ScoringPlan(new.encoder, [part]).logits(new.test), search.test["site"]
        assert logits[sites == "hot"].mean() - logits[sites == "cold"].mean() > 0.3


def test_scoring_unpacks_each_prepared_row_once(tmp_path, monkeypatch):
    search = Search(log_with_news(), tmp_path)
    spec, _ = spec_and_recipe(search.prepared.dataset, "deepfm")
    plan = ScoringPlan(search.prepared.encoder, [Part(1, NetworkPredictor(Network(spec).eval()), {})])
    sizes, unpack = [], Packed.__array__
    monkeypatch.setattr("autoctr.runtime.plan.SCORING_ROWS", 100)
    monkeypatch.setattr(Packed, "__array__", lambda self, *_, **__: sizes.append(len(self)) or unpack(self))
    plan.logits(search.prepared.test)
    assert max(sizes) == 100


def test_the_added_rows_find_a_clocks_crosses_known_as_later_rows_will(tmp_path):
    frame = click_log(3000).assign(time=pd.date_range("2026-01-01", periods=3000, freq="h"))
    frame["visitor"] = [f"v{number}" for number in np.random.default_rng(0).integers(400, size=3000)]
    old = Search(frame, tmp_path).prepared
    names = [counts.name for counts in old.dataset.counts]
    old = old.with_crosses([tuple(sorted(map(names.index, ["time", "visitor"])))])
    new = extended(old, 2500, tmp_path / "new")
    parts = (*added_rows(old, new), new.test)
    before, added, later = (np.mean(rows.fields[-1].ids == UNKNOWN_ID) for rows in parts)
    assert before > later + 0.3
    assert added == pytest.approx(later, abs=0.12)


def test_a_repeat_keeps_its_level_though_the_last_bucket_of_its_clock_has_filled(tmp_path):
    search = Search(
        click_log(3000).assign(time=pd.date_range("2026-01-01", periods=3000, freq="h")), tmp_path
    )
    old = search.prepared
    new = extended(old, 2500, tmp_path / "new")
    clock = [counts.name for counts in old.dataset.counts].index("time")
    [before], [after] = (set(one.test.fields[clock].signals[:, COUNT]) for one in (old, new))
    assert after > before + 1
    inputs = TreeInputs(n_fields=clock + 1, signals=[(clock, COUNT)])
    by_count = Forest(
        columns=[0, 0, 0],
        thresholds=[before + 0.5, np.inf, np.inf],
        lefts=[1, 1, 2],
        values=[0, 2, -1],
        roots=[0],
        depths=[1],
    )
    first = ScoringPlan(old.encoder, [Part(1, TreesPredictor(inputs, Forest.constant(-1)), {})])
    second = centred([Part(1, TreesPredictor(inputs, by_count), {})], first, old, new)
    assert second.logits(new.test) == pytest.approx(-1, abs=1e-3)
