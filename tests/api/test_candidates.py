"""The click rate of the top choice from `evaluate` and `compare`, on logs as they are really written."""

import json

import numpy as np
import pandas as pd
import pytest

import autoctr
from autoctr.dataset.feedback import replay, replay_candidates
from autoctr.runtime.plan import load_plan
from autoctr.values.table import as_table
from tests.bandit import drawn, softmax
from tests.support import command
from tests.trained import stored_model

pytestmark = pytest.mark.filterwarnings("ignore::autoctr.errors.DriftWarning")

COLUMNS = ["request_id", "user", "ad", "click"]
OPTIONS = {"request": "request_id", "propensity": "chance"}


def rate_of(log):
    return 0.05 + 0.1 * (log["ad"] % 4) + 0.02 * log["user"]


def candidates(n_requests, seed):
    """One of four is shown. Production likes high ads, which are no better."""
    random = np.random.default_rng(seed)
    ads = random.random((n_requests, 8)).argsort(axis=1)[:, :4]
    chances = softmax(ads, 4).round(3)
    log = pd.DataFrame(
        {
            "request_id": np.repeat([f"r{seed}-{number}" for number in range(n_requests)], 4),
            "user": random.integers(3, size=n_requests).repeat(4),
            "ad": ads.ravel(),
            "production": ads.ravel(),
            "chance": chances.ravel(),
            "shown": drawn(softmax(ads, 4), random).ravel().astype(int),
        }
    )
    return log.assign(click=log["shown"] * (random.random(len(log)) < rate_of(log)))


def trained(folder, columns=COLUMNS, **options):
    log = candidates(3000, seed=0).query("shown == 1")
    return stored_model(log[columns], folder / "model", **options)


LOG = candidates(2000, seed=1)
BLANK = LOG.assign(click=LOG["click"].where(LOG["shown"] == 1))
SLATES = LOG[COLUMNS].assign(click=(np.random.default_rng(0).random(len(LOG)) < rate_of(LOG)).astype(int))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """It has seen one row of each request, and so knows of no requests."""
    return trained(tmp_path_factory.mktemp("shown"))


@pytest.fixture(scope="module")
def ranker(tmp_path_factory):
    log = SLATES.assign(w=1, request_id=SLATES["request_id"] + "x").sample(frac=1, random_state=0)[:4000]
    log["click"] = (np.random.default_rng(1).random(len(log)) < rate_of(log)).astype(int)
    return stored_model(log, tmp_path_factory.mktemp("slates") / "model", request="request_id", weight="w")


@pytest.fixture(scope="module")
def expected(model):
    return autoctr.evaluate(model, BLANK, **OPTIONS)


def at_top(log, scores, values):
    """The mean over requests of the top rows' values."""
    scores = pd.Series(np.asarray(scores), log.index)
    is_top = scores == scores.groupby(log["request_id"]).transform("max")
    return values[is_top].groupby(log["request_id"]).mean().mean()


def test_evaluate_estimates_the_true_rate_and_scores_only_the_shown_rows(model, expected):
    truth = at_top(LOG, autoctr.load(model).predict(LOG), rate_of(LOG))
    found = expected.top_choice
    assert list(found.rates) == ["self_normalised", "doubly_robust"]
    assert all(rate.low < truth < rate.high for rate in found.rates.values())
    assert [gain.verdict for gain in found.gains.values()] == ["better"] * 2
    assert (found.requests, found.notes) == (2000, ())
    assert found.logged.rate == pytest.approx(BLANK["click"].mean())
    plain = autoctr.evaluate(model, BLANK.dropna())
    assert (expected.rows, expected.by_metric, plain.top_choice) == (2000, plain.by_metric, None)


