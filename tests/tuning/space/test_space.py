import math
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import optuna
import pytest

from autoctr.errors import InputError
from autoctr.models.block import BLOCKS
from autoctr.models.network import Network
from autoctr.tuning.record.findings import CrossFindings, Findings, FoundTuple, Saving
from autoctr.tuning.record.manifest import Trainer
from autoctr.tuning.space.settings import TrialSettings, parameter_names
from autoctr.tuning.space.space import Space

TWO_CROSSES = Findings(
    crosses=CrossFindings(
        crosses=[
            FoundTuple(fields=f, saving=Saving(loss_saved=1, standard_error=0)) for f in [(0, 1), (1, 2)]
        ]
    )
)


def read(text, tmp_path):
    (tmp_path / "space.yaml").write_text(text)
    return Space.read(tmp_path / "space.yaml")


@pytest.fixture
def draws(data, monkeypatch):
    def drawn(space, is_large=False, n=60):
        monkeypatch.setattr("autoctr.tuning.space.space._LARGE_ROWS", 0 if is_large else 10**9)
        study, fitted = (
            optuna.create_study(sampler=optuna.samplers.RandomSampler(0)),
            space.fitted(data, TWO_CROSSES),
        )
        return [fitted.draw(study.ask()) for _ in range(n)]

    return drawn


@pytest.mark.parametrize("name", ["default", "autofis", "crosses"])
def test_every_draw_of_a_built_in_space_is_valid(name, draws, data):
    space = Space.read(name)
    assert Space.model_validate(space.model_dump(mode="json", exclude_defaults=True)) == space
    for drawn in draws(space):
        settings = TrialSettings.from_parameters(drawn)
        assert settings.n_crosses <= 2
        learner = settings.learner(data, Findings())
        assert learner.inputs.n_columns if drawn["model"] == "trees" else Network(learner.spec).n_bytes
        assert settings.searches_gates == (name == "autofis")


def test_a_trial_is_asked_only_what_its_model_reads(draws):
    for drawn in draws(Space.read("default")):
        assert ("cross.depth" in drawn) == (drawn["model"] in ("dcnv2", "cross > mlp"))
        assert ("trees.leaves" in drawn) == (drawn["model"] == "trees") == ("epochs" not in drawn)
        assert ("embedding_size" in drawn) == (drawn["model"] != "trees") * (
            drawn["model"] != "lr" or drawn["beside"] not in ("none", "linear", "ffm")
        )
        assert not any(name.startswith("history") for name in drawn)


def test_a_log_range_from_zero_gives_zero_and_every_size(tmp_path, draws):
    penalties = [
        drawn["l2"] for drawn in draws(read("parameters: {l2: {low: 0, high: 1, log: true}}", tmp_path))
    ]
    assert {value and math.floor(math.log10(value)) for value in penalties} == {0, -1, -2, -3, -4}


def test_conditions_and_types(tmp_path, draws):
    text = (
        "parameters:\n  rates: [true, false]\n  epochs: {low: 1, high: 2, when: {rates: true}}\n  l2: 1e-3\n"
    )
    all_drawn = draws(read(text, tmp_path))
    assert all(("epochs" in drawn) == drawn["rates"] and drawn["l2"] == 0.001 for drawn in all_drawn)
    assert any(1 < drawn.get("epochs", 0) < 2 for drawn in all_drawn)


