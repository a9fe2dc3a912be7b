import time
from dataclasses import replace
from itertools import combinations, islice

import numpy as np
import pandas as pd
import pytest
import torch

from autoctr.errors import TrainingError
from autoctr.models.batch import HIDDEN
from autoctr.models.network import Network
from autoctr.models.spec import MODELS, HistorySpec
from autoctr.rows import UNKNOWN_ID
from autoctr.storage import Store
from autoctr.training.batches import ShuffledRows
from autoctr.training.loop import Training
from autoctr.training.metrics import N_VALIDATIONS
from autoctr.training.precision import trains_in_bf16
from autoctr.training.recipe import Pace, Recipe, Runtime, Schedule
from autoctr.training.run import RunOptions
from tests.support import click_log, log_loss, prepare_data, spec_and_recipe

CPU = RunOptions(runtime=Runtime(device="cpu"))
FP32 = RunOptions(runtime=Runtime(device="cpu", precision="fp32"))


def trained(data, model, run_options=CPU, threshold=None, source=ShuffledRows, **parameters):
    spec, recipe = spec_and_recipe(data, model, **parameters)
    training = Training(spec, recipe, data.train, data.valid, run_options, threshold, batch_source=source)
    training.finish()
    return training


@pytest.mark.parametrize("model", MODELS)
def test_only_models_with_interactions_learn_the_planted_pair(model, data):
    auc = trained(data, model, epochs=20, l2=1e-4, **{"mlp.width": 64, "mlp.norm": "batch"}).best.scores.auc
    assert 0.65 < auc < 0.77 if model == "lr" else auc > 0.78


def test_weight_decay_shrinks_the_dense_layers(data):
    free, decayed = (trained(data, "mlp", epochs=1, weight_decay=decay).network for decay in (0, 10))
    sizes = [network.towers[0].blocks[0].layers[0].weight.norm() for network in (free, decayed)]
    assert sizes[1] < sizes[0] / 2


def test_the_rate_warms_up_and_then_falls_to_nothing():
    schedule = Schedule(Recipe(batch_size=10, epochs=20), steps_per_epoch=10)
    factors = np.array([schedule.rate_factor(step) for step in range(schedule.n_steps)])
    np.testing.assert_allclose(factors[:10], np.arange(1, 11) / 10)
    assert (np.diff(factors[10:]) < 0).all()
    assert 0 < factors[-1] < 0.001


@pytest.mark.parametrize("n_cached_rows", [10, 10**6])
def test_each_epoch_holds_every_row_once_in_a_new_order(n_cached_rows, data):
    rows = replace(data.train, labels=np.arange(len(data.train)))[:3195]
    spec, recipe = spec_and_recipe(data, "lr", batch_size=97, epochs=2)
    source = ShuffledRows(rows, spec, recipe, 0, torch.device("cpu"))
    source.max_cached_rows = n_cached_rows
    seen = torch.cat([batch.labels for batch in source.batches(0, 2 * source.steps_per_epoch)])
    first, second = seen.view(2, -1)
    assert sorted(first.tolist()) == sorted(second.tolist()) == list(range(len(rows)))
    assert not torch.equal(first, second)


class _Killed(BaseException):
    pass


class _SmallChunks(ShuffledRows):
    chunk_rows = 1000


def test_a_batch_is_the_same_however_many_chunks_a_device_gathers(data):
    spec, recipe = spec_and_recipe(data, "deepfm", batch_size=128)
    single, several = (
        _SmallChunks(data.train, spec, recipe.replace(unknown_rate=0.1), 0, torch.device("cpu")) for _ in "ab"
    )
    several._n_chunks = 3
    n_steps = 2 * single.steps_per_epoch
    for one, other in zip(single.batches(9, n_steps), several.batches(9, n_steps), strict=True):
        assert (one.ids & HIDDEN).any()
        assert torch.equal(one.ids, other.ids)
        assert torch.equal(one.signals, other.signals)


class _DyingStore(Store):
    n_writes_left = 2

    def write(self, name, content):
        super().write(name, content)
        self.n_writes_left -= 1
        if not self.n_writes_left:
            raise _Killed


