"""Trains a model's members again on other rows, with no search."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch

from autoctr.dataset.prepared import Prepared
from autoctr.features.categories import Vocabulary
from autoctr.features.encoder import Encoder
from autoctr.features.target_encoding import count_of_signal, count_signal
from autoctr.models.network import Network
from autoctr.models.predictor import NetworkPredictor, Predictor
from autoctr.models.spec import NetworkSpec
from autoctr.models.trees import Forest, TreesPredictor
from autoctr.monitoring.shares import expected_shares
from autoctr.rows import COUNT, Dataset
from autoctr.runtime.model import Model, Part, Weight
from autoctr.tasks.outputs import Outputs
from autoctr.training.learners import Learner, NetworkLearner, TreeLearner
from autoctr.training.run import RunOptions
from autoctr.tuning.finishing.calibrating import calibration_for
from autoctr.tuning.sizing import field_sizes
from autoctr.tuning.space.settings import TrialSettings

_WARM_RATE_SHARE = 0.3


def refitted(
    old: Model, prepared: Prepared, is_warm: bool, run_options: RunOptions, announce: Callable[[str], None]
) -> Model:
    """The model's members, with the weights that they had, trained and calibrated on other data."""
    members = old.parts if is_warm else without_copies(old.parts)
    parts = []
    for number, part in enumerate(members, start=1):
        announce(f"Training model {number} of {len(members)}")
        own = replace(run_options, seed=run_options.seed + number)
        part = part.weighted(_for_outputs(part.weight, old.outputs, prepared.encoder.outputs))
        parts.append(_refit_part(part, old.encoder, prepared, is_warm, own))
    valid = prepared.dataset.valid
    calibration = calibration_for(valid, Model(prepared.encoder, parts).logits(valid))
    return Model(
        prepared.encoder, parts, calibration, expected_shares(prepared.encoder, valid), old.importances
    )


def _for_outputs(weight: Weight, old: Outputs, new: Outputs) -> Weight:
    """A label that has gained classes has more logits to weigh."""
    return new.per_logit(weight[np.cumsum(old.widths) - 1]) if isinstance(weight, np.ndarray) else weight


def _refit_part(part: Part, old: Encoder, prepared: Prepared, is_warm: bool, run_options: RunOptions) -> Part:
    """The part trained on the new training rows, as far as the new validation rows say."""
    data = prepared.dataset
    learner = learner_of(part, data)
    start = None
    if is_warm:
        start = carried_over(part.predictor, learner, old, prepared.encoder)
        learner = learner.going_on(_WARM_RATE_SHARE)
    run = learner.run_on(data.train, data.valid, run_options, start)
    run.finish()
    return replace(part, predictor=run.predictor, validation=run.best.validation)


def without_copies(parts: Sequence[Part]) -> list[Part]:
    """One part for each recipe. A winner may hold several, of other seeds or folds, whose weights add up."""
    merged: dict[str, Part] = {}
    for part in parts:
        first = merged.setdefault(str(part.parameters), part.weighted(0))
        merged[str(part.parameters)] = first.weighted(first.weight + part.weight)
    return list(merged.values())


def learner_of(part: Part, data: Dataset) -> NetworkLearner | TreeLearner:
    """What trains a model like this one, with the same interactions, on other data."""
    settings = TrialSettings.from_parameters(part.parameters)
    predictor = part.predictor
    if isinstance(predictor, NetworkPredictor):
        fields = field_sizes(data, settings.min_count, predictor.n_fields - data.n_plain_fields)
        spec = predictor.network.spec
        spec = spec.replace(
            fields=fields,
            cooccurring=settings.cooccurring(data),
            n_signals=data.n_signals,
            heads=spec.heads and spec.heads.replace(widths=data.train.outputs.widths),
        )
        return NetworkLearner(spec=spec, recipe=settings.recipe)
    return settings.tree_learner(data, predictor.n_fields, predictor.past)


def carried_over(predictor: Predictor, learner: Learner, old: Encoder, new: Encoder) -> Predictor:
    """The same function of the values, for an encoder of more rows, which may be sampled otherwise."""
    shift = math.log(old.schema.negative_rate / new.schema.negative_rate)
    if isinstance(predictor, TreesPredictor):
        return _with_new_counts(predictor, old, new, shift)
    assert isinstance(predictor, NetworkPredictor)
    assert isinstance(learner, NetworkLearner)
    network = grown(predictor.network, learner.spec, old, new)
    network.bias.data += shift
    return NetworkPredictor(network.eval())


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


def _with_new_counts(trees: TreesPredictor, old: Encoder, new: Encoder, shift: float) -> TreesPredictor:
    """Thresholds on counts grow with the rows, and tokens get their new ids."""
    growth = new.fields[0].tallies[:, 0].sum(dtype=float) / old.fields[0].tallies[:, 0].sum(dtype=float)
    counts = [place for place, (_, signal) in enumerate(trees.inputs.signals) if signal == COUNT]
    forests = []
    for forest in trees.forests:
        arrays = {name: tensor.numpy().copy() for name, tensor in forest.state_dict().items()}
        is_count = np.isin(arrays["columns"], counts)
        thresholds = arrays["thresholds"]
        thresholds[is_count] = count_signal(growth * count_of_signal(thresholds[is_count]))
        arrays["values"][0] += shift  # The first root is a constant.
        forests.append(Forest(**arrays))
    tokens = []
    for field, token in trees.inputs.tokens:
        before, after = old.fields[field].tokens, new.fields[field].tokens
        assert before is not None
        assert after is not None
        tokens.append((field, int(after.lookup(before.keys_of(np.array([token])))[0])))
    return TreesPredictor(trees.inputs.replace(tokens=tuple(tokens)), *forests)
