"""A live model from its search to its refits."""

import json
import shutil
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import yaml

import autoctr
from autoctr.runtime.onnx_graph import run_onnx
from autoctr.tasks.ranking_metrics import auc
from benchmarks.generated_logs import news_log
from tests.support import command

pytestmark = pytest.mark.filterwarnings("ignore::autoctr.StaleWarning")

LOG = news_log(n_requests=5000, n_days=10, seed=0).frame
DAYS = (LOG["time"] - pd.Timestamp("2026-03-02")).dt.days
TEST = LOG[DAYS == 6]
LATER = LOG[DAYS > 6]
SPACE = {
    "interactions": {"crosses": {"max_crosses": 2, "evaluations": 20}},
    "parameters": {
        "model": ["trees", "deepfm"],
        "mlp.width": 32,
        "learning_rate": 0.01,
        "n_crosses": 2,
        "listwise": 1,
    },
    "start": [{"model": "trees"}, {"model": "deepfm"}],
}


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    folder = tmp_path_factory.mktemp("news")
    (folder / "log").mkdir()
    for part, rows in {"train": LOG[DAYS < 5], "valid": LOG[DAYS == 5], "test": TEST}.items():
        rows.to_csv(folder / "log" / f"{part}.csv", index=False)
    (folder / "space.yaml").write_text(yaml.safe_dump(SPACE))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AUTOCTR_HOME", str(folder / "home"))
        options = {"space": folder / "space.yaml", "budget": 2, "request": "request_id"}
        live = autoctr.search(folder / "log", name="live", feedback_delay="10 min", **options)
        return folder, live, autoctr.search(folder / "log", name="static", **options)


@pytest.fixture(autouse=True)
def _own_copy(searched, home):
    shutil.copytree(searched[0] / "home", home)


def replayed(rows, folder, model="live"):
    rows.to_csv(folder / "rows.csv", index=False)
    command("predict", model, folder / "rows.csv", "--replay", "-o", folder / "out.parquet")
    return pd.read_parquet(folder / "out.parquet")["probability"].to_numpy()


def test_outcomes_that_arrive_in_time_beat_a_static_model_and_the_flag_is_suggested(searched):
    _, live, static = searched
    assert live.test.group_auc > static.test.group_auc + 0.08
    assert any("'article_id' turn over" in note and "--feedback-delay" in note for note in static.rows.notes)
    assert not any("turn over" in note for note in live.rows.notes)
    assert any("'article_id', 'user_id x topic'" in note for note in live.rows.notes)


def test_evaluate_and_replay_give_the_search_s_own_test_score_in_any_order_of_rows(searched, tmp_path):
    model = autoctr.load("live")
    before = model.predict(TEST)
    with warnings.catch_warnings(action="error"):
        assert autoctr.evaluate(model, TEST, replay=True).logloss == pytest.approx(
            searched[1].test.logloss, abs=1e-6
        )
    np.testing.assert_equal(model.predict(TEST), before)
    shuffled = TEST.sample(frac=1, random_state=0)
    assert auc(shuffled["click"].to_numpy(), replayed(shuffled, tmp_path)) == pytest.approx(
        searched[1].test.auc, abs=1e-4
    )


