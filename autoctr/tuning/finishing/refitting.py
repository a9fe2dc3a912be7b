"""Trains a model's networks again on new rows, with no search."""

import numpy as np
import torch

from autoctr.data.encoding.encoder import Encoder
from autoctr.data.encoding.vocabulary import Vocabulary
from autoctr.data.prepared.folder import Prepared
from autoctr.models.network import Network
from autoctr.models.predictor import NetworkPredictor
from autoctr.models.spec import NetworkSpec
from autoctr.serving.model import Model, Part
from autoctr.serving.shares import expected_shares
from autoctr.training.loop import RunOptions, Training
from autoctr.tuning.finishing.calibrating import calibration_for
from autoctr.tuning.sizing import field_sizes
from autoctr.tuning.space.settings import TrialSettings

_WARM_RATE_SHARE = 0.3


def refit_part(part: Part, old: Encoder, prepared: Prepared, is_warm: bool, run_options: RunOptions) -> Part:
    assert isinstance(part.predictor, NetworkPredictor)
    network = part.predictor.network
    data = prepared.dataset
    settings = TrialSettings.from_parameters(part.parameters)
    n_crosses = len(network.spec.fields) - data.n_plain_fields
    spec = network.spec.replace(fields=field_sizes(data, settings.min_count, n_crosses))
    recipe = settings.recipe
    start = None
    if is_warm:
        # A penalty on the table would erase every value that the new rows lack.
        rate = _WARM_RATE_SHARE * recipe.learning_rate
        recipe = recipe.replace(l2=0, row_decay=0, learning_rate=rate, epochs=min(1, recipe.epochs))
        start = grown(network, spec, old, prepared.encoder)
    training = Training(spec, recipe, data.train, data.valid, run_options, start=start)
    training.finish()
    return Part(part.weight, training.predictor, part.parameters)


def calibrated(parts: list[Part], prepared: Prepared) -> Model:
    valid = prepared.dataset.valid
    calibration = calibration_for(valid, Model(prepared.encoder, parts).logits(valid))
    return Model(prepared.encoder, parts, calibration, expected=expected_shares(prepared.encoder, valid))


@torch.no_grad()
def grown(network: Network, spec: NetworkSpec, old: Encoder, new: Encoder) -> Network:
    """The same function over the new ids: a new value starts from the embedding of unseen ones."""
    larger = Network(spec)
    table = network.embedding
    rows = []
    for section, (before, after) in enumerate(zip(_sections(old, spec), _sections(new, spec), strict=True)):
        old_ids = np.append(0, before.lookup(after.keys[: int(larger.embedding.sizes[section]) - 1]))
        rows.append(table.rows(torch.from_numpy(old_ids), section))
    larger.load_state_dict(network.state_dict() | {"embedding.table": torch.cat(rows)})
    return larger


def _sections(encoder: Encoder, spec: NetworkSpec) -> list[Vocabulary]:
    """Return the vocabularies in the order of their sections in the embedding table."""
    fields = encoder.fields[: len(spec.fields)]
    lists = [own.tokens for own in fields if own.tokens is not None and own.field.kind == "list"]
    return [own.vocabulary for own in fields] + lists
