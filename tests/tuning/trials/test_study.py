import time
from contextlib import nullcontext

import pytest
import yaml

from autoctr.errors import AutoCTRError, StorageError, TrainingError
from autoctr.training.metrics import N_VALIDATIONS, Progress, Scores
from autoctr.training.run import RunOptions
from autoctr.tuning.record.findings import Findings
from autoctr.tuning.record.record import Record
from autoctr.tuning.record.summary import Blend, Footprint
from autoctr.tuning.trials.finalists import N_BEST, RunningEnsemble
from autoctr.tuning.trials.setup import SearchSetup
from autoctr.tuning.trials.study import Study
from autoctr.tuning.trials.trial import Completed, Failed, run_trial
from tests.support import QUICK_SPACE, manifest_for

DONE = Completed(n_pairs=0, n_triples=0, was_cut_short=False, footprint=Footprint(latency_ms=1, size_mb=1))


@pytest.fixture
def open_study(prepared, tmp_path):
    def opened(budget=50, space=QUICK_SPACE, folder="search", **options):
        record, manifest = Record(tmp_path / folder), manifest_for(prepared, yaml.safe_load(space), budget)
        record.save(manifest)
        return Study(record, SearchSetup.of(manifest, prepared, Findings()), **options), record

    return opened


def progress(validation, logloss):
    scores = Scores(auc=1 - logloss, logloss=logloss)
    return Progress(validation=validation, rows_seen=validation, seconds=1, train_logloss=1, scores=scores)


def play(study, losses):
    number = study.next_plan().number
    if all(study.on_trial_event(number, progress(step, loss)) for step, loss in enumerate(losses, start=1)):
        study.on_trial_event(number, DONE)
    return study.trials[number]


def test_a_lagging_trial_is_pruned_at_the_first_point_where_scores_foretell_the_end(open_study):
    study, record = open_study()
    for number in range(8):
        play(study, [0.7 - number / 100] * 3 + [0.4 + number / 100] * 5)
    assert play(study, [0.9] * 3 + [0.3] * 5).state == "complete"
    hopeless = play(study, [0.9] * N_VALIDATIONS)
    assert (hopeless.state, len(hopeless.curve)) == ("pruned", 4)
    assert record.summary().trials == study.trials
    assert record.summary().best.number == 8


@pytest.mark.parametrize(
    ("space", "sign"), [(QUICK_SPACE, -1), (QUICK_SPACE + "strategy: {prune: false}", 1)]
)
def test_nothing_is_pruned_where_early_scores_mislead_or_pruning_is_off(space, sign, open_study):
    study, _ = open_study(space=space)
    for number in range(8):
        play(study, [0.7 + sign * number / 100] * 7 + [0.4 + number / 100])
    assert play(study, [0.9] * N_VALIDATIONS).state == "complete"


def test_later_trials_keep_most_of_a_good_trials_parameters(open_study):
    names = "l2 clip input_dropout epochs unknown_rate averaging row_decay mlp.dropout learning_rate"
    ranges = {name: {"low": 0.1, "high": 0.9} for name in names.split()}
    study, _ = open_study(space=yaml.safe_dump({"parameters": ranges}))
    trials = [play(study, [0.4 + number / 100]) for number in range(14)]
    for child in trials[10:]:
        assert 3 <= max(len(child.params.items() & parent.params.items()) for parent in trials[:5]) - 1 <= 6


@pytest.mark.parametrize("is_small", [True, False])
def test_a_small_tables_heavy_member_is_tried_once_with_twice_its_epochs(is_small, open_study, monkeypatch):
    """Of the members, the second is light, and the third would leave the range."""
    monkeypatch.setattr("autoctr.tuning.space.samplers._ROWS_WORTH_LENGTHENING", 100 if is_small else 1)
    blend = Blend(weights={0: 0.2, 1: 0.1, 2: 0.3, 3: 0.4}, loss=0.4)
    monkeypatch.setattr(RunningEnsemble, "after", lambda _, number, trials: blend)
    ranges = {name: {"low": 0.1, "high": 0.9} for name in ("epochs", "l2", "clip")}
    start = [{"epochs": epochs} for epochs in (0.2, 0.25, 0.5, 0.3)]
    study, _ = open_study(space=yaml.safe_dump({"parameters": ranges, "start": start}))
    params = [play(study, [0.4 + number / 100]).params for number in range(14)]
    twins = [params[member] | {"epochs": 2 * params[member]["epochs"]} for member in (3, 0, 1, 2)]
    assert (params[10:12] == twins[:2]) == is_small
    assert [params.count(twin) for twin in twins] == [is_small, is_small, 0, 0]


def test_a_costly_trial_is_drawn_again_unless_it_is_a_starting_point(open_study):
    space = "parameters: {model: mlp, epochs: [1, 2, 100000]}\nstart: [{epochs: 100000}]\n"

    def epochs(strategy):
        study, _ = open_study(space=f"{space}strategy: {strategy}", folder=str(len(strategy)))
        return [play(study, [0.5]).params["epochs"] for _ in range(12)]

    first, *drawn = epochs("{sampler: random, max_cost: 2}")
    assert (first, set(drawn)) == (100_000, {1, 2})
    assert 100_000 in epochs("{sampler: random}")[1:]


