"""Search spaces: read with those that they extend, checked, fitted to the data and a cost, and drawn from."""

import copy
import hashlib
import math
from collections.abc import Callable, Mapping
from functools import cache, partial
from itertools import takewhile
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Self

from optuna import Trial
from pydantic import PositiveFloat, ValidationError, field_validator, model_validator

from autoctr.config import (
    Config,
    Value,
    built_in_yaml,
    describe_problem,
    find_yaml,
    import_plugin,
    key_of,
    read_yaml,
)
from autoctr.errors import InputError, suggest
from autoctr.models.block import BLOCKS
from autoctr.models.blocks import PairBlock
from autoctr.models.spec import FieldSize, NetworkSpec, towers_of
from autoctr.rows import COUNTED_LISTWISE, Dataset
from autoctr.training.learners import Learner, work_of
from autoctr.tuning.interactions.settings import InteractionSettings
from autoctr.tuning.record.findings import Findings
from autoctr.tuning.record.summary import NOTHING, RETRIEVAL_MODELS, TREES
from autoctr.tuning.sizing import n_ids, scale_of
from autoctr.tuning.space.growth import Growth, grown
from autoctr.tuning.space.parameter import Parameter, allowed
from autoctr.tuning.space.samplers import SAMPLERS
from autoctr.tuning.space.settings import TrialSettings, applies, kinds_of, parameter_names, suits

_RATE = "learning_rate"
_ARCHITECTURE = ("model", "beside")
_DECIDING = (*_ARCHITECTURE, "optimiser", "history.encoder", "sharing")
_BUILT_IN = "autoctr.search_spaces"
_SECTIONS = ("parameters", "with_history", "large_data")
_GROWTHS = ("growth", "data_growth")
STAGE_OF = {"n_pairs": "autofis", "n_triples": "autofis", "n_crosses": "crosses"}
FILE_KEYS = ("extends", "block_spaces")
"""These are spent in reading the file, and are no part of the space."""
_TRIFLING_WORK = 2e9
"""A pass over the rows with less work than this takes under a second."""
_AFFORDABLE_EPOCHS = 15
_MAX_PAIRED_FIELDS = 100
_LARGE_ROWS = 2_000_000
_LARGE_IDS = 300_000


class Strategy(Config):
    sampler: Annotated[str, key_of(SAMPLERS)] = "local"
    """Or `tpe`, `random`."""
    prune: bool = True
    """Whether trials that lag behind are stopped early."""
    max_cost: PositiveFloat | None = None
    """A limit in multiples of a DeepFM's work. Costlier blocks are left out, and long trials redrawn."""
    range_test: bool = False
    """Whether a sweep of the learning rate first moves the range that is searched."""


