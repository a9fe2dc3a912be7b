"""What a refit asks about, what it learns, and how it is compared."""

import numpy as np
import pandas as pd
import pytest

import autoctr
from autoctr.schema import Schema
from tests.support import click_log, command, outcome_log
from tests.trained import NET, TREES, stored_model


def rare_log(n_rows, seed, kept=1.0, factor=1.0):
    random = np.random.default_rng(seed)
    log = click_log(n_rows, seed).drop(columns="tags")
    log["click"] *= random.random(n_rows) < 0.25 * factor
    return log[(log["click"] == 1) | (random.random(n_rows) < kept)]


def level_of(model, rows):
    return autoctr.load(model).predict(rows).mean() / rows["click"].mean()


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return stored_model(rare_log(4000, 0), tmp_path_factory.mktemp("plain") / "plain")


@pytest.mark.parametrize(("parameters", "warm"), [(TREES, False), (TREES, True), (NET, True)])
def test_unsampled_rows_for_a_sampled_model_are_asked_about_and_give_the_true_level(
    parameters, warm, tmp_path
):
    old = stored_model(rare_log(12_000, 0, kept=0.1), tmp_path / "old", parameters, negative_rate=0.1)
    rows = rare_log(10_000, 1)
    with pytest.raises(autoctr.InputError, match="If they have all non-clicks, pass --negative-rate 1"):
        autoctr.refit(old, rows, warm=warm)
    refit = autoctr.refit(old, rows, warm=warm, negative_rate=1)
    assert level_of(refit.name, rare_log(8000, 2)) == pytest.approx(1, abs=0.2)
    assert abs(refit.comparison.gains["logloss"].gain) < 0.02


def test_sampled_rows_for_a_plain_model_are_asked_about_and_compared_as_all_traffic(plain, tmp_path):
    rare_log(12_000, 1, kept=0.2).to_csv(tmp_path / "new.csv", index=False)
    with pytest.raises(autoctr.InputError, match=r"pass --negative-rate 0\.(1[89]|2\d?)\. If the change"):
        autoctr.refit(plain, tmp_path / "new.csv")
    command("refit", plain, tmp_path / "new.csv", "--negative-rate", 0.2, "--name", "new")
    later = rare_log(8000, 2)
    assert level_of("new", later) == pytest.approx(1, abs=0.2)
    compared = autoctr.show("new").refit.comparison
    assert compared.old_scores["logloss"] == pytest.approx(autoctr.evaluate(plain, later).logloss, abs=0.04)


def test_drift_passes_and_a_step_must_be_vouched_for_each_time(plain):
    assert autoctr.refit(plain, rare_log(4000, 1, factor=1.3)).comparison
    with pytest.raises(autoctr.InputError, match="If the change is real, pass --trust-rate"):
        autoctr.refit(plain, rare_log(4000, 1, factor=0.4))
    refit = autoctr.refit(plain, rare_log(4000, 1, factor=0.4), trust_rate=True)
    with pytest.raises(autoctr.InputError, match="--trust-rate"):
        autoctr.refit(refit.name, rare_log(4000, 2))


def timed_log(n_rows, seed, start):
    times = pd.Timestamp(start) + pd.to_timedelta(np.linspace(0, 20, n_rows), "D").round("s")
    return rare_log(n_rows, seed, factor=2).assign(time=times)


def test_late_labels_are_asked_about_and_the_gap_leaves_them_out(tmp_path):
    old = stored_model(timed_log(4000, 0, "2024-01-01"), tmp_path / "old")
    rows = timed_log(20_000, 1, "2024-02-01")
    rows["click"] *= (rows.index < 16_000) | (rows.index % 4 == 0)
    with pytest.raises(autoctr.InputError, match="--split-gap"):
        autoctr.refit(old, rows)
    refit = autoctr.refit(old, rows, split_gap="4d")
    assert level_of(refit.name, timed_log(8000, 2, "2024-03-01")) == pytest.approx(1, abs=0.15)


def test_a_refit_keeps_the_outcomes_that_its_parent_has_observed_since_its_rows(tmp_path):
    live = Schema(feedback_delay="1h")
    old = stored_model(timed_log(2000, 0, "2024-01-01"), tmp_path / "old", given=live)
    rows = timed_log(3000, 1, "2024-01-21")
    rows.to_csv(tmp_path / "since.csv", index=False)
    command("observe", old, tmp_path / "since.csv")
    assert autoctr.load(autoctr.refit(old, rows[:2000]).name).latest_outcome == rows["time"].max()


