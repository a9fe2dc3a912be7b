"""A model that is trained in process, for tests of how rows are read."""

from autoctr.api.model import Model
from autoctr.runtime.plan import Part, ScoringPlan
from autoctr.training.loop import Training
from autoctr.training.run import RunOptions
from tests.support import spec_and_recipe


def brief_model(prepared):
    data = prepared.dataset
    spec, recipe = spec_and_recipe(data, "deepfm", epochs=1)
    training = Training(spec, recipe, data.train, data.valid, RunOptions())
    training.finish()
    return Model(ScoringPlan(prepared.encoder, [Part(1, training.predictor, {})]))
