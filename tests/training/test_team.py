"""Two real processes on gloo, beside one."""

from dataclasses import replace

import pytest
import torch
import torch.distributed as dist

from autoctr.dataset.prepared import Prepared
from autoctr.models.sequences import ENCODERS
from autoctr.schema import Schema
from autoctr.storage import Store
from autoctr.training.loop import Training
from autoctr.training.recipe import Runtime
from autoctr.training.run import RunOptions
from tests.support import prepare_data, shop_log, spec_and_recipe
from tests.teams import run_team

pytestmark = pytest.mark.slow

CASES = {
    model: (model, None, {"mlp.norm": "batch", "l2": 1e-3})
    for model in ("lr", "ffm", "dcnv2", "autodeepfm", "finalmlp")
}
CASES["averaged"] = ("mlp", None, {"averaging": 0.5, "optimiser": "adagrad"})
CASES["gates"] = ("autodeepfm", 1.0, {"l2": 1e-3})
CASES["rows"] = ("deepfm", None, {"row_decay": 0.1, "clip": 0.05})
LOCAL = Runtime(device="cpu", precision="fp32", strategy="local", average_every=5)


def start(data, case, run_options):
    """Odd numbers of rows everywhere, so that shards are uneven."""
    model, threshold, parameters = CASES[case]
    spec, recipe = spec_and_recipe(data, model, batch_size=301, learning_rate=0.005, **parameters)
    return Training(spec, recipe, data.train[:3011], data.valid[:399], run_options, threshold)


def outcome(training):
    training.finish()
    return {
        "weights": training.network.state_dict(),
        "logits": torch.tensor(training.valid_logits()),
        "auc": training.best.scores.auc,
    }


def work(team, data_folder, histories_folder, folder):
    data = Prepared.load(data_folder).dataset
    results = {}
    for case in CASES:
        results["sync", case] = outcome(
            start(data, case, RunOptions(runtime=Runtime(device="cpu", precision="fp32"), team=team))
        )
        results["local", case] = outcome(start(data, case, RunOptions(runtime=LOCAL, team=team)))
    saving = RunOptions(runtime=LOCAL, team=team, checkpoints=Store(folder / "checkpoints"))
    next(start(data, "gates", saving).run())
    dist.barrier()
    results["resumed", "gates"] = outcome(start(data, "gates", replace(saving, checkpoint_seconds=0)))
    together = RunOptions(runtime=Runtime(device="cpu", precision="fp32"), team=team)
    for name in ENCODERS:
        results["histories", name] = outcome(start_on_histories(histories_folder, name, together))
    torch.save(results, folder / f"{team.rank}.pt")


@pytest.fixture(scope="module")
def histories(tmp_path_factory):
    """The folder of prepared rows whose items have side vectors."""
    folder = tmp_path_factory.mktemp("histories")
    (folder / "items.csv").write_text("item,a,b\n" + "".join(f"i{n},{n // 10},{n % 3}\n" for n in range(60)))
    given = Schema(columns=[{"name": "item", "role": "category", "vectors": str(folder / "items.csv")}])
    return prepare_data(shop_log(1500), folder, given=given).folder


@pytest.fixture(scope="module")
def workers(prepared, histories, tmp_path_factory):
    """One team does all the work, since starting its processes takes longer than any run."""
    folder = tmp_path_factory.mktemp("team")
    run_team(2, work, prepared.folder, histories, folder)
    return [torch.load(folder / f"{rank}.pt") for rank in range(2)]


@pytest.mark.parametrize("case", CASES)
def test_two_sync_workers_equal_one_process_on_the_joined_batch(case, workers, data):
    alone = outcome(start(data, case, RunOptions(runtime=Runtime(device="cpu", precision="fp32"))))
    torch.testing.assert_close(workers[0]["sync", case]["logits"], alone["logits"], atol=1e-3, rtol=0)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("strategy", ["sync", "local"])
def test_workers_end_with_the_same_weights(strategy, case, workers):
    torch.testing.assert_close(workers[0][strategy, case], workers[1][strategy, case], atol=0, rtol=0)


@pytest.mark.parametrize("case", CASES)
def test_local_steps_learn_about_as_well(case, workers):
    local, sync = workers[0]["local", case], workers[0]["sync", case]
    assert not torch.equal(local["logits"], sync["logits"])
    assert local["auc"] == pytest.approx(sync["auc"], abs=0.04)


def test_the_first_workers_checkpoint_resumes_both(workers):
    torch.testing.assert_close(workers[1]["resumed", "gates"], workers[1]["local", "gates"], atol=0, rtol=0)


def start_on_histories(folder, encoder, run_options):
    """DIEN's auxiliary loss is off, since each worker takes its negatives from its own rows."""
    data, settings = Prepared.load(folder).dataset, {"history.encoder": encoder, "history.auxiliary": 0}
    spec, recipe = spec_and_recipe(data, "deepfm", learning_rate=0.002, batch_size=301, **settings)
    return Training(spec, recipe, data.train, data.valid, run_options)


@pytest.mark.parametrize("encoder", ENCODERS)
def test_two_workers_equal_one_on_histories_with_side_vectors(encoder, workers, histories):
    alone = outcome(
        start_on_histories(histories, encoder, RunOptions(runtime=Runtime(device="cpu", precision="fp32")))
    )
    torch.testing.assert_close(workers[0]["histories", encoder]["logits"], alone["logits"], atol=0.02, rtol=0)