@pytest.mark.parametrize(
    ("log", "options"),
    [
        (LOG, {"was_shown": "Shown"}),
        (LOG.assign(shown=LOG["shown"].map({1: "yes"})), {"was_shown": "shown"}),
        (LOG.assign(chance=LOG["chance"] * LOG["shown"]), {}),
        (LOG.assign(chance=LOG["chance"].where(LOG["shown"] == 1)), {}),
        (BLANK.assign(chance=LOG["chance"].map("{:.1%}".format)), {}),
        (BLANK.sample(frac=1, random_state=0), {}),
    ],
    ids=["flag", "yes or blank", "zero", "blank", "per cent", "shuffled"],
)
def test_each_way_to_write_the_log_gives_the_same(log, options, model, expected, tmp_path):
    log.to_csv(tmp_path / "log.csv", index=False, sep=";", decimal=",")
    found = autoctr.evaluate(model, tmp_path / "log.csv", decimal=",", **OPTIONS, **options)
    assert found.by_metric == pytest.approx(expected.by_metric)
    for name, rate in expected.top_choice.rates.items():
        assert dict(found.top_choice.rates[name]) == pytest.approx(dict(rate))


def with_cell(log, query, name, value):
    log = log.astype({name: object})
    log.loc[log.query(query).index[5], name] = value
    return log


CLICKED = LOG.query("click == 1").index[5] + 1


@pytest.mark.parametrize(
    ("log", "options", "message"),
    [
        (LOG, {}, "every row passes for shown.*--was-shown"),
        (BLANK.dropna(), {}, "no request has several rows.*a row for each candidate"),
        (BLANK.assign(chance=100 * LOG["chance"]), {}, "row 1, column 'chance'.*per cent"),
        (BLANK.assign(chance=np.log(LOG["chance"])), {}, "logarithms"),
        (with_cell(BLANK, "click == 1", "chance", 0), {}, f"row {CLICKED}, .*needs a propensity above 0"),
        (with_cell(LOG, "shown > click", "chance", None), {"was_shown": "shown"}, "needs a propensity"),
        (with_cell(LOG, "click == 1", "shown", 0), {"was_shown": "shown"}, f"row {CLICKED}, .*was clicked"),
        (with_cell(LOG, "click == 1", "click", None), {"was_shown": "shown"}, f"row {CLICKED}, .*missing"),
        (LOG, {"was_shown": "production"}, "does not say whether the row was shown"),
        (BLANK[:800], {}, "too few rows support"),
        (BLANK[:0], {}, "is empty"),
        (BLANK, {"propensity": "chanse"}, "did you mean 'chance'"),
        (BLANK, {"request": None}, "pass --request"),
        (BLANK, {"negative_rate": 0.5}, "excludes --negative-rate"),
    ],
)
def test_a_log_that_supports_no_estimate_gets_its_cause(log, options, message, model):
    with pytest.raises(autoctr.InputError, match=message):
        autoctr.evaluate(model, log, **OPTIONS | options)


def test_a_model_that_reads_the_propensity_is_refused(model, tmp_path):
    reader = trained(tmp_path, [*COLUMNS, "chance"])
    with pytest.raises(autoctr.InputError, match=r"reads 'chance' as a feature.*--drop chance"):
        autoctr.compare(reader, model, BLANK, **OPTIONS)


def test_compare_gives_the_paired_gain_over_productions_scores(model, expected, tmp_path):
    BLANK.to_csv(tmp_path / "log.csv", index=False)
    words = ["compare", "production", model, "--on", tmp_path / "log.csv", "--request", "request_id"]
    found = json.loads(command(*words, "--propensity", "chance", "--json"))
    assert found["new_top_choice"] == json.loads(expected.top_choice.model_dump_json())
    new, old = (at_top(LOG, one, rate_of(LOG)) for one in (autoctr.load(model).predict(LOG), LOG["ad"]))
    assert [0 < gain["low"] < new - old < gain["high"] for gain in found["top_choice_gains"].values()] == [
        True
    ] * 2
    printed = command(*words, "--propensity", "chance")
    assert all(part in printed for part in ("doubly robust", "effective sample size", "2,000 requests"))
    assert "replay" not in printed
    with pytest.raises(autoctr.InputError, match="the scores tell which row was shown"):
        autoctr.compare("shown", model, BLANK, **OPTIONS)