def test_a_new_driver_reissues_running_trials_and_hears_no_report_twice(open_study):
    study, _ = open_study(budget=3)
    finished, running = play(study, [0.5]), study.next_plan()
    study.on_trial_event(running.number, progress(1, 0.6))

    study, _ = open_study(budget=3)
    assert study.next_plan() == running
    assert study.on_trial_event(running.number, progress(1, 0.7))
    assert [point.scores.logloss for point in study.trials[1].curve] == [0.6]
    assert (study.next_plan().number, study.next_plan()) == (2, None)
    assert study.trials[0] == finished


def test_proposals_are_the_same_however_often_the_search_restarts(open_study):
    unbroken, _ = open_study(folder="unbroken")
    for number in range(13):
        expected = play(unbroken, [0.5 - number / 100])
        assert play(open_study(folder="broken")[0], [0.5 - number / 100]).params == expected.params
    assert len({trial.params["learning_rate"] for trial in unbroken.trials}) == 13


def test_starting_points_come_first(open_study):
    study, _ = open_study(space=QUICK_SPACE + "start: [{model: lr, learning_rate: 0.0123}]")
    assert study.next_plan().learner.recipe.learning_rate == 0.0123


def test_no_trial_starts_after_the_deadline(open_study):
    assert open_study(deadline=time.time())[0].next_plan() is None


def test_only_running_trials_keep_checkpoints_and_only_finalists_weights(open_study):
    study, record = open_study(space="parameters: {model: lr}")
    for number in range(N_BEST + 3):
        for name in ("checkpoints/checkpoint.pt", "weights.safetensors"):
            record.trials.write(f"{number}/{name}", b"")
        if number == 0:
            study.next_plan()
        else:
            play(study, [1 / number])
    finalists = {f"{number}/weights.safetensors" for number in range(3, N_BEST + 3)}
    assert set(record.trials.names()) == finalists | {"0/checkpoints/checkpoint.pt", "0/weights.safetensors"}


def test_alike_failures_stop_the_search_only_if_nothing_has_worked(open_study):
    study, _ = open_study()
    for _ in range(2):
        study.on_trial_event(study.next_plan().number, Failed(reason="out of memory"))
    with pytest.raises(AutoCTRError, match="the first 3 trials all failed: out of memory"):
        study.on_trial_event(study.next_plan().number, Failed(reason="out of memory"))

    study, _ = open_study(folder="other")
    play(study, [0.5])
    for _ in range(4):
        study.on_trial_event(study.next_plan().number, Failed(reason="out of memory"))
    assert [trial.reason for trial in study.trials] == [None] + ["out of memory"] * 4


@pytest.mark.parametrize("error", [RuntimeError("CUDA error: launch failure"), TrainingError("diverged")])
def test_trees_that_worked_do_not_let_a_broken_card_spend_the_budget(error, open_study):
    start = [{"model": "trees"}] + [{"model": "lr"}] * 3
    study, _ = open_study(space=yaml.dump({"parameters": {"model": ["trees", "lr"]}, "start": start}))
    play(study, [0.5])
    stops = pytest.raises(AutoCTRError, match="the first 3 networks all failed: RuntimeError: CUDA error")
    with nullcontext() if isinstance(error, TrainingError) else stops:
        for _ in range(3):
            study.on_trial_event(study.next_plan().number, Failed.of(error))
    assert len(study.trials) == 4


def test_a_storage_fault_stops_the_search_and_costs_no_trial(open_study):
    study, record = open_study()
    with pytest.raises(StorageError, match="the disk is full"):
        study.on_trial_event(study.next_plan().number, Failed.of(StorageError("the disk is full")))
    assert record.summary().trials[0].state == "running"


@pytest.mark.parametrize(
    ("parameters", "reason"),
    [
        ("{model: dcnv2, learning_rate: 1e12}", "NaN"),
        ("{model: mlp, mlp.width: 1, learning_rate: 30}", "constant"),
    ],
)
def test_a_broken_model_fails_its_trial_with_the_reason(parameters, reason, open_study, data):
    study, record = open_study(space=f"parameters: {parameters}")
    *_, last = run_trial(study.next_plan(), data, record.trials, RunOptions())
    assert isinstance(last, Failed)
    assert reason in last.reason


@pytest.mark.parametrize(("threshold", "n_pairs"), [(2, range(1, 5)), (1000, [0])])
def test_an_auto_model_retrains_with_the_gates_left_open_even_if_none(threshold, n_pairs, open_study, data):
    study, record = open_study(
        space=f"parameters: {{model: autofm, gates.order: 3, gates.threshold: {threshold}}}"
    )
    *_, last = run_trial(study.next_plan(), data, record.trials, RunOptions())
    assert last.n_pairs in n_pairs
