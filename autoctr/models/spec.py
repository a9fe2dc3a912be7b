"""A network as data. It is saved with the weights, and is all that is needed to rebuild them."""

from pydantic import NonNegativeInt, PositiveInt

from autoctr.config import Config
from autoctr.data.arrays import COUNT, RATE, VALUE
from autoctr.models.blocks import BlockSpec

FieldTuple = tuple[int, ...]


class FieldSize(Config):
    """How many table rows a field has. The first is for rare and unseen values."""

    ids: PositiveInt
    tokens: NonNegativeInt = 0


class NetworkSpec(Config):
    fields: tuple[FieldSize, ...]
    blocks: tuple[BlockSpec, ...]
    """Side by side: their logits are added."""
    embedding_size: NonNegativeInt
    rates: bool = False
    counts: bool = False
    values: bool = False
    pairs: tuple[FieldTuple, ...] = ()
    triples: tuple[FieldTuple, ...] = ()

    @property
    def signals(self) -> tuple[int, ...]:
        used = {RATE: self.rates, COUNT: self.counts, VALUE: self.values}
        return tuple(signal for signal, is_used in used.items() if is_used)

    @property
    def tuples(self) -> tuple[FieldTuple, ...]:
        return self.pairs + self.triples

    def with_tuples(self, tuples: list[FieldTuple]) -> "NetworkSpec":
        return self.replace(
            pairs=tuple(fields for fields in tuples if len(fields) == 2),
            triples=tuple(fields for fields in tuples if len(fields) == 3),
        )