def test_changing_later_labels_never_changes_an_earlier_probability(tmp_path):
    cut = TEST["time"].iloc[len(TEST) // 2]
    changed = TEST.assign(click=TEST["click"] ^ (TEST["time"] >= cut))
    is_same = replayed(TEST, tmp_path) == replayed(changed, tmp_path)
    cannot_know = TEST["time"] < cut + pd.Timedelta("10min")
    assert is_same[cannot_know].all()
    assert is_same[~cannot_know].mean() < 0.1


def test_observing_what_is_due_gives_what_a_replay_does_and_lasts_in_every_export(tmp_path):
    moment = TEST["time"].iloc[3000]
    asked = TEST["time"] == moment
    due = TEST[TEST["time"] <= moment - pd.Timedelta("10min")]
    expected = replayed(TEST, tmp_path)[asked]
    model = autoctr.load("live")
    assert np.abs(model.predict(TEST[asked]) - expected).max() > 0.01
    model.observe(due[:1000])
    model.observe(due[1000:].to_dict("records"))
    autoctr.export(model, tmp_path / "from-memory")

    due.to_csv(tmp_path / "due.csv", index=False)
    assert f"{len(due):,} rows" in command("observe", "live", tmp_path / "due.csv")
    assert "taken in 0 rows" in command("observe", "live", tmp_path / "due.csv")
    autoctr.export("live", tmp_path / "onnx", format="onnx")
    for name in (tmp_path / "from-memory", "live", tmp_path / "onnx"):
        np.testing.assert_allclose(autoctr.load(name).predict(TEST[asked]), expected, atol=1e-4)
    np.testing.assert_allclose(
        run_onnx(tmp_path / "onnx", model.onnx_inputs(TEST[asked])), expected, atol=1e-4
    )
    assert json.loads(command("show", "live", "--json"))["state"] == "finished"
    with pytest.raises(autoctr.InputError, match="older than the model's latest outcome"):
        replayed(TEST, tmp_path)
    assert len(replayed(TEST[TEST["time"] >= moment], tmp_path)) == (TEST["time"] >= moment).sum()
    command("predict", "live", tmp_path / "due.csv", "-o", tmp_path / "as-it-stands.csv")


def test_an_extended_search_keeps_what_its_model_observed_out_of_its_scores(searched, tmp_path):
    TEST.to_csv(tmp_path / "due.csv", index=False)
    command("observe", "live", tmp_path / "due.csv")
    extended = autoctr.resume("live", budget=3)
    assert extended.test.auc == pytest.approx(searched[1].test.auc, abs=0.01)
    assert autoctr.load("live").plan.encoder.latest_outcome == TEST["time"].max().timestamp()
    assert "taken in 0 rows" in command("observe", "live", tmp_path / "due.csv")


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("time", None, "needs its time"),
        ("time", pd.Timestamp("2206-03-08"), "in the future"),
        ("click", 7, "row 10"),
    ],
)
def test_a_bad_outcome_is_refused_and_changes_nothing(column, cell, message):
    model = autoctr.load("live")
    before = model.predict(TEST)
    rows = TEST.reset_index(drop=True)
    rows.loc[9, column] = cell
    with pytest.raises(autoctr.InputError, match=message):
        model.observe(rows)
    np.testing.assert_equal(model.predict(TEST), before)