@pytest.mark.parametrize(("threshold", "penalty"), [(None, "l2"), (None, "row_decay"), (1.0, "l2")])
def test_a_run_killed_mid_epoch_ends_exactly_as_an_unbroken_one(threshold, penalty, data, tmp_path):
    parameters = {"batch_size": 128, "mlp.dropout": 0.3, "mlp.norm": "batch", penalty: 0.01}
    dying = replace(CPU, checkpoints=_DyingStore(tmp_path), checkpoint_seconds=0)
    with pytest.raises(_Killed):
        trained(data, "autodeepfm", dying, threshold, _SmallChunks, **parameters)

    run_options = replace(CPU, checkpoints=Store(tmp_path))
    spec, recipe = spec_and_recipe(data, "autodeepfm", **parameters)
    resumed = Training(
        spec, recipe, data.train, data.valid, run_options, threshold, batch_source=_SmallChunks
    )
    assert resumed.step == 16  # Between two validations.
    reports = list(resumed.run())
    unbroken = trained(data, "autodeepfm", CPU, threshold, _SmallChunks, **parameters)
    assert [r.replace(seconds=0, validation_seconds=0) for r in reports] == [
        r.replace(seconds=0, validation_seconds=0) for r in unbroken.history
    ]
    assert resumed.predictor.to_bytes() == unbroken.predictor.to_bytes()


def test_the_best_weights_are_kept_and_not_the_last(tmp_path):
    frame = click_log(2000).assign(device=np.random.default_rng(1).integers(1500, size=2000))
    data = prepare_data(frame, tmp_path).dataset
    training = trained(data, "deepfm", min_count=1, epochs=40)
    assert training.best.scores.logloss < training.history[-1].scores.logloss - 0.05
    assert log_loss(data.valid.labels, training.valid_logits()) == training.best.scores.logloss


def test_the_embedding_of_unseen_values_is_trained_even_where_no_value_is_rare(data):
    training = trained(data, "fm", min_count=1)
    torch.manual_seed(CPU.seed)
    initial = Network(training.network.spec).embedding
    rows = initial.offsets + UNKNOWN_ID
    assert (training.network.embedding.table[rows] != initial.table[rows]).all()


def test_divergence_is_an_error_with_its_reason(data):
    with pytest.raises(TrainingError, match="NaN"):
        trained(data, "dcnv2", learning_rate=1e12)


def test_clipping_bounds_the_gradient(data):
    # Far below Adam's epsilon, a gradient no longer moves the weights.
    assert trained(data, "fm", clip=1e-14).best.scores.auc < 0.7 < trained(data, "fm").best.scores.auc


def test_a_deadline_ends_the_run_with_a_usable_model(data):
    assert len(trained(data, "fm").history) == N_VALIDATIONS
    late = trained(data, "fm", replace(CPU, deadline=time.time()))
    assert (late.step, len(late.history)) == (1, 1)
    assert np.isfinite(late.valid_logits()).all()


def test_a_hurried_run_follows_the_clock_to_the_end_of_its_schedule():
    pace = Pace(n_steps=1000, first_step=0, deadline=time.time() + 60)
    positions = []
    for share_of_time in (0.01, 0.525, 1):
        pace.keep_up_with(share_of_time)
        positions.append(pace.position(step=10))
    assert positions == [10, pytest.approx(500), 1000]


def test_rows_with_no_weight_teach_nothing(tmp_path):
    frame = click_log()
    spoiled = pd.concat([frame.assign(w=3), frame.assign(w=0, click=1 - frame["click"])])
    data = prepare_data(spoiled, tmp_path, weight="w").dataset
    assert (data.train.weights.mean(), len(data.counts)) == (pytest.approx(1), 5)
    assert trained(data, "fm", epochs=10).best.scores.auc > 0.8


def test_accumulating_parts_equals_one_batch(data):
    in_parts = trained(
        data, "deepfm", RunOptions(runtime=Runtime(device="cpu", precision="fp32", accumulate=3))
    )
    np.testing.assert_allclose(
        in_parts.valid_logits(), trained(data, "deepfm", FP32).valid_logits(), atol=1e-3
    )


@pytest.mark.parametrize("model", MODELS)
def test_bf16_is_close_to_fp32(model, data):
    half = trained(data, model, RunOptions(runtime=Runtime(device="cpu", precision="bf16")))
    assert half.best.scores.auc == pytest.approx(trained(data, model, FP32).best.scores.auc, abs=0.02)
    assert {weight.dtype for weight in half.network.parameters()} == {torch.float32}
    assert half.best.precision == "bf16"


