"""A network as data, which is saved with its weights, and the notation `linear + flat & inner > mlp`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

import autoctr.models.blocks  # noqa: F401  The built-in blocks register themselves.
from autoctr.config import Config, Value, import_plugin
from autoctr.errors import InputError, suggest
from autoctr.models.block import BLOCKS, Block, Shape, block_class
from autoctr.rows import (
    COUNT,
    MAX_LIST_LENGTH,
    N_PAST_SIGNALS,
    RATE,
    SIGNALS,
    VALUE,
    FieldCounts,
    FieldTuple,
    Rows,
    rate_signals,
)

if TYPE_CHECKING:
    from autoctr.packed import Stored

MODELS = {
    "lr": "linear",
    "fm": "linear + fm",
    "ffm": "linear + aware",
    "fwfm": "linear + weighted",
    "kfm": "linear + kernel",
    "nifm": "linear + pair_mlp",
    "afm": "linear + pair_attention",
    "mlp": "mlp",
    "ccpm": "convolution > mlp",
    "wide_deep": "linear + mlp",
    "deepfm": "linear + fm + mlp",
    "ipnn": "flat & inner > mlp",
    "kpnn": "flat & kernel > mlp",
    "pin": "product_nets > mlp",
    "dcnv2": "cross + mlp",
    "xdeepfm": "linear + cin + mlp",
    "autoint": "attention",
    "fibinet": "linear + bilinear > mlp",
    "masknet": "mask",
    "finalmlp": "streams",
    "autofm": "linear + gates",
    "autodeepfm": "linear + gates + mlp",
}


class BlockSpec(Config):
    kind: str
    settings: dict[str, Value] = {}  # noqa: RUF012
    plugin: str | None = None
    """The module that defines it, if that is not autoctr's."""

    @classmethod
    def of(cls, kind: str, **settings: Value) -> Self:
        """Make a spec with every setting written out, so that a stored network depends on no default."""
        block = block_class(kind)
        plugin = None if block.__module__.startswith("autoctr.") else block.__module__
        return cls(kind=kind, settings=block.Settings.model_validate(settings).model_dump(), plugin=plugin)

    @model_validator(mode="after")
    def _settings_are_the_blocks(self) -> Self:
        self.block.Settings.model_validate(self.settings)
        return self

    @property
    def block(self) -> type[Block]:
        if self.plugin and self.kind not in BLOCKS:
            import_plugin(self.plugin)
        return block_class(self.kind)

    def build(self, shape: Shape) -> Block:
        return self.block(self.block.Settings.model_validate(self.settings), shape)


class TowerSpec(Config):
    """A tower is a stack of stages, from the bottom up. A stage's outputs are the next one's flat input."""

    stages: tuple[tuple[BlockSpec, ...], ...]

    @classmethod
    def parse(cls, text: str, settings: Mapping[str, Mapping[str, Value]]) -> Self:
        stages = [[kind.strip() for kind in stage.split("&")] for stage in text.split(">")]
        for level, stage in enumerate(stages):
            for kind in stage:
                if kind not in BLOCKS:
                    raise InputError(f"unknown model or block {kind!r}; {suggest(kind, [*MODELS, *BLOCKS])}")
                if level > 0 and "flat" not in BLOCKS[kind].reads:
                    raise InputError(
                        f"{kind!r} reads the embeddings, so it cannot be stacked on another block"
                    )
        return cls(
            stages=[[BlockSpec.of(kind, **settings.get(kind, {})) for kind in stage] for stage in stages]
        )

    @property
    def blocks(self) -> list[BlockSpec]:
        return [block for stage in self.stages for block in stage]

    def __str__(self) -> str:
        return " > ".join(" & ".join(block.kind for block in stage) for stage in self.stages)


def towers_of(model: str, settings: Mapping[str, Mapping[str, Value]] | None = None) -> tuple[TowerSpec, ...]:
    """Parse a model, in which `+` sets towers side by side, `>` stacks, and `&` joins outputs."""
    parts = [MODELS.get(part.strip(), part) for part in model.lower().split("+")]
    towers = [TowerSpec.parse(text, settings or {}) for text in "+".join(parts).split("+")]
    return tuple({str(tower): tower for tower in towers}.values())


class FieldSize(Config):
    """Says how many table rows a field has. The first is for rare and unseen values."""

    ids: PositiveInt
    tokens: NonNegativeInt = 0
    is_number: bool = False
    history_of: int | None = None
    vector_width: NonNegativeInt = 0


class HistorySpec(Config):
    encoder: Literal["sum", "mean", "recent", "din", "dien", "transformer"] = "mean"
    """What turns the events into one vector."""
    length: int = Field(16, ge=1, le=MAX_LIST_LENGTH)
    """How many events are read."""
    contrast: NonNegativeFloat = 0
    """The weight of a loss under which a clicked row's history picks its candidate out of the batch's."""
    softmax: bool = False
    """DIN: whether the events' weights sum to 1."""
    auxiliary: NonNegativeFloat = 1
    """DIEN: the weight of the loss for predicting each next event."""
    heads: PositiveInt = 2
    """The Transformer's."""
    depth: PositiveInt = 1
    """The Transformer's."""
    segment: PositiveInt = 32
    """How many events the Transformer reads at a time."""
    memory: NonNegativeInt = 32
    """How many events before a segment the Transformer sees."""