def test_a_child_space_replaces_and_removes_entries_at_any_size(tmp_path, draws, data):
    space = read("extends: default\nparameters:\n  model: FM\n  epochs: 7\n  rates: null\n", tmp_path)
    drawn = draws(space, is_large=True, n=1)[0]
    assert (drawn["model"], drawn["epochs"], "rates" in drawn) == ("fm", 7, False)
    assert "beside" not in drawn
    assert all(trial.get("model", "fm") == "fm" for trial in space.fitted(data, TWO_CROSSES).start)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("paramters: {}", "unknown key 'paramters'; did you mean 'parameters'"),
        ("epochs: 3", "belongs under `parameters:`"),
        ("parameters: {learning_rte: 0.1}", "did you mean 'learning_rate'"),
        ("parameters: {l2: {low: 0, hihg: 1}}", "did you mean 'high'"),
        ("parameters: {model: [deepfn]}", "did you mean 'deepfm'"),
        ("parameters: {mlp.dropout: [0.1, 1.5]}", "less than 1, not 1.5"),
        ("parameters: {l2: {low: -1, high: 1, log: true}}", "must start at 0 or above"),
        ("parameters: {epochs: {low: 3, high: 1}}", "is above `high`"),
        ("parameters: {epochs: []}", "give a value"),
        ("parameters: {rates: {low: 0, high: 1}}", "rates takes choices"),
        ("parameters: {epochs: {choices: [1], when: {rates: true}}}", "must be listed above it"),
        ("parameters: {n_crosses: 3}", "needs `interactions"),
        ("parameters: {}\ninteractions: {crosses: {metod: rl}}", "did you mean 'method'"),
        ("parameters: {}\nstart: [{modle: fm}]", "did you mean 'model'"),
        ("parameters:\n  l2: 1\n  l2: 2", "line 3 repeats the key 'l2'"),
        ("parameters: {model: mlp > fm}", "'fm' reads the embeddings, so it cannot be stacked"),
        ("parameters: {beside: [none, cim]}", "did you mean 'cin'"),
        ("parameters: {cin.mapz: 3}", "did you mean 'cin.maps'"),
        ("plugins: [no_such_module]\nparameters: {}", "cannot import the plug-in 'no_such_module'"),
        ("parameters: [", "not valid YAML"),
        ("", "must hold `key: value` lines"),
        ("extends: space.yaml", "extends itself"),
        ("extends: defualt", "did you mean 'default'"),
    ],
)
def test_a_bad_space_names_its_fault(text, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read(text, tmp_path)


def test_blocks_bring_their_own_spaces_only_if_asked(tmp_path):
    assert "cin.maps" not in read("parameters: {model: xdeepfm}", tmp_path).parameters
    space = read("block_spaces: true\nparameters: {model: xdeepfm, cin.depth: null, mlp.width: 7}", tmp_path)
    assert space.parameters["cin.maps"].choices == (4, 8)
    assert ("cin.depth" in space.parameters, space.parameters["mlp.width"].choices) == (False, (7,))


def test_blocks_whose_cost_grows_with_the_pairs_are_left_out_of_a_wide_and_long_table(data):
    space = Space.read("default")
    wide = replace(data, counts=data.counts * 8, train=data.train[np.zeros(50_000, int)])
    assert space.left_out(space.fitted(data, Findings())) == []
    left_out = set(space.left_out(space.fitted(wide, Findings())))
    assert {"pin", "fibinet", "nifm", "afm"} <= left_out
    assert left_out.isdisjoint({"mlp", "dcnv2", "fm", "none"})


def test_trainer_profiles(tmp_path):
    profiles = {name: Trainer.read(name) for name in ("auto", "cpu", "gpu", "multi-gpu", "cpu-tables")}
    assert (profiles["gpu"].device, profiles["multi-gpu"].workers, profiles["cpu-tables"].tables) == (
        "gpu",
        2,
        "cpu",
    )
    (tmp_path / "two.yaml").write_text("workers: 2")
    assert Trainer.read(tmp_path / "two.yaml") == Trainer(workers=2)
    (tmp_path / "two.yaml").write_text("worker: 2")
    with pytest.raises(InputError, match="did you mean 'workers'"):
        Trainer.read(tmp_path / "two.yaml")


def test_the_manuals_example_is_a_valid_space_and_its_table_has_every_parameter(tmp_path, draws):
    reference = Path(__file__).parents[3] / "docs" / "reference"
    page = (reference / "search-spaces.md").read_text()
    assert {drawn["model"] for drawn in draws(read(page.split("```yaml")[1].split("```")[0], tmp_path))} == {
        "deepfm",
        "dcnv2",
    }
    page = (reference / "yaml.md").read_text()
    built_in = [
        name
        for name in parameter_names()
        if "plugin" not in BLOCKS.get(name.partition(".")[0], Space).__module__
    ]
    assert [name for name in built_in if f"`{name}: " not in page] == []


def test_blocks_for_every_pair_are_left_out_of_a_wide_table_without_being_built(data):
    wide = replace(data, counts=data.counts[:1] * 3000)
    models = Space.read("default").fitted(wide, Findings()).parameters["model"].choices
    assert {"mlp", "lr"} <= set(models)
    assert {"pin", "kpnn", "fibinet", "ipnn", "autoint"}.isdisjoint(models)


def test_a_plugin_in_the_working_directory_leaves_the_search_path_alone(tmp_path, monkeypatch):
    (tmp_path / "local_blocks.py").write_text("")
    monkeypatch.chdir(tmp_path)
    before = list(sys.path)
    read("plugins: [local_blocks]\nparameters: {model: lr}", tmp_path)
    assert "local_blocks" in sys.modules
    assert sys.path == before


def test_the_advice_on_gates_beside_inherited_pairs_works():
    gates = {"gates.order": 2}
    with pytest.raises(InputError, match="`n_pairs: null` and `n_triples: null`"):
        Space.read({"extends": "default", "parameters": gates})
    space = Space.read({"extends": "default", "parameters": gates | {"n_pairs": None, "n_triples": None}})
    assert "gates.order" in space.parameters


def test_counted_requests_train_listwise_unless_the_space_fixes_that(data):
    ones = np.ones(len(data.train), np.float32)
    counted = replace(
        data, train=replace(data.train, impressions=ones, weights=ones, groups=np.arange(len(ones)) // 4)
    )
    fixed = Space.read({"extends": "default", "parameters": {"listwise": 0}})
    assert Space.read("default").fitted(counted, Findings()).parameters["listwise"].choices == (30,)
    assert fixed.fitted(counted, Findings()).parameters["listwise"].choices == (0,)