def test_the_old_model_is_not_judged_on_rows_that_it_has_learned_from(plain):
    both = pd.concat([rare_log(4000, 0), rare_log(2000, 1)])
    refit = autoctr.refit(plain, both, seed=1)
    assert refit.comparison.rows == pytest.approx(0.4 * refit.rows.n_test, rel=0.2)
    with pytest.raises(autoctr.InputError, match="would count them twice"):
        autoctr.refit(plain, both, warm=True)


@pytest.mark.parametrize("warm", [False, True])
def test_a_refit_knows_its_rows_and_if_warm_its_parent_s(warm, plain):
    first, second = rare_log(4000, 0), rare_log(3000, 1)
    refit = autoctr.refit(plain, second, warm=warm)
    assert autoctr.evaluate(refit.name, second).rows == pytest.approx(300, abs=10)
    whole = autoctr.refit(refit.name).name
    with pytest.raises(autoctr.InputError, match=r"has learned from about (9.|100)%"):
        autoctr.evaluate(whole, second)
    assert (autoctr.evaluate(whole, first).rows_left_out > 3500) == warm


@pytest.mark.parametrize(("parameters", "others"), [(TREES, ()), (NET, ()), (NET, ("click",))])
def test_a_cold_refit_learns_a_new_class_and_nothing_else_passes_over_it(parameters, others, tmp_path):
    def log(seed):
        rows = outcome_log(2000, seed)[["user", "site", "price", "shelf", *others]]
        return rows.assign(shelf=rows["shelf"].mask((rows["user"] == "u0") & (seed > 0), "Games"))

    old = stored_model(log(0), tmp_path / "old", parameters, label="shelf", other_labels=others)
    with pytest.raises(autoctr.InputError, match=r"'Games'\. Leave out --warm"):
        autoctr.refit(old, log(1), warm=True)
    refit, later = autoctr.refit(old, log(1)), log(2)
    is_new = later["shelf"] == "Games"
    assert (autoctr.load(refit.name).predict(later)["shelf"][is_new] == "Games").mean() > 0.9
    with pytest.warns(autoctr.DriftWarning, match="cannot predict, and count as wrong: 'Games'"):
        evaluation = autoctr.evaluate(old, later)
    assert evaluation.unknown_classes == {"shelf": is_new.mean()}
    compared = autoctr.compare(old, refit.name, later)
    assert (compared.verdict, refit.comparison.verdict) == ("better", "better")
    assert compared.old_scores["accuracy"] == pytest.approx(evaluation.accuracy)
    assert compared.new_scores["logloss"] == pytest.approx(autoctr.evaluate(refit.name, later).logloss)


def test_rows_that_break_a_model_s_funnel_are_refused(tmp_path):
    log = outcome_log(2000).drop(columns=["spend", "shelf"])
    old = stored_model(log, tmp_path / "old", label="click", other_labels=["bought"])
    with pytest.raises(autoctr.InputError, match="'bought' never occurs without 'click'"):
        autoctr.refit(old, log.assign(bought=log["bought"].to_numpy()[::-1]))


def test_a_class_that_only_the_newest_rows_have_is_named(tmp_path):
    def log(start):
        times = pd.date_range(start, periods=2000, freq="10min")
        return outcome_log(2000, times[0].month)[["user", "site", "price", "shelf"]].assign(time=times)

    old, rows = stored_model(log("2026-01-01"), tmp_path / "old", label="shelf"), log("2026-02-01")
    rows.loc[1800::2, "shelf"] = "Games"
    with pytest.raises(autoctr.InputError, match="'Games' is a new class of 'shelf', in 25% of the held-out"):
        autoctr.refit(old, rows)


def test_a_refit_names_a_huge_amount(tmp_path):
    first, second = (outcome_log(2000, seed)[["user", "site", "spend"]] for seed in (0, 1))
    second.loc[7, "spend"] = 999_999_999
    with pytest.raises(autoctr.InputError, match="data row 8, column 'spend'"):
        autoctr.refit(stored_model(first, tmp_path / "old", label="spend"), second)