class CounterSpec(Config):
    """Which counters a model reads, and what it leaves out in return."""

    followed: tuple[int, ...]
    """These fields' counters replace their target encodings."""
    short_lived: tuple[int, ...] = ()
    """These fields' values all count as unseen: a model would learn them by heart, and then miss them."""

    @classmethod
    def of(cls, fields: Sequence[FieldCounts]) -> Self | None:
        followed = [index for index, field in enumerate(fields) if field.has_past]
        short_lived = [index for index, field in enumerate(fields) if field.is_short_lived]
        return cls(followed=followed, short_lived=short_lived) if followed else None

    @property
    def width(self) -> int:
        return len(self.followed) * N_PAST_SIGNALS

    def keeps(self, field: int, signal: int) -> bool:
        return field not in self.short_lived and not (signal == RATE and field in self.followed)

    def signals_of(self, rows: Rows) -> "list[Stored]":
        signals = [field.stored("past") for field in rows.fields if field.has_past]
        return signals[: len(self.followed)]


class HeadsSpec(Config):
    """The outputs of a network that has more than one."""

    widths: tuple[PositiveInt, ...]
    """Each label's number of logits."""
    shapes: tuple[NonNegativeInt, ...]
    """Each label's further outputs, which only its loss reads."""
    steps_before: tuple[int | None, ...] = ()
    """ESMM: for each label, the one whose probability is a factor of its own."""
    sharing: Literal["bottom", "mmoe", "ple"] = "bottom"
    experts: PositiveInt = 2
    """How many experts all labels share. PLE adds one for each label."""
    expert_width: NonNegativeInt = 0
    """With 0, an expert is a copy of its tower."""

    @property
    def n_outputs(self) -> int:
        return sum(self.widths) + sum(self.shapes)


class RetrievalSettings(Config):
    negatives: NonNegativeInt = 1024
    """The items drawn for each step's softmax; 0 takes all."""
    temperature: NonNegativeFloat = 0.1
    """Vectors have length 1, and their product is divided by this. With 0, they keep their lengths."""
    dropout: float = Field(0.3, ge=0, lt=1)
    """Dropout within the encoder of a user's events."""
    tree: Literal["learned", "random"] = "learned"
    """TDM's first tree: from the item vectors of a short run of two towers, or by chance."""
    reclusterings: NonNegativeInt = 1
    """How often that tree is built again from its own leaves."""
    beam: PositiveInt = 128
    """The nodes that TDM's search keeps on each level."""
    level_negatives: PositiveInt = 8
    """How many nodes TDM draws on each level. The leaves get sixteen times as many."""


class RetrievalSpec(RetrievalSettings):
    family: Literal["two_towers", "sasrec", "tdm"]
    n_item_traits: NonNegativeInt
    trait_places: NonNegativeInt


class NetworkSpec(Config):
    fields: tuple[FieldSize, ...]
    towers: tuple[TowerSpec, ...]
    """They stand side by side, and their logits are added."""
    embedding_size: NonNegativeInt
    rates: bool = False
    counts: bool = False
    numbers: Literal["buckets", "ranks", "piecewise"] = "buckets"
    """A number always has its bucket. `ranks` adds its rank as a signal, and `piecewise` embeds that too."""
    signal_scale: float = 1
    input_dropout: float = 0
    history: HistorySpec | None = None
    side_vectors: bool = False
    cooccurring: tuple[int, ...] = ()
    """The fields whose embeddings learn from co-occurrence. Only training reads this."""
    past: CounterSpec | None = None
    unread: tuple[int, ...] = ()
    """The fields that it does without. Their values all count as unseen, and their signals as zero."""
    pairs: tuple[FieldTuple, ...] = ()
    triples: tuple[FieldTuple, ...] = ()
    n_signals: int = len(SIGNALS)
    """How many signals the data has for each field."""
    heads: HeadsSpec | None = None
    retrieval: RetrievalSpec | None = None
    """Set for a `Retriever`, which has no towers of blocks."""

    @property
    def blocks(self) -> list[BlockSpec]:
        return [block for tower in self.towers for block in tower.blocks]

    @property
    def signals(self) -> tuple[int, ...]:
        used = dict.fromkeys(rate_signals(self.n_signals), self.rates)
        used |= {COUNT: self.counts, VALUE: self.numbers != "buckets"}
        return tuple(signal for signal, is_used in used.items() if is_used)

    @property
    def histories(self) -> dict[int, int]:
        """Maps each history that is read to the field whose values it holds."""
        owners = {index: field.history_of for index, field in enumerate(self.fields)}
        return {index: owner for index, owner in owners.items() if owner is not None and self.history}

    @property
    def with_vectors(self) -> list[int]:
        return [index for index, field in enumerate(self.fields) if field.vector_width and self.side_vectors]

    @property
    def tuples(self) -> tuple[FieldTuple, ...]:
        return self.pairs + self.triples

    def with_tuples(self, tuples: list[FieldTuple]) -> "NetworkSpec":
        return self.replace(
            pairs=tuple(fields for fields in tuples if len(fields) == 2),
            triples=tuple(fields for fields in tuples if len(fields) == 3),
        )