class Space(Config):
    plugins: tuple[str, ...] = ()
    """Modules that define blocks."""
    strategy: Strategy = Strategy()
    interactions: InteractionSettings = InteractionSettings()
    """The searches that run before the trials. With `{}`, none does."""
    parameters: dict[str, Parameter]
    with_history: dict[str, Parameter] = {}  # noqa: RUF012
    """Replaces entries of `parameters` where the data has a history."""
    large_data: dict[str, Parameter] = {}  # noqa: RUF012
    """Replaces entries of `parameters` above 2 million training rows, or 300,000 ids that occur twice."""
    growth: dict[str, Growth] = {}  # noqa: RUF012
    """How parameters change when a trial is promoted to more rows."""
    start: tuple[dict[str, Value], ...] = ()
    """The first trials. What they leave out, or set outside the space, is drawn as usual."""
    start_with_history: tuple[dict[str, Value], ...] = ()
    """Replaces `start` where the data has a history."""
    data_growth: dict[str, Growth] = {}  # noqa: RUF012
    """How the first trials, and lists of choices, change for data of more than 250,000 training rows."""

    @classmethod
    def read(cls, source: str | PathLike[str] | Mapping[str, Any]) -> Self:
        """Read a built-in name, a file, or what a file would hold."""
        content = _read_with_parents(source if isinstance(source, Mapping) else str(source), cls._check_keys)
        origin = "the space" if isinstance(source, Mapping) else f"space {source}"
        has_block_spaces = content.pop("block_spaces", False)
        space = cls.from_user(_without_removed(content), origin)
        if not has_block_spaces:
            return space
        models = {
            str(c) for section in _SECTIONS for name in _ARCHITECTURE for c in space._choices(section, name)
        }
        kinds = sorted(
            {kind for model in models - {NOTHING} or {TrialSettings().model} for kind in kinds_of(model)}
        )
        of_blocks = {f"{kind}.{key}": entry for kind in kinds for key, entry in BLOCKS[kind].SPACE.items()}
        content["parameters"] |= {
            name: entry for name, entry in of_blocks.items() if name not in content["parameters"]
        }
        return cls.from_user(_without_removed(content), origin)

    @classmethod
    def _check_keys(cls, content: dict[str, Any], origin: str) -> None:
        known = [*FILE_KEYS, *cls.model_fields]
        for key in content:
            if key not in known:
                is_parameter = key in parameter_names()
                advice = "it belongs under `parameters:`" if is_parameter else suggest(str(key), known)
                raise InputError(f"{origin}: unknown key {key!r}; {advice}")

    def _choices(self, section: str, name: str) -> tuple[Value, ...]:
        parameter = getattr(self, section).get(name)
        return parameter.choices if parameter else ()

    @field_validator("plugins")
    @classmethod
    def _imported(cls, plugins: tuple[str, ...]) -> tuple[str, ...]:
        for module in plugins:
            import_plugin(module)
        return plugins

    @field_validator(*_SECTIONS, mode="before")
    @classmethod
    def _long_forms(cls, entries: Any) -> Any:
        if not isinstance(entries, dict):
            return entries
        return {_known(name): Parameter.long_form(entry) for name, entry in entries.items()}

    @field_validator(*_SECTIONS)
    @classmethod
    def _typed_values(cls, parameters: dict[str, Parameter]) -> dict[str, Parameter]:
        typed = {}
        # First come those that decide which others apply.
        for name in sorted(parameters, key=lambda name: (name != "model", name not in _DECIDING)):
            parameter = parameters[name]
            when = {key: tuple(_typed(key, v) for v in values) for key, values in parameter.when.items()}
            typed[name] = parameter.convert(partial(_typed, name)).replace(when=when)
            if isinstance(typed[name].low, bool):
                raise ValueError(f"{name} takes choices, such as [true, false], and not a range")
        return typed

    @field_validator(*_GROWTHS)
    @classmethod
    def _reachable_limits(cls, growth: dict[str, Growth]) -> dict[str, Growth]:
        for name, entry in growth.items():
            if isinstance(_typed(name, entry.limit), bool | str):
                raise ValueError(f"{name} is no number, and cannot grow")
        return growth

    @field_validator("start", "start_with_history")
    @classmethod
    def _typed_start(cls, start: tuple[dict[str, Value], ...]) -> tuple[dict[str, Value], ...]:
        return tuple({name: _typed(name, value) for name, value in trial.items()} for trial in start)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        for parameters in (self.parameters, self.parameters | self.with_history | self.large_data):
            names = list(parameters)
            for place, (name, parameter) in enumerate(parameters.items()):
                if late := [key for key in parameter.when if key not in names[:place]]:
                    raise ValueError(f"{name} depends on {late[0]!r}, which must be listed above it")
                if name in STAGE_OF and getattr(self.interactions, STAGE_OF[name]) is None:
                    raise ValueError(
                        f"{name} needs `interactions: {{{STAGE_OF[name]}: {{}}}}` to choose from"
                    )
            if "n_pairs" in names and any(name.startswith("gates.") for name in names):
                raise ValueError(
                    "with n_pairs, trials search no gates of their own; "
                    "remove `gates.*`, or set `n_pairs: null` and `n_triples: null`"
                )
            if "n_triples" in names and "n_pairs" not in names:
                raise ValueError("n_triples needs n_pairs beside it")
        return self

    def require_suited(self, is_retrieval: bool) -> None:
        for model in self._choices("parameters", "model") or [TrialSettings().model]:
            if (model in RETRIEVAL_MODELS) != is_retrieval:
                advice = (
                    f"choose from {', '.join(RETRIEVAL_MODELS)}" if is_retrieval else "pass --task retrieval"
                )
                raise InputError(f"the space's model {model!r} does not suit the task; {advice}")
        if is_retrieval and (
            self.interactions != InteractionSettings() or self.strategy.max_cost or self.strategy.range_test
        ):
            raise InputError("a space for retrieval has no `interactions`, `max_cost` or `range_test`")

    def fitted(self, data: Dataset, findings: Findings) -> "Space":
        """Fit the space to the data: no more interactions than were found, and no block too costly."""
        parameters, first_trials = self._suited(data)
        n_found = {
            "n_pairs": len(findings.tuples(2)),
            "n_triples": len(findings.tuples(3)),
            "n_crosses": len(findings.crosses.offered),
        }

        def capped(name: str, value: Any) -> Value:
            return min(value, n_found[name]) if name in n_found else value

        parameters = {
            name: parameter.convert(partial(capped, name)) for name, parameter in parameters.items()
        }
        start = [
            allowed({name: capped(name, value) for name, value in trial.items()}, parameters)
            for trial in first_trials
        ]
        if findings.range_test and (centre := self.usual_rate(data)):
            factor = findings.range_test.rate / centre
            parameters[_RATE] = parameters[_RATE].convert(lambda rate: factor * rate)
            start = [
                trial | {_RATE: factor * float(trial[_RATE])} if _RATE in trial else trial for trial in start
            ]
        return Space.model_construct(
            strategy=self.strategy, parameters=parameters, growth=self.growth, start=tuple(start)
        )

    def usual_rate(self, data: Dataset) -> float | None:
        """The middle of the learning rates that are searched, if any are."""
        parameter = self._suited(data)[0].get(_RATE)
        if parameter is None:
            return None
        rates = list(map(float, parameter.choices or (parameter.low or 0, parameter.high or 0)))
        return math.sqrt(min(rates) * max(rates))

    def first_networks(self) -> list[dict[str, Value]]:
        """The first trials that are not trees, or at least one. What they leave open has its first choice."""
        usual = {
            name: next(choice for choice in (*parameter.choices, TrialSettings().model) if choice != TREES)
            for name, parameter in self.parameters.items()
            if parameter.choices
        }
        return [usual | trial for trial in self.start if trial.get("model") != TREES] or [usual]

    def n_opening_trials(self, data: Dataset) -> int:
        """How many of the first trials name their model and ask for no interaction, and so need not wait."""
        parameters, first_trials = self._suited(data)

        def is_free(trial: dict[str, Value]) -> bool:
            needed = [name for name in ("model", *STAGE_OF) if name in parameters and applies(name, trial)]
            return all(
                name in trial
                and parameters[name].allows(trial[name])
                and (name == "model" or not trial[name])
                for name in needed
            )

        if "model" not in parameters or self.strategy.range_test or data.train.items:
            return 0
        return len(list(takewhile(is_free, first_trials)))

    def _suited(self, data: Dataset) -> tuple[dict[str, Parameter], tuple[dict[str, Value], ...]]:
        """The parameters and the first trials for data of this kind."""
        parameters = self.parameters | (self.with_history if data.has_history else {})
        if self.large_data and (len(data.train) > _LARGE_ROWS or n_ids(data, min_count=2) > _LARGE_IDS):
            parameters |= self.large_data
        parameters = {name: entry for name, entry in parameters.items() if suits(name, data)}
        if data.is_live and "past" in parameters and parameters["past"].allows(True):
            parameters["past"] = parameters["past"].replace(choices=(True,))
        if (
            data.train.are_counted_requests
            and "listwise" in parameters
            and parameters["listwise"].choices[1:]
        ):
            parameters["listwise"] = parameters["listwise"].replace(choices=(float(COUNTED_LISTWISE),))
        for name in _ARCHITECTURE:
            if name in parameters and self.strategy.max_cost:
                choices = _affordable(list(map(str, parameters[name].choices)), data, self.strategy.max_cost)
                parameters[name] = parameters[name].replace(choices=tuple(choices))
        first_trials = self.start_with_history if data.has_history and self.start_with_history else self.start
        if "model" not in parameters or not parameters["model"].allows(TREES):
            first_trials = tuple(trial for trial in first_trials if trial.get("model") != TREES)
        scale = scale_of(len(data.train))
        for name, growth in self.data_growth.items():
            if name in parameters and parameters[name].choices:
                parameters[name] = parameters[name].convert(partial(growth.applied, ratio=scale))
        return parameters, tuple(grown(trial, self.data_growth, scale) for trial in first_trials)

    def left_out(self, fitted: "Space") -> list[str]:
        """Return the models and blocks that would cost too much."""
        everything = [choice for name in _ARCHITECTURE for choice in self._choices("parameters", name)]
        kept = [choice for name in _ARCHITECTURE for choice in fitted._choices("parameters", name)]
        return [str(choice) for choice in dict.fromkeys(everything) if choice not in kept]

    @property
    def max_crosses(self) -> int:
        parameter = self.parameters.get("n_crosses")
        return int(max(map(float, (*parameter.choices, parameter.high or 0)))) if parameter else 0

    def as_drawn(self, given: dict[str, Value]) -> dict[str, Value]:
        """Return the values that Optuna's `enqueue_trial` needs for a trial to get these."""
        return {
            name: self.parameters[name].as_drawn(v) for name, v in given.items() if name in self.parameters
        }

    def draw(self, trial: Trial) -> dict[str, Value]:
        drawn: dict[str, Value] = {}
        for name, parameter in self.parameters.items():
            if applies(name, drawn) and all(
                drawn.get(key) in values for key, values in parameter.when.items()
            ):
                drawn[name] = parameter.suggest(name, trial)
        return {"model": TrialSettings().model} | drawn


