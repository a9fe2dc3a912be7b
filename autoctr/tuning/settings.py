"""The parameters that a space can set, and the network and recipe that they stand for."""

from typing import Any, Self

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator

from autoctr.config import Config
from autoctr.data.arrays import Dataset
from autoctr.errors import suggest
from autoctr.models.blocks import BlockSpec, CrossSpec, FmSpec, GatesSpec, LinearSpec, MlpSpec
from autoctr.models.spec import NetworkSpec
from autoctr.training.recipe import Recipe
from autoctr.tuning.interactions.findings import Findings
from autoctr.tuning.interactions.settings import AutoFisSettings
from autoctr.tuning.sizing import field_sizes

MODELS = {
    "lr": ("linear",),
    "fm": ("linear", "fm"),
    "mlp": ("mlp",),
    "deepfm": ("linear", "fm", "mlp"),
    "dcnv2": ("cross", "mlp"),
    "autofm": ("linear", "gates"),
    "autodeepfm": ("linear", "gates", "mlp"),
}
"""Each named model is a list of blocks."""

_BLOCKS_THAT_READ = {
    "embedding_size": {"fm", "gates", "mlp", "cross"},
    "n_pairs": {"gates", "mlp"},
    "n_triples": {"gates", "mlp"},
    "gates": {"gates"},
    "mlp": {"mlp"},
    "cross": {"cross"},
}
_DERIVED = {"kind", "reads_products"}

Value = bool | int | float | str


class TrialSettings(Recipe):
    model: str = "deepfm"
    embedding_size: int = Field(8, ge=1, le=1024)
    min_count: PositiveInt = 2
    """A value seen fewer times shares the embedding of unseen values."""
    rates: bool = True
    counts: bool = True
    n_crosses: NonNegativeInt = 0
    n_pairs: NonNegativeInt | None = None
    """How many of the first stage's pairs are used. Without it, an Auto model searches its own gates."""
    n_triples: NonNegativeInt = 0
    gates: AutoFisSettings = AutoFisSettings(order=2)
    mlp: MlpSpec = MlpSpec()
    cross: CrossSpec = CrossSpec()

    @field_validator("model")
    @classmethod
    def _is_known(cls, model: str) -> str:
        if model.lower() not in MODELS:
            raise ValueError(f"unknown model {model!r}; {suggest(model, MODELS)}")
        return model.lower()

    @classmethod
    def from_parameters(cls, parameters: dict[str, Value]) -> Self:
        nested: dict[str, Any] = {"gates": {"order": 2}}
        for name, value in parameters.items():
            group, _, key = name.rpartition(".")
            (nested.setdefault(group, {}) if group else nested)[key] = value
        return cls.model_validate(nested)

    @property
    def recipe(self) -> Recipe:
        return Recipe(**{name: getattr(self, name) for name in Recipe.model_fields})

    @property
    def searches_gates(self) -> bool:
        return "gates" in MODELS[self.model] and self.n_pairs is None

    def network(self, data: Dataset, findings: Findings) -> NetworkSpec:
        kinds = MODELS[self.model]
        tuples = findings.tuples(2)[: self.n_pairs or 0] + findings.tuples(3)[: self.n_triples]
        blocks: dict[str, BlockSpec] = {
            "linear": LinearSpec(),
            "fm": FmSpec(),
            "gates": GatesSpec(),
            "mlp": self.mlp.replace(reads_products=bool(tuples) and "gates" not in kinds),
            "cross": self.cross,
        }
        spec = NetworkSpec(
            fields=field_sizes(data, self.min_count, self.n_crosses),
            blocks=[blocks[kind] for kind in kinds],
            embedding_size=self.embedding_size if applies("embedding_size", self.model) else 0,
            rates=self.rates,
            counts=self.counts,
            values=data.has_numbers,
        )
        return spec.with_tuples(sorted(tuples))


def parameter_names() -> list[str]:
    """`learning_rate`, `mlp.width` and so on."""
    names = []
    for name, field in TrialSettings.model_fields.items():
        if isinstance(field.default, Config):
            names += [f"{name}.{key}" for key in type(field.default).model_fields if key not in _DERIVED]
        else:
            names.append(name)
    return names


def applies(parameter: str, model: str) -> bool:
    """Whether the parameter changes anything in this model; if not, no trial is asked for it."""
    readers = _BLOCKS_THAT_READ.get(parameter.partition(".")[0])
    return readers is None or not readers.isdisjoint(MODELS[model])
