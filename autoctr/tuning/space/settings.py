"""The parameters that a space can set, and the model and recipe that they stand for."""

from collections.abc import Mapping
from functools import cache
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, ValidationError, field_validator

from autoctr.config import Config, Value, describe_problem
from autoctr.features.catalogue import HISTORY_LENGTH
from autoctr.models.block import BLOCKS, block_class
from autoctr.models.cooccurrence import cooccurring_fields
from autoctr.models.spec import (
    CounterSpec,
    HeadsSpec,
    HistorySpec,
    NetworkSpec,
    RetrievalSettings,
    RetrievalSpec,
    towers_of,
)
from autoctr.models.trees import TreeInputs
from autoctr.rows import Dataset
from autoctr.tasks.outputs import Outputs
from autoctr.training.boosting import TreeLearner, TreeRecipe
from autoctr.training.learners import Learner, NetworkLearner
from autoctr.training.recipe import Recipe
from autoctr.training.retrieval import RetrievalLearner
from autoctr.tuning.interactions.settings import AutoFisSettings
from autoctr.tuning.record.findings import Findings
from autoctr.tuning.record.summary import NOTHING, RETRIEVAL_MODELS, TREES, architecture_of
from autoctr.tuning.sizing import field_sizes, heads_for

_GROUPS: dict[str, type[Config]] = {
    "gates": AutoFisSettings,
    "history": HistorySpec,
    "trees": TreeRecipe,
    "retrieval": RetrievalSettings,
}
_EMBEDDED = frozenset({"vectors", "flat", "products"})
_NEEDS_READER_OF = {
    **dict.fromkeys(["embedding_size", "history", "side_vectors", "cooccurrence"], _EMBEDDED),
    "input_dropout": frozenset({"flat"}),
    "sharing": frozenset({"flat", "vectors"}),
    **dict.fromkeys(["n_pairs", "n_triples"], frozenset({"flat", "products"})),
    **dict.fromkeys(["rates", "counts", "numbers", "past", "signal_scale"], frozenset({"flat", "linear"})),
}
_NEEDS_CHOICE = {
    "l1": ("optimiser", ["ftrl"]),
    "experts": ("sharing", ["mmoe"]),
    "expert_width": ("sharing", ["mmoe", "ple"]),
    "history.softmax": ("history.encoder", ["din"]),
    "history.auxiliary": ("history.encoder", ["dien"]),
    **{
        f"history.{key}": ("history.encoder", ["transformer"])
        for key in ("heads", "depth", "segment", "memory")
    },
}
_OF_RETRIEVERS = {
    "history.encoder": ["two_towers"],
    "retrieval.negatives": ["two_towers", "sasrec"],
    **{f"history.{key}": ["sasrec"] for key in ("heads", "depth")},
    **{f"retrieval.{key}": ["tdm"] for key in ("tree", "reclusterings", "beam", "level_negatives")},
}


