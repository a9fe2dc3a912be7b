"""The contract of a family of models, and the family of networks that score rows."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple, Self, cast

import numpy as np
import torch
from torch import Tensor

from autoctr.config import Config
from autoctr.features.categories import Vocabulary
from autoctr.features.encoder import Encoder
from autoctr.models.batch import Batch
from autoctr.models.network import Network, NetworkPredictor
from autoctr.models.predictor import Predictor
from autoctr.models.spec import BlockSpec, FieldSize, NetworkSpec
from autoctr.models.widening import widened
from autoctr.rows import Dataset, FieldTuple, Rows
from autoctr.training.loop import Training
from autoctr.training.metrics import N_VALIDATIONS
from autoctr.training.recipe import MIN_STEPS, Recipe
from autoctr.training.run import Run, RunOptions

_WORK_OF_ACTIVATION = 30
"""Writing a number to memory and reading it back takes about as long as this many multiplications."""


class StandIn(NamedTuple):
    """An untrained model that takes as long to score as the trained one will."""

    predictor: Predictor
    n_missing_bytes: int


class Outline(NamedTuple):
    """A model as the report draws it."""

    inputs: list[str]
    towers: list[list[list[tuple[str, str]]]]
    """Each block's kind and settings, by tower and stage."""


class Learner(Config):
    """All that decides a model but its rows and its seed, as data that can be sent to a worker.

    A predictor that is passed as `trained` or `start` is of the learner's own family.
    """

    uses_card: ClassVar[bool] = True
    """Whether its runs gain from a GPU."""

    @property
    @abstractmethod
    def n_fields(self) -> int:
        """Its models read this many of the encoder's first fields."""

    @abstractmethod
    def run_on(self, train: Rows, valid: Rows, options: RunOptions, start: Predictor | None = None) -> Run:
        """A run that has not begun. It goes on from `start`, which `carried_over` has made to suit it."""

    # What a search asks before a trial.

    def work(self) -> float:
        """The multiplications that a whole run costs for each training row, or 0 if it is not limited."""
        return 0

    def stand_in(self) -> StandIn | None:
        """None if only training tells the model's footprint. Finishing then holds it to the limits."""
        return None

    @property
    def tuples(self) -> Sequence[FieldTuple]:
        """The pairs and triples of fields that its models multiply."""
        return ()

    def with_tuples(self, select: Callable[[NetworkSpec], Sequence[FieldTuple]]) -> Self:
        """The learner with the tuples that `select` finds for its network, if it can use any."""
        return self

    # What a promotion asks.

    @property
    def most_rows(self) -> float:
        """It has no use for more training rows than this."""
        return math.inf

    def grown_from(self, smaller: Predictor, data: Dataset, seed: int) -> tuple[Self, Predictor | None]:
        """The learner and its start, to go on from a smaller model. Without a start, it learns anew."""
        return self, None

    # What training again asks.

    def shaped_like(self, trained: Predictor, data: Dataset) -> Self:
        """The learner, which was made for `data`, with the inputs and interactions that `trained` has."""
        return self

    def with_fields_of(self, trained: Predictor, data: Dataset, kept: Sequence[int]) -> Self:
        """As `shaped_like`, for `data` that has only these of the fields that `trained` knew."""
        return self

    def repeating(self, trained: Predictor, validation: int) -> Self:
        """For a run that no rows judge, and that ends where `trained` did: at this validation."""
        return self

    def topping_up(self, n_rows: int) -> Self | None:
        """For a short run over a few added rows that no rows judge. None if the family gains nothing so."""
        return None

    def going_on(self, rate_share: float) -> Self:
        """For a warm start, at this share of the learning rate."""
        raise NotImplementedError

    def carried_over(self, trained: Predictor, old: Encoder, new: Encoder, shift: float) -> Predictor:
        """The same function of the values, for an encoder of more rows, with `shift` added to its logits."""
        raise NotImplementedError

    def outline(self, trained: Predictor, fields: list[str]) -> Outline:
        """`fields` says how many of each sort it reads."""
        return Outline(fields, [[[(trained.kind, "")]]])


