from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from autoctr.models.cooccurrence import Cooccurrence, cooccurrence_vectors, cooccurring_fields
from autoctr.models.predictor import Predictor
from autoctr.runtime.plan import Part
from autoctr.storage import Store
from autoctr.training.learners import NetworkLearner
from autoctr.training.recipe import Runtime
from autoctr.training.run import RunOptions
from autoctr.tuning.finishing.retrain import learner_of
from autoctr.tuning.space.settings import suits
from tests.support import prepare_data, shop_log, spec_and_recipe

CPU = RunOptions(runtime=Runtime(device="cpu", precision="fp32"))
PARAMETERS = {"cooccurrence": True, "rates": False, "epochs": 8, "l2": 0.003, "learning_rate": 0.01}


def learner(data, **parameters):
    spec, recipe = spec_and_recipe(data, "mlp", **PARAMETERS | parameters)
    return NetworkLearner(spec=spec, recipe=recipe)


def finished(mlp, data, options=CPU, start=None):
    run = mlp.run_on(data.train, data.valid, options, start)
    run.finish()
    return run


def test_who_meets_what_teaches_what_the_labels_are_too_few_for(tastes):
    data = tastes.dataset
    without, with_it = (finished(learner(data, cooccurrence=is_used), data) for is_used in (False, True))
    assert with_it.best.scores.logloss < without.best.scores.logloss - 0.02


@pytest.mark.parametrize("seed", range(3))
def test_values_that_meet_the_same_others_get_the_same_vector(seed):
    torch.manual_seed(seed)
    users, items = torch.randint(1, 60, (2, 2000))
    ids = [torch.cat([users, users + 59]), torch.cat([items, items])]
    vectors, _ = cooccurrence_vectors(ids, [119, 60])
    torch.testing.assert_close(vectors[1:60], vectors[60:], atol=1e-3, rtol=0)
    assert not vectors[0].any()
    assert vectors[1:].std() == pytest.approx(1)


def test_values_that_meet_only_unknown_ones_get_no_vector():
    known, unknown = torch.arange(1, 60), torch.zeros(59, dtype=torch.long)
    ids = [torch.cat([known, unknown]), torch.cat([unknown, known])]
    assert not torch.cat(cooccurrence_vectors(ids, [60, 60])).any()


def test_the_vectors_read_no_label(tastes):
    rows, spec = tastes.dataset.train, learner(tastes.dataset).spec
    found = []
    for labels in (rows.labels, np.roll(rows.labels, 1)):
        torch.manual_seed(0)
        found.append(Cooccurrence.of(replace(rows, labels=labels), spec).vectors)
    assert torch.equal(*found)


@pytest.mark.parametrize("runtime", [{}, {"tables": "sharded"}, {"capture": True}])
@pytest.mark.parametrize("min_count", [1, 12])
def test_a_resumed_run_stores_an_ordinary_network_that_scores_alike(tastes, runtime, min_count, tmp_path):
    data = tastes.dataset
    mlp = learner(data, epochs=2, min_count=min_count)
    options = RunOptions(runtime=Runtime(device="cpu", precision="fp32", **runtime))
    unbroken = finished(mlp, data, options).valid_logits()
    options = replace(options, checkpoints=Store(tmp_path))
    next(mlp.run_on(data.train, data.valid, options).run())
    run = finished(mlp, data, options)
    assert run.network.cooccurrence is not None
    assert run.valid_logits() == pytest.approx(unbroken, abs=1e-4)
    for _ in range(2):
        stored = Predictor.from_bytes(run.predictor.to_bytes())
        assert stored.logits(data.valid) == pytest.approx(unbroken, abs=1e-4)


def test_a_warm_start_keeps_what_was_learned_and_a_later_cold_one_learns_it_again(tastes):
    data = tastes.dataset
    mlp = learner(data)
    first = finished(mlp, data)
    warm = finished(mlp.going_on(1e-4), data, start=first.predictor)
    assert warm.valid_logits() == pytest.approx(first.valid_logits(), abs=0.01)
    part = Part(1, warm.predictor, PARAMETERS | {"model": "mlp"})
    assert learner_of(part, data).spec.cooccurring == mlp.spec.cooccurring != ()


def test_too_few_rows_train_without_it(tastes):
    assert Cooccurrence.of(tastes.dataset.train[:100], learner(tastes.dataset).spec) is None


def test_it_needs_two_plain_fields_with_many_values(tastes, data, tmp_path):
    crossed = tastes.with_crosses([(0, 2)]).dataset
    assert sorted(crossed.counts[field].name for field in cooccurring_fields(crossed)) == ["item", "user"]
    assert suits("cooccurrence", crossed)
    assert not suits("cooccurrence", data)


def test_a_field_whose_values_a_history_holds_is_left_out(tmp_path):
    others = pd.DataFrame(np.random.default_rng(0).integers(80, size=(4000, 2)), columns=["shop", "user"])
    log = shop_log().assign(**("v" + others.astype(str)))
    data = prepare_data(log, tmp_path).dataset
    assert data.has_history
    assert sorted(data.counts[field].name for field in cooccurring_fields(data)) == ["shop", "user"]