@pytest.mark.parametrize(("has_bf16", "precision"), [(True, "bf16"), (False, "fp32")])
def test_a_run_takes_the_precision_of_the_processor_that_it_goes_on_with(
    has_bf16, precision, data, tmp_path, monkeypatch
):
    spec, recipe = spec_and_recipe(data, "deepfm", epochs=1)
    options = replace(CPU, checkpoints=Store(tmp_path))
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": not has_bf16})
    first = next(Training(spec, recipe, data.train, data.valid, options).run())
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": has_bf16})
    restored, *later = Training(spec, recipe, data.train, data.valid, options).run()
    assert restored.precision == first.precision != precision
    assert {progress.precision for progress in later} == {precision}


def test_a_users_block_and_a_history_stay_in_fp32_unless_bf16_is_asked_for(data, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"amx_bf16": True})
    spec, _ = spec_and_recipe(data, "mlp")
    [[block]] = spec.towers[0].stages
    tower = spec.towers[0].replace(stages=[[block.replace(plugin="mine")]])
    specs = [spec, spec.replace(towers=[tower]), spec.replace(history=HistorySpec())]
    for precision, expected in (("auto", [True, False, False]), ("bf16", [True] * 3), ("fp32", [False] * 3)):
        assert [
            trains_in_bf16(Runtime(precision=precision), s, torch.device("cpu")) for s in specs
        ] == expected


def test_little_work_is_not_worth_a_checkpoint(data, tmp_path):
    options = replace(CPU, checkpoints=Store(tmp_path), work_per_checkpoint=1e9)
    ended = trained(data, "lr", options)
    assert len(Training(ended.network.spec, Recipe(), data.train, data.valid, options).history) == 1


def test_grda_leaves_the_planted_pair_with_the_largest_gate(data):
    spec, recipe = spec_and_recipe(data, "autofm", epochs=10, l2=3e-3)
    pairs = list(combinations(range(5), 2))
    training = Training(spec.with_tuples(pairs), recipe, data.train, data.valid, CPU, gate_threshold=2)
    assert len(list(islice(training.run(), 99))) == len(training.gate_history)
    gates = training.network.gates.abs()
    assert pairs[gates.argmax()] == (0, 1)
    assert (gates == 0).sum() >= 7


@pytest.mark.parametrize("penalty", ["l2", "row_decay"])
@pytest.mark.parametrize("optimiser", ["adam", "adagrad", "ftrl", "sgd", "rmsprop", "lamb"])
def test_every_optimiser_learns_the_pair_at_the_same_rate(optimiser, penalty, data):
    spec, recipe = spec_and_recipe(data, "deepfm", optimiser=optimiser, batch_size=128, **{penalty: 1e-4})
    training = Training(spec, recipe, data.train, data.valid, RunOptions())
    training.finish()
    assert training.best.scores.auc > 0.78


def test_averaging_calms_a_constant_rate_and_survives_a_restart(data, tmp_path):
    def start(averaging, checkpoints=None):
        options = {"schedule": "constant", "learning_rate": 0.1, "batch_size": 32, "epochs": 2}
        spec, recipe = spec_and_recipe(data, "fm", averaging=averaging, **options)
        return Training(spec, recipe, data.train, data.valid, RunOptions(checkpoints=checkpoints))

    plain, averaged = (list(start(share).run()) for share in (0, 0.5))
    assert [point.train_logloss for point in averaged] == [point.train_logloss for point in plain]
    assert averaged[-1].scores.logloss < plain[-1].scores.logloss - 0.01
    next(point for point in start(0.5, Store(tmp_path)).run() if point.validation == 6)
    assert list(start(0.5, Store(tmp_path)).run())[-1].scores == averaged[-1].scores


def test_the_loop_trains_on_whatever_its_source_of_batches_gives(data):
    class Reversed(ShuffledRows):
        def batches(self, first_step, n_steps):
            return (replace(batch, labels=1 - batch.labels) for batch in super().batches(first_step, n_steps))

    training = Training(*spec_and_recipe(data, "lr"), data.train, data.valid, CPU, batch_source=Reversed)
    training.finish()
    assert training.history[-1].scores.auc < 0.4