def _known(name: Any) -> str:
    if name not in parameter_names():
        raise ValueError(f"unknown key {name!r}; {suggest(str(name), parameter_names())}")
    return name


def _typed(name: str, value: Value) -> Value:
    """Return the value as a trial will see it. YAML reads `1e-3` as text, and `2` may stand for a float."""
    try:
        settings = TrialSettings.from_parameters({_known(name): value})
    except ValidationError as error:
        raise ValueError(describe_problem(error)) from None
    return settings.value_of(name)


def _read_with_parents(
    source: str | Mapping[str, Any],
    check: Callable[[dict[str, Any], str], None],
    children: tuple[Path, ...] = (),
) -> dict[str, Any]:
    """Return the merged content. Each file is given to `check` first, so that a fault names its file."""
    if isinstance(source, Mapping):
        content = copy.deepcopy(dict(source))
        check(content, "the space")
    else:
        path = _find(source, children).resolve()
        if path in children:
            raise InputError(f"space {path} extends itself")
        content = read_yaml(path, "space")
        check(content, f"space {path}")
        children = (*children, path)
    if "extends" not in content:
        return content
    parent = _read_with_parents(str(content.pop("extends")), check, children)
    if not all(isinstance(content.get(section, {}), dict) for section in (*_SECTIONS, *_GROWTHS, "strategy")):
        return content
    if "model" in content.get("parameters", {}):
        # Whoever names models means those, with nothing of the parent's beside them.
        content["parameters"] = {"beside": None} | content["parameters"]
    merged = parent | content
    stages = merged.get("interactions")
    unfed = [
        name for name, stage in STAGE_OF.items() if isinstance(stages, dict) and stages.get(stage) is None
    ]
    merged["strategy"] = parent.get("strategy", {}) | content.get("strategy", {})
    if "start" in content:
        merged["start_with_history"] = content.get("start_with_history", [])
    for section in (*_SECTIONS, *_GROWTHS):
        # A child that leaves a stage out leaves out the parameters that choose from its findings.
        inherited = {name: entry for name, entry in parent.get(section, {}).items() if name not in unfed}
        if section != "parameters":  # A child's parameter holds for data of any kind.
            of_child = [*content.get("parameters", {})]
            of_child += [
                name for other in _SECTIONS if section in _GROWTHS for name in content.get(other, {})
            ]
            if section == "data_growth" and isinstance(content.get("start"), list):
                of_child += [name for trial in content["start"] if isinstance(trial, dict) for name in trial]
            inherited = {name: entry for name, entry in inherited.items() if name not in of_child}
        merged[section] = inherited | content.get(section, {})
    return merged


