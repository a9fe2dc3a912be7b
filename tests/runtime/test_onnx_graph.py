import json

import numpy as np
import pandas as pd
import pytest
import torch

from autoctr.api.model import Model
from autoctr.models.batch import Feed
from autoctr.models.network import Network, NetworkPredictor
from autoctr.models.sequences import ENCODERS
from autoctr.models.spec import MODELS
from autoctr.models.trees import Forest, TreeInputs, TreesPredictor
from autoctr.runtime.onnx_graph import run_onnx, write_onnx
from autoctr.runtime.plan import Part, ScoringPlan
from autoctr.schema import Schema
from autoctr.tasks.task import Calibration
from autoctr.training.boosting import Boosting, TreeRecipe
from autoctr.training.run import RunOptions
from autoctr.values.table import ArrowTable
from tests.support import click_log, prepare_data, shop_log, spec_and_recipe

pytest.importorskip("onnxruntime")


def untrained_part(prepared, model, **parameters):
    """With weights large enough for every one of them to show in the output."""
    torch.manual_seed(0)
    network = Network(spec_and_recipe(prepared.dataset, model, **parameters)[0])
    for weights in network.parameters():
        weights.data += 0.1 * torch.randn_like(weights)
    network.calibrate(Feed(prepared.dataset.train, network.spec).take(slice(500)))
    return Part(0.5, NetworkPredictor(network), {})


def assert_onnx_agrees(plan, prepared, frame, folder):
    model = Model(plan)
    write_onnx(plan, ArrowTable(prepared.examples.content[:7]), folder)
    for rows in (frame, frame[:1]):
        np.testing.assert_allclose(run_onnx(folder, model.onnx_inputs(rows)), model.predict(rows), atol=1e-5)
    assert model.predict(frame).std() > 1e-3


@pytest.mark.parametrize("name", MODELS)
def test_every_architecture(name, prepared, tmp_path):
    crossed, frame = prepared.with_crosses([(0, 1)]), click_log(200, seed=5)
    frame.loc[0], frame.loc[1, "tags"] = None, "a|b|c|d|e|f|new"
    part = untrained_part(crossed, name, n_crosses=1, numbers="piecewise", **{"mlp.norm": "batch"})
    assert_onnx_agrees(
        ScoringPlan(crossed.encoder, [part], Calibration(scale=0.9, shift=0.1)), crossed, frame, tmp_path
    )


@pytest.mark.parametrize("encoder", ENCODERS)
def test_every_encoder_with_side_vectors_in_an_ensemble(encoder, tmp_path):
    vectors = np.random.default_rng(0).normal(size=(70, 5))
    pd.DataFrame({"item": [f"i{n}" for n in range(70)], "v": list(vectors)}).to_parquet(
        tmp_path / "v.parquet"
    )
    given = Schema(columns=[{"name": "item", "role": "category", "vectors": str(tmp_path / "v.parquet")}])
    prepared, frame = prepare_data(shop_log(1000), tmp_path, given=given), shop_log(100, seed=1)
    frame.loc[0, "history"], frame.loc[1, "item"] = None, "i69"
    settings = {
        "history.encoder": encoder,
        "history.length": 5,
        "history.segment": 3,
        "history.softmax": True,
    }
    parts = [
        untrained_part(prepared, "deepfm", **settings),
        untrained_part(prepared, "fm"),
        untrained_part(prepared, "lr"),
    ]
    assert_onnx_agrees(ScoringPlan(prepared.encoder, parts), prepared, frame, tmp_path)


def test_trees_alone_keep_the_inputs_that_they_do_not_read(prepared, tmp_path):
    data, frame = prepared.dataset, click_log(200, seed=5)
    inputs = TreeInputs.of(data.counts)
    run = Boosting(inputs, TreeRecipe(max_trees=20), data.train, data.valid, RunOptions())
    run.finish()
    for trees in (run.predictor, TreesPredictor(inputs, Forest.constant(-1))):
        model = Model(ScoringPlan(prepared.encoder, [Part(1, trees, {})]))
        write_onnx(model.plan, prepared.examples, tmp_path)
        found = run_onnx(tmp_path, model.onnx_inputs(frame))
        np.testing.assert_allclose(found, model.predict(frame), atol=1e-5)


def test_the_documented_files_are_enough_to_make_the_inputs(prepared, tmp_path):
    def key(text):
        value = 0xCBF29CE484222325
        for byte in text.encode():
            value = (value ^ byte) * 0x100000001B3 % 2**64
        return value

    model = Model(ScoringPlan(prepared.encoder, [untrained_part(prepared, "deepfm")]))
    row = click_log(1).assign(tags="b")
    write_onnx(model.plan, prepared.examples, tmp_path)
    inputs, layout = model.onnx_inputs(row), json.loads((tmp_path / "inputs.json").read_text())
    entries = pd.read_parquet(tmp_path / "vocabulary.parquet").set_index(["field", "is_token", "key"])
    assert layout["inputs"].keys() == inputs.keys()
    site = entries.loc[2, False, np.uint64(key(row["site"][0]))]
    assert site.tolist() == [inputs["ids"][0, 2], *inputs["signals"][0, 2, :2]]
    bucket = 1 + sum(edge <= row["price"][0] for edge in layout["fields"][3]["edges"][1:])
    assert entries.loc[3, False, np.uint64(bucket)]["id"] == inputs["ids"][0, 3]
    assert entries.loc[4, True, np.uint64(key("b"))]["id"] == inputs["list_4"].item()
