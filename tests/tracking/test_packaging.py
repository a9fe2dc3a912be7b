import re
import sys
from importlib.metadata import packages_distributions
from pathlib import Path

import numpy as np
import pytest

from autoctr.api.model import Model
from autoctr.models.network import Network, NetworkPredictor
from autoctr.runtime.plan import Part, ScoringPlan
from autoctr.runtime.requirements import FOR_THE_PLAN
from autoctr.tracking.packaging import save_mlflow_model
from autoctr.tuning.model_writer import save_models
from tests.processes import run
from tests.stored import stored_search
from tests.support import prepare_data, real_data, spec_and_recipe

SCORE_AND_LIST_FILES = """
import sys, pandas, pathlib
import autoctr, autoctr.serving

folder = pathlib.Path(sys.argv[1])
autoctr.load(folder).predict(folder / "examples.parquet")
import autoctr.compiling
for name, module in list(sys.modules.items()):
    if name.startswith("autoctr"):
        print(module.__file__)
"""


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a8a.libsvm.gz", {}),
        ("a8a.tfrecords", {}),
        ("criteo.tfrecords", {}),
        ("criteo.libffm.gz", {}),
        ("criteo.slots.gz", {}),
        ("taobao.parquet", {}),
        ("ml-100k.inter.gz", {"label": "rating", "positive": ["4", "5"]}),
    ],
)
def test_a_model_from_any_format_has_an_example_that_it_can_score(name, options, tmp_path):
    prepared = prepare_data(real_data("formats") / name, tmp_path, **options)
    network = Network(spec_and_recipe(prepared.dataset, "lr")[0]).eval()
    plan = ScoringPlan(prepared.encoder, [Part(1, NetworkPredictor(network), {})])
    save_models(tmp_path / "model", {"winner": plan}, prepared.examples)
    save_mlflow_model(tmp_path / "model", tmp_path / "mlflow")

    from mlflow.models import Model as MlflowModel

    example = MlflowModel.load(tmp_path / "mlflow").load_input_example(str(tmp_path / "mlflow"))
    assert np.isfinite(Model(plan).predict(example)).tolist() == [True] * 3


def test_the_requirements_hold_every_package_that_scoring_imports(tmp_path):
    folder = stored_search(tmp_path).folder / "model"
    imported = set()
    for file in run("-c", SCORE_AND_LIST_FILES, folder, program=[sys.executable]).stdout.splitlines():
        imported |= set(re.findall(r"^(?:from|import) (\w+)", Path(file).read_text(), re.MULTILINE))
    distributions = packages_distributions()
    for module in imported - sys.stdlib_module_names - {"autoctr"}:
        assert {name.lower().replace("_", "-") for name in distributions[module]} & set(FOR_THE_PLAN), module