def test_without_propensities_the_rate_is_called_a_replay(ranker, model, tmp_path):
    log = SLATES.drop(index=[1, 2, 3, 5, 6, 7])
    found = autoctr.evaluate(ranker, log).top_choice
    rest = log[2:]
    assert found.rates["replay"].rate == pytest.approx(
        at_top(rest, autoctr.load(ranker).predict(rest), rest["click"])
    )
    assert (found.requests, found.effective_sample_size) == (1998, pytest.approx(1998))
    assert "2 requests have one row" in found.notes[1]
    assert autoctr.compare(ranker, model, log).old_top_choice == found
    log.to_csv(tmp_path / "log.csv", index=False)
    assert "a replay, not a forecast" in command("evaluate", ranker, tmp_path / "log.csv")


def test_a_replay_says_what_would_mislead_it(ranker):
    def top_choice(log, **options):
        return autoctr.evaluate(ranker, log, **options).top_choice

    clicked = SLATES[SLATES.groupby("request_id")["click"].transform("any")]
    assert "Every request has a click" in top_choice(clicked).notes[1]
    for found in (top_choice(SLATES[::4]), top_choice(SLATES, negative_rate=0.5)):
        assert (found.rates, found.notes[0][:22]) == ({}, "There is no click rate")
    assert top_choice(SLATES.assign(w=1 + SLATES["click"])).rates == top_choice(SLATES).rates
    first = top_choice(SLATES.assign(w=3 * (SLATES.index < 4000))).rates["replay"]
    assert dict(first) == pytest.approx(dict(top_choice(SLATES[:4000]).rates["replay"]))


def test_a_request_counts_only_if_it_is_new_as_a_whole(tmp_path):
    log = SLATES.assign(time=pd.Timestamp("2024-03-01") + pd.to_timedelta(SLATES.index // 4, unit="min"))
    log["price"] = np.random.default_rng(0).random(len(log))
    folder = stored_model(log[:4000], tmp_path / "model", request="request_id")
    found = autoctr.evaluate(folder, log)
    assert found.rows_left_out > 3000
    assert found.top_choice == autoctr.evaluate(folder, log[found.rows_left_out :]).top_choice


def test_counted_rows_give_the_rate_of_the_top_variant(tmp_path):
    def counted(log, seed):
        views = np.random.default_rng(seed).integers(5, 15, len(log))
        return log[COLUMNS].assign(
            views=views, click=np.random.default_rng(seed).binomial(views, rate_of(log))
        )

    log = counted(LOG[:800], 0)
    options = {"request": "request_id", "impressions": "views"}
    folder = stored_model(counted(candidates(200, 2), 1), tmp_path / "model", **options)
    rate = at_top(log, autoctr.load(folder).predict(log), log["click"] / log["views"])
    assert autoctr.evaluate(folder, log).top_choice.rates["replay"].rate == pytest.approx(rate)
    with pytest.raises(autoctr.InputError, match="count impressions"):
        autoctr.evaluate(folder, log.assign(chance=1), propensity="chance")


def test_a_live_model_is_fed_only_the_rows_that_were_shown(tmp_path):
    times = pd.Timestamp("2024-03-01") + pd.to_timedelta(np.arange(20_000) // 4, unit="min")
    earlier = candidates(3000, seed=0).assign(time=times[:12_000]).query("shown == 1")
    folder = stored_model(earlier[[*COLUMNS, "time"]], tmp_path / "model", given={"feedback_delay": "10m"})
    encoder, log, is_shown = load_plan(folder).encoder, BLANK.assign(time=times[12_000:]), LOG["shown"] == 1
    of_all = replay_candidates(encoder.copy(), as_table(log), is_shown.to_numpy()).past
    of_shown = replay(encoder.copy(), as_table(log[is_shown])).past
    assert of_shown
    for field, signals in of_shown.items():
        np.testing.assert_array_equal(of_all[field][is_shown], signals)
    replayed = autoctr.evaluate(folder, log, replay=True, **OPTIONS).top_choice
    assert autoctr.compare("production", folder, log, **OPTIONS).new_top_choice == replayed