class NetworkLearner(Learner):
    spec: NetworkSpec
    recipe: Recipe

    @property
    def n_fields(self) -> int:
        return len(self.spec.fields)

    def run_on(
        self, train: Rows, valid: Rows, options: RunOptions, start: Predictor | None = None
    ) -> Training:
        network = _network_of(start) if start else None
        return Training(self.spec, self.recipe, train, valid, options, start=network)

    def work(self) -> float:
        """Lists and histories are not counted."""
        fields = tuple(FieldSize(ids=1, is_number=field.is_number) for field in self.spec.fields)
        plain = self.spec.replace(fields=fields, history=None, side_vectors=False)
        return self.recipe.epochs * work_of(plain)

    def stand_in(self) -> StandIn:
        """It gets one table row a field, since all may be too many."""
        fields = tuple(field.replace(ids=1, tokens=min(1, field.tokens)) for field in self.spec.fields)
        network = Network(self.spec.replace(fields=fields)).eval()
        table = network.embedding.table
        n_missing_rows = sum(field.ids + field.tokens for field in self.spec.fields) - len(table)
        return StandIn(NetworkPredictor(network), n_missing_rows * table[0].nbytes)

    @property
    def tuples(self) -> Sequence[FieldTuple]:
        return (*self.spec.pairs, *self.spec.triples)

    def with_tuples(self, select: Callable[[NetworkSpec], Sequence[FieldTuple]]) -> Self:
        return self.replace(spec=self.spec.with_tuples(sorted(select(self.spec))))

    def grown_from(self, smaller: Predictor, data: Dataset, seed: int) -> tuple[Self, Predictor | None]:
        """It keeps the tuples. The table already holds what co-occurrence taught."""
        old = _network_of(smaller)
        spec = self.spec.with_tuples(list(old.spec.tuples)).replace(cooccurring=())
        torch.manual_seed(seed)
        new = Network(spec)
        if (len(spec.fields), len(new.embedding.spreads)) != (
            len(old.spec.fields),
            len(old.embedding.spreads),
        ):
            return self.replace(spec=spec), None
        return self.replace(spec=spec), NetworkPredictor(widened(old, new))

    def shaped_like(self, trained: Predictor, data: Dataset) -> Self:
        spec = _network_of(trained).spec
        spec = spec.replace(
            fields=self.spec.fields,
            cooccurring=self.spec.cooccurring,
            n_signals=data.n_signals,
            heads=spec.heads and spec.heads.replace(widths=data.train.outputs.widths),
        )
        return self.replace(spec=spec)

    def with_fields_of(self, trained: Predictor, data: Dataset, kept: Sequence[int]) -> Self:
        spec = self.shaped_like(trained, data).spec
        tuples = [tuple(map(kept.index, fields)) for fields in spec.tuples if set(fields) <= set(kept)]
        spec = spec.replace(
            past=spec.past and self.spec.past,
            history=spec.history if data.has_history else None,
            unread=self.spec.unread,
        )
        return self.replace(spec=spec.with_tuples(tuples))

    def repeating(self, trained: Predictor, validation: int) -> Self:
        """A run that stops while its rate is high ends on a random swing, so its last quarter is averaged."""
        share = validation / N_VALIDATIONS
        if share == 1 and self.recipe.schedule != "constant":
            return self
        averaging = max(self.recipe.averaging, 1 - 0.75 * share)
        return self.replace(recipe=self.recipe.replace(averaging=averaging))

    def topping_up(self, n_rows: int) -> Self:
        batch_size = min(self.recipe.batch_size, max(2, n_rows // MIN_STEPS))
        return self.replace(recipe=self.recipe.replace(batch_size=batch_size, schedule="cosine", averaging=0))

    def going_on(self, rate_share: float) -> Self:
        """A penalty on the table would erase every value that the new rows lack.

        The table already holds what co-occurrence taught.
        """
        rate = rate_share * self.recipe.learning_rate
        recipe = self.recipe.replace(l2=0, row_decay=0, learning_rate=rate, epochs=1)
        return self.replace(spec=self.spec.replace(cooccurring=()), recipe=recipe)

    @torch.no_grad()
    def carried_over(self, trained: Predictor, old: Encoder, new: Encoder, shift: float) -> Predictor:
        """A new value starts from the embedding of unseen ones."""
        network = _network_of(trained)
        larger = Network(self.spec)
        rows = []
        for section, (before, after) in enumerate(zip(self._sections(old), self._sections(new), strict=True)):
            old_ids = np.append(0, before.lookup(after.keys[: int(larger.embedding.sizes[section]) - 1]))
            rows.append(network.embedding.rows(torch.from_numpy(old_ids), section))
        larger.load_state_dict(network.state_dict() | {"embedding.table": torch.cat(rows)})
        larger.bias.data += shift
        return NetworkPredictor(larger.eval())

    def _sections(self, encoder: Encoder) -> list[Vocabulary]:
        """Return the vocabularies in the order of their sections in the embedding table."""
        fields = encoder.fields[: self.n_fields]
        lists = [values for field in fields if (values := field.feature.list_values) is not None]
        return [field.vocabulary for field in fields] + lists

    def outline(self, trained: Predictor, fields: list[str]) -> Outline:
        spec = _network_of(trained).spec
        heads = spec.heads
        inputs = {
            f"embeddings of {spec.embedding_size}": spec.embedding_size,
            "target encoding": spec.rates,
            "counts": spec.counts,
            f"counters of {spec.past and len(spec.past.followed)} fields": spec.past,
            "piecewise-linear numbers": spec.numbers == "piecewise",
            f"history by {spec.history and spec.history.encoder}": spec.history,
            f"co-occurrence of {len(spec.cooccurring)} fields": spec.cooccurring,
            "side vectors": spec.with_vectors,
            f"labels share by {heads and heads.sharing}": heads and len(heads.widths) > 1,
            f"{len(spec.pairs)} pairs": spec.pairs,
            f"{len(spec.triples)} triples": spec.triples,
        }
        towers = [[list(map(_described, stage)) for stage in tower.stages] for tower in spec.towers]
        return Outline(fields + [text for text, is_used in inputs.items() if is_used], towers)


def _network_of(predictor: Predictor) -> Network:
    return cast(NetworkPredictor, predictor).network


def _described(block: BlockSpec) -> tuple[str, str]:
    shown = {
        name: round(value, 2) if isinstance(value, float) else value
        for name, value in block.settings.items()
        if name in block.block.SPACE
    }
    return block.kind, ", ".join(f"{name} {value}" for name, value in shown.items())


def work_of(spec: NetworkSpec) -> float:
    """The work for one row, counted on a dry run so that any block has a figure.

    It is a multiplication for each weight, and more for each number that is kept for the backward pass.
    """
    with torch.random.fork_rng(devices=[]):
        network = Network(spec)

    def n_kept(n_rows: int) -> int:
        sizes = []

        def note(tensor: Tensor) -> Tensor:
            sizes.append(tensor.numel())
            return tensor

        ids = torch.zeros(n_rows, len(spec.fields), dtype=torch.int32)
        signals = torch.zeros(*ids.shape, len(spec.signals))
        past = torch.zeros(n_rows, spec.past.width) if spec.past else None
        with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            network(Batch(ids, signals, {}, torch.zeros(n_rows), past=past))
        return sum(sizes)

    n_activations = n_kept(3) - n_kept(2) + network.embedding.table.numel()
    return (
        sum(weights.numel() for weights in network.towers.parameters()) + _WORK_OF_ACTIVATION * n_activations
    )