class TrialSettings(Recipe):
    model: str = "deepfm"
    """A named model, blocks joined by `+`, `>` and `&`, `trees`, or a retrieval model."""
    beside: str = NOTHING
    """More blocks, set side by side with the model's."""
    embedding_size: int = Field(8, ge=1, le=1024)
    min_count: PositiveInt = 2
    """A value seen fewer times shares the embedding of unseen values."""
    max_rows: PositiveInt | None = None
    """On a larger table, it does the work of one this size. The schedule sets it."""
    rates: bool = True
    """Whether each value's target encoding is an input."""
    counts: bool = True
    """Whether each value's count is an input."""
    numbers: Literal["buckets", "ranks", "piecewise"] = "ranks"
    """A number is its bucket; `ranks` adds its rank; `piecewise` also embeds a piecewise-linear code."""
    side_vectors: bool = True
    """Whether the schema's pretrained `vectors` are read."""
    cooccurrence: bool = False
    """Whether a value's embedding also learns from which other values it shares rows with."""
    past: bool | None = None
    """Whether counters are read; by default, if there is a feedback delay."""
    signal_scale: PositiveFloat = 1
    """Multiplies rates, counts, ranks and counters. At 1 they can drown embeddings that `l2` keeps small."""
    input_dropout: float = Field(0, ge=0, lt=1)
    """It helps where labels are noisy and fields many."""
    n_features: NonNegativeInt | None = None
    """How many built features are read, strongest first; by default all."""
    n_crosses: NonNegativeInt = 0
    """How many found crosses become fields."""
    n_pairs: NonNegativeInt | None = None
    """How many found pairs are used; unset, an Auto model searches `gates`."""
    n_triples: NonNegativeInt = 0
    """How many found triples are used."""
    sharing: Literal["bottom", "mmoe", "ple"] = "bottom"
    """How several labels share the towers."""
    experts: int = Field(2, ge=1, le=16)
    """For each tower, under `mmoe`."""
    expert_width: int = Field(32, ge=0, le=1024)
    """With 0, an expert is a copy of the whole tower."""
    esmm: bool = True
    """Whether a funnel's step is learned given the step before."""
    gates: AutoFisSettings = AutoFisSettings(order=2)
    history: HistorySpec = HistorySpec()
    trees: TreeRecipe = TreeRecipe()
    retrieval: RetrievalSettings = RetrievalSettings()
    blocks: dict[str, dict[str, Any]] = {}  # noqa: RUF012

    @field_validator("model", "beside")
    @classmethod
    def _is_known(cls, model: str, context: Any) -> str:
        model = " ".join(model.lower().split())
        if model not in ([NOTHING] if context.field_name == "beside" else [TREES, *RETRIEVAL_MODELS]):
            towers_of(model)
        return model

    @field_validator("blocks")
    @classmethod
    def _typed(cls, blocks: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
        typed = {}
        for kind, settings in blocks.items():
            try:
                typed[kind] = block_class(kind).Settings.model_validate(settings).model_dump()
            except ValidationError as error:
                raise ValueError(f"{kind}.{describe_problem(error)}") from None
        return typed

    @classmethod
    def from_parameters(cls, parameters: Mapping[str, Value]) -> Self:
        nested: dict[str, Any] = {group: {} for group in (*_GROUPS, "blocks")}
        nested["gates"]["order"] = 2
        for name, value in parameters.items():
            group, _, key = name.rpartition(".")
            if not group:
                nested[key] = value
            elif group in _GROUPS:
                nested[group][key] = value
            else:
                nested["blocks"].setdefault(group, {})[key] = value
        return cls.model_validate(nested)

    def value_of(self, parameter: str) -> Value:
        group, _, key = parameter.rpartition(".")
        if group in self.blocks:
            return self.blocks[group][key]
        return getattr(getattr(self, group) if group else self, key)

    @property
    def recipe(self) -> Recipe:
        return Recipe(**{name: getattr(self, name) for name in Recipe.model_fields})

    @property
    def architecture(self) -> str:
        return architecture_of({"model": self.model, "beside": self.beside})

    @property
    def searches_gates(self) -> bool:
        return "gates" in kinds_of(self.architecture) and self.n_pairs is None

    def learner(self, data: Dataset, findings: Findings) -> Learner:
        if self.max_rows and self.max_rows < len(data.train) and self.model != TREES:
            # It draws from all rows, since new ones teach more than repeats. Counts are of all rows too.
            epochs = self.epochs * self.max_rows / len(data.train)
            min_count = self.min_count * len(data.train) // self.max_rows
            return self.replace(max_rows=None, epochs=epochs, min_count=min_count).learner(data, findings)
        if self.model in RETRIEVAL_MODELS:
            return self._retrieval_learner(data)
        if self.model == TREES:
            fields = data.counts[: data.n_plain_fields + self.n_crosses]
            inputs = TreeInputs.of(fields, self._past(data), data.n_signals, self._unread(data))
            return TreeLearner(
                inputs=inputs, recipe=self.trees, listwise=self.listwise, max_rows=self.max_rows
            )
        return NetworkLearner(spec=self.network(data, findings), recipe=self.recipe)

    def _retrieval_learner(self, data: Dataset) -> RetrievalLearner:
        assert data.train.items is not None
        traits = data.train.items.traits
        spec = NetworkSpec(
            fields=field_sizes(data, min_count=0),
            towers=(),
            embedding_size=self.embedding_size,
            history=self.history.replace(length=min(self.history.length, HISTORY_LENGTH)),
            retrieval=RetrievalSpec(
                **dict(self.retrieval),
                family=self.model,
                n_item_traits=traits.max(initial=0),
                trait_places=traits.shape[1],
            ),
        )
        return RetrievalLearner(spec=spec, recipe=self.recipe)

    def _heads(self, outputs: Outputs) -> HeadsSpec | None:
        heads = heads_for(outputs, self.amount_loss)
        if heads is None or len(outputs) == 1:
            return heads
        return heads.replace(
            steps_before=outputs.steps_before if self.esmm else (),
            sharing=self.sharing,
            experts=self.experts if self.sharing == "mmoe" else 1,
            expert_width=0 if self.sharing == "bottom" else self.expert_width,
        )

    def _unread(self, data: Dataset) -> list[int]:
        return [] if self.n_features is None else data.built[self.n_features :]

    def _past(self, data: Dataset) -> CounterSpec | None:
        is_read = data.is_live if self.past is None else self.past
        return CounterSpec.of(data.counts[: data.n_plain_fields + self.n_crosses]) if is_read else None

    def network(self, data: Dataset, findings: Findings) -> NetworkSpec:
        tuples = findings.tuples(2)[: self.n_pairs or 0] + findings.tuples(3)[: self.n_triples]
        is_embedded = not _reads(self.architecture).isdisjoint(_EMBEDDED)
        numbers = self.numbers if suits("numbers", data) else "buckets"
        spec = NetworkSpec(
            fields=field_sizes(data, self.min_count, self.n_crosses),
            towers=towers_of(self.architecture, self.blocks),
            embedding_size=self.embedding_size if is_embedded else 0,
            rates=self.rates,
            counts=self.counts,
            numbers="ranks" if numbers == "piecewise" and not is_embedded else numbers,
            signal_scale=self.signal_scale,
            input_dropout=self.input_dropout,
            history=self.history if is_embedded and data.has_history else None,
            side_vectors=self.side_vectors and is_embedded,
            cooccurring=cooccurring_fields(data) if self.cooccurrence and is_embedded else (),
            past=None if _reads(self.architecture).isdisjoint(_NEEDS_READER_OF["past"]) else self._past(data),
            unread=self._unread(data),
            n_signals=data.n_signals,
            heads=self._heads(data.train.outputs),
        )
        return spec.with_tuples(sorted(tuples))


def parameter_names() -> list[str]:
    """Return every name that a space can set, such as `learning_rate` and `mlp.width`."""
    groups = {kind: block.Settings for kind, block in BLOCKS.items()} | _GROUPS
    names = [name for name in TrialSettings.model_fields if name not in (*groups, "blocks")]
    return names + [f"{group}.{key}" for group, settings in groups.items() for key in settings.model_fields]


def applies(parameter: str, drawn: Mapping[str, Value]) -> bool:
    """Whether the parameter changes anything after these choices; if not, the trial is not asked for it."""
    architecture = architecture_of({"model": TrialSettings.model_fields["model"].default, **drawn})
    group = parameter.partition(".")[0]
    if architecture == TREES:
        return group in ("model", TREES, "max_rows", "n_features", "n_crosses", "past", "listwise")
    if architecture in RETRIEVAL_MODELS:
        return architecture in _OF_RETRIEVERS.get(parameter, [architecture])
    if parameter in _NEEDS_CHOICE:
        deciding, needed = _NEEDS_CHOICE[parameter]
        if drawn.get(deciding) not in needed:
            return False
    if group in _NEEDS_READER_OF:
        return not _reads(architecture).isdisjoint(_NEEDS_READER_OF[group])
    return "." not in parameter or group in kinds_of(architecture)


def suits(parameter: str, data: Dataset) -> bool:
    """Whether the data has what the parameter is about."""
    outputs = data.train.outputs
    has = {
        **dict.fromkeys(["sharing", "experts", "expert_width", "side_weight"], len(outputs) > 1),
        "esmm": any(before is not None for before in outputs.steps_before),
        "amount_loss": any(task.kind == "amount" for task in outputs.tasks),
        "history.contrast": data.has_history and outputs.is_click,
        "history": data.has_history,
        "past": data.has_past,
        "n_features": bool(data.built),
        "listwise": data.train.groups is not None and outputs.is_click,
        "numbers": any(counts.is_number for counts in data.counts),
        "cooccurrence": bool(cooccurring_fields(data)),
        "side_vectors": any(counts.vector_width for counts in data.counts),
    }
    return has.get(parameter, has.get(parameter.partition(".")[0], True))


@cache
def kinds_of(architecture: str) -> tuple[str, ...]:
    if architecture in (TREES, *RETRIEVAL_MODELS):
        return ()
    return tuple(block.kind for tower in towers_of(architecture) for block in tower.blocks)


def _reads(architecture: str) -> frozenset[str]:
    return frozenset().union(*(BLOCKS[kind].reads for kind in kinds_of(architecture)))