def _without_removed(content: dict[str, Any]) -> dict[str, Any]:
    """Drop the entries that are `null`, by which a space removes a parent's entry or a block's own."""
    kept = dict(content)
    for section in (*_SECTIONS, *_GROWTHS):
        if isinstance(content.get(section), dict):
            kept[section] = {name: entry for name, entry in content[section].items() if entry is not None}
    return kept


def built_in_checksum() -> str:
    contents = (path.read_bytes() for path in built_in_yaml(_BUILT_IN).values())
    return hashlib.sha256(b"".join(contents)).hexdigest()[:16]


def _find(name: str | Path, children: tuple[Path, ...]) -> Path:
    if children and (sibling := children[-1].parent / name).is_file():
        return sibling
    package, mark, name_in_package = str(name).partition(":")
    if mark and all(map(str.isidentifier, package.split("."))) and not Path(name).exists():
        import_plugin(package)
        return find_yaml(name_in_package, package, "space")
    return find_yaml(name, _BUILT_IN, "space")


def _affordable(models: list[str], data: Dataset, max_cost: float) -> list[str]:
    """Return the models that need at most `max_cost` times a DeepFM's work, or else the cheapest."""
    works = {model: _estimated_work(model, data.n_plain_fields) for model in models}
    cheapest = min((work for model, work in works.items() if model != TREES), default=0)
    limit = max(_affordable_work(data, max_cost), cheapest)
    return [model for model in models if works[model] <= limit]


def expense_of(learner: Learner, data: Dataset, max_cost: float) -> float:
    """Return a whole trial's work, as a share of what is affordable."""
    return learner.work() / (_AFFORDABLE_EPOCHS * _affordable_work(data, max_cost))


def _affordable_work(data: Dataset, max_cost: float) -> float:
    return max(max_cost * _usual_work("deepfm", data.n_plain_fields), _TRIFLING_WORK / len(data.train))


def _estimated_work(model: str, n_fields: int) -> float:
    """Return a model's usual work. On a wide table it is not built if it has weights for every pair."""
    if model in (NOTHING, TREES):
        return 0
    blocks = [block.block for tower in towers_of(model) for block in tower.blocks]
    if n_fields > _MAX_PAIRED_FIELDS and any(issubclass(block, PairBlock) for block in blocks):
        n_times_more_pairs = (n_fields / _MAX_PAIRED_FIELDS) ** 2
        return _usual_work(model, _MAX_PAIRED_FIELDS) * n_times_more_pairs
    return _usual_work(model, n_fields)


@cache
def _usual_work(model: str, n_fields: int) -> float:
    return work_of(
        NetworkSpec(fields=[FieldSize(ids=1)] * n_fields, towers=towers_of(model), embedding_size=8)
    )