def test_a_damaged_state_is_named(tmp_path, home):
    TEST.to_csv(tmp_path / "due.csv", index=False)
    command("observe", "live", tmp_path / "due.csv")
    state = home / "searches/live/model/observed.safetensors"
    content = bytearray(state.read_bytes())
    content[len(content) // 2] ^= 1
    state.write_bytes(content)
    with pytest.raises(autoctr.InputError, match=r"observed\.safetensors is damaged"):
        autoctr.load("live")


def test_a_thread_that_predicts_sees_each_batch_of_outcomes_whole_or_not_at_all():
    batches = [LATER[start : start + 400] for start in range(0, 8000, 400)]
    asked = LATER[::4]
    alone, shared = autoctr.load("live"), autoctr.load("live")
    possible = {alone.predict(asked).tobytes()}
    for batch in batches:
        alone.observe(batch)
        possible.add(alone.predict(asked).tobytes())
    with ThreadPoolExecutor(3) as pool:
        observing = pool.submit(lambda: [shared.observe(batch) for batch in batches])
        seen = set(pool.map(lambda _: shared.predict(asked).tobytes(), range(20)))
        observing.result()
    assert seen <= possible
    np.testing.assert_equal(shared.predict(asked), alone.predict(asked))


def test_a_model_with_no_past_says_that_it_cannot_observe(tmp_path):
    with pytest.raises(autoctr.InputError, match="reads no counters"):
        autoctr.load("static").observe(TEST)
    with pytest.raises(autoctr.InputError, match="searched with --feedback-delay"):
        replayed(TEST, tmp_path, "static")
    with pytest.raises(autoctr.InputError, match="needs a column with the date and time"):
        autoctr.search(TEST.drop(columns="time"), feedback_delay="1h")


@pytest.mark.parametrize("name", ["live", "static"])
def test_rank_gives_what_predict_does(name):
    model = autoctr.load(name)
    rows = LOG[DAYS == 5].tail(300)
    candidates = rows[["article_id", "topic"]]
    context = rows.iloc[-1]
    expected = model.predict(candidates.assign(user_id=context["user_id"], time=context["time"]))
    for form in (context, context[["user_id", "time"]].to_dict(), rows.tail(1)):
        np.testing.assert_equal(model.rank(form, candidates), expected)
    np.testing.assert_allclose(model.rank(context, candidates[:1]), expected[:1], atol=1e-6)
    assert model.rank(context, candidates[:0]).shape == (0,)
    with pytest.raises(
        autoctr.InputError, match="neither the context nor the candidates have the column 'time'"
    ):
        model.rank({"user_id": 1}, candidates)
    with pytest.raises(autoctr.InputError, match="one row, and not 2"):
        model.rank(rows[:2], candidates)


def test_compare_gives_a_verdict_and_a_status_for_models_and_for_a_column(searched, tmp_path):
    _, live, static = searched
    scores = autoctr.load("static").predict(TEST)
    file = tmp_path / "scored.csv"
    TEST.assign(production=scores, points=100 * scores).to_csv(file, index=False, sep=";", decimal=",")
    assert "live beats static" in command("compare", "static", "live", "--on", file)
    assert "is worse than" in command("compare", "live", "Production", "--on", file, status=4)
    assert "ties with" in command("compare", "production", "static", "--on", file, status=3)
    found = json.loads(command("compare", "production", "live", "--on", file, "--json"))
    assert found["gains"]["logloss"]["gain"] == pytest.approx(
        static.test.logloss - live.test.logloss, abs=1e-5
    )
    by_order = autoctr.compare("points", "live", file)
    assert (by_order.metric, "logloss" in by_order.gains) == ("auc", False)
    assert by_order.old_scores["auc"] == pytest.approx(static.test.auc, abs=1e-5)
    with pytest.raises(autoctr.InputError, match="neither a model nor a column; did you mean 'production'"):
        autoctr.compare("producton", "live", file)
    with pytest.raises(autoctr.InputError, match="row 3, column 'old': every row needs a score"):
        autoctr.compare("old", "live", TEST.assign(old=np.where(np.arange(len(TEST)) == 2, np.nan, scores)))


@pytest.mark.filterwarnings("ignore::autoctr.DriftWarning")
def test_segments_are_values_days_or_ranges_and_score_as_they_would_alone(tmp_path):
    rows = LATER.assign(age=np.where(LATER.index % 7, LATER.index % 1000 / 7, np.nan))
    by_topic = autoctr.evaluate("static", rows, by="Topic").segments
    assert {segment.name: segment.rows for segment in by_topic} == rows["topic"].value_counts().to_dict()
    alone = autoctr.evaluate("static", rows[rows["topic"] == by_topic[0].name])
    assert by_topic[0].scores.auc == pytest.approx(alone.auc)
    assert by_topic[0].predicted / by_topic[0].click_rate == pytest.approx(alone.predicted_over_observed)
    by_day = autoctr.evaluate("live", rows, by="time").segments
    assert [segment.name for segment in by_day] == ["2026-03-09", "2026-03-10", "2026-03-11"]
    by_age = autoctr.evaluate("static", rows, by="age").segments
    assert (len(by_age), by_age[-1].name, by_age[-1].rows) == (11, "(missing)", rows["age"].isna().sum())
    by_user = autoctr.evaluate("static", rows, by="user_id").segments
    assert (by_user[-1].name, sum(segment.rows for segment in by_user)) == ("(all others)", len(rows))
    rows.to_csv(tmp_path / "rows.csv", index=False)
    printed = command("evaluate", "static", tmp_path / "rows.csv", "--by", "time")
    assert "2026-03-10" in printed
    assert "weighted PSI" in printed


@pytest.mark.parametrize("warm", [False, True])
def test_a_refit_is_compared_with_its_parent_shown_like_a_search_and_takes_in_the_rest(warm, tmp_path):
    week = LOG[DAYS.between(6, 8)]
    week.to_csv(tmp_path / "week.csv", index=False)
    expected = replayed(week, tmp_path)
    command("observe", "live", tmp_path / "week.csv")
    refit = autoctr.refit("live", tmp_path / "week.csv", warm=warm)
    held_out = slice(-refit.rows.n_test, None)
    old_auc = auc(week["click"].to_numpy()[held_out], expected[held_out])
    assert refit.comparison.old_scores["auc"] == pytest.approx(old_auc)
    assert refit.comparison.new_scores["auc"] == pytest.approx(refit.test.auc)
    assert refit.test.auc == pytest.approx(old_auc, abs=0.06)
    assert (refit.drift[0].column, refit.drift[0].unseen > 0.7) == ("article_id", True)

    assert "refit of live" in command("list")
    assert refit.comparison.sentence in command("show", refit.name)
    command("report", refit.name, "-o", tmp_path / "refit.html")
    assert refit.comparison.sentence in (tmp_path / "refit.html").read_text()

    whole = autoctr.load(autoctr.refit(refit.name).name)
    assert whole.plan.encoder.latest_outcome == week["time"].max().timestamp()
    assert whole.plan.encoder.fields[0].tallies[:, 0].sum() == len(week) + warm * (DAYS < 6).sum()
    assert autoctr.evaluate(whole, LOG[DAYS == 9]).group_auc > 0.6


def test_a_refit_gives_its_parent_the_histories_that_are_built_from_the_log():
    history = {"name": "read", "role": "history", "of": "topic", "user": "user_id", "time": "time"}
    space = {"parameters": {"model": "mlp", "mlp.width": 8, "epochs": 1, "past": True}}
    rows = LOG[DAYS < 3]
    result = autoctr.search(rows, schema={"columns": [history]}, space=space, budget=1, split_gap="1h")
    refit = autoctr.refit(result.name, rows.sample(frac=1, random_state=0))
    assert refit.comparison.old_scores["logloss"] == pytest.approx(result.test.logloss, abs=1e-4)
