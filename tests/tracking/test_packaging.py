import numpy as np
import pytest

from autoctr.data.readers.table import ArrowTable
from autoctr.models.network import Network
from autoctr.serving.folder import save_models
from autoctr.serving.model import Model, Part
from autoctr.tracking.packaging import save_mlflow_model
from tests.support import prepare_data, real_data, spec_and_recipe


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
    model = Model(prepared.encoder, [Part(1, Network(spec_and_recipe(prepared.dataset, "lr")[0]).eval(), {})])
    save_models(tmp_path / "model", {"winner": model}, prepared.examples)
    save_mlflow_model(tmp_path / "model", tmp_path / "mlflow")

    from mlflow.models import Model as MlflowModel

    example = MlflowModel.load(tmp_path / "mlflow").load_input_example(str(tmp_path / "mlflow"))
    expected = model.predict_table(ArrowTable(prepared.examples.content[:3]))
    np.testing.assert_allclose(model.predict(example), expected)
