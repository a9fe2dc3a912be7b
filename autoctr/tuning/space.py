"""Search spaces: read from YAML, checked, fitted to the data, and drawn from."""

from functools import partial, reduce
from pathlib import Path
from typing import Any, Self

from optuna import Trial
from pydantic import ValidationError, field_validator, model_validator

from autoctr.config import Config, describe_problem, find_yaml, read_yaml
from autoctr.errors import InputError, suggest
from autoctr.tuning.interactions.findings import Findings
from autoctr.tuning.interactions.settings import InteractionSettings
from autoctr.tuning.parameter import Parameter
from autoctr.tuning.settings import TrialSettings, Value, applies, parameter_names

_STAGE_OF = {"n_pairs": "autofis", "n_triples": "autofis", "n_crosses": "crosses"}


class Space(Config):
    interactions: InteractionSettings = InteractionSettings()
    parameters: dict[str, Parameter]
    large_data: dict[str, Parameter] = {}  # noqa: RUF012
    """Replaces entries of `parameters` where the data is large."""
    start: tuple[dict[str, Value], ...] = ()
    """The first trials. What they leave out, or set outside the space, is drawn as usual."""

    @classmethod
    def read(cls, name_or_path: str | Path) -> Self:
        return cls.from_user(_read_with_parents(name_or_path, ()), f"space {name_or_path}")

    @field_validator("parameters", "large_data", mode="before")
    @classmethod
    def _long_forms(cls, entries: Any) -> Any:
        if not isinstance(entries, dict):
            return entries
        return {_known(name): Parameter.long_form(entry) for name, entry in entries.items()}

    @field_validator("parameters", "large_data")
    @classmethod
    def _typed_values(cls, parameters: dict[str, Parameter]) -> dict[str, Parameter]:
        typed = {}
        # The model comes first, since it decides which other parameters apply.
        for name, parameter in sorted(parameters.items(), key=lambda entry: entry[0] != "model"):
            when = {key: tuple(_typed(key, v) for v in values) for key, values in parameter.when.items()}
            typed[name] = parameter.convert(partial(_typed, name)).replace(when=when)
            if isinstance(typed[name].low, bool):
                raise ValueError(f"{name} takes choices, such as [true, false], and not a range")
        return typed

    @field_validator("start")
    @classmethod
    def _typed_start(cls, start: tuple[dict[str, Value], ...]) -> tuple[dict[str, Value], ...]:
        return tuple({name: _typed(name, value) for name, value in trial.items()} for trial in start)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        for parameters in (self.parameters, self.parameters | self.large_data):
            names = list(parameters)
            for place, (name, parameter) in enumerate(parameters.items()):
                if late := [key for key in parameter.when if key not in names[:place]]:
                    raise ValueError(f"{name} depends on {late[0]!r}, which must be listed above it")
                if name in _STAGE_OF and getattr(self.interactions, _STAGE_OF[name]) is None:
                    raise ValueError(
                        f"{name} needs `interactions: {{{_STAGE_OF[name]}: {{}}}}` to choose from"
                    )
            if "n_pairs" in names and any(name.startswith("gates.") for name in names):
                raise ValueError("with n_pairs, trials search no gates of their own; remove it or `gates.*`")
            if "n_triples" in names and "n_pairs" not in names:
                raise ValueError("n_triples needs n_pairs beside it")
        return self

    def fitted(self, findings: Findings, is_large: bool) -> "Space":
        """The space for this data, in which no trial asks for more interactions than were found."""
        parameters = self.parameters | (self.large_data if is_large else {})
        n_found = {
            "n_pairs": len(findings.tuples(2)),
            "n_triples": len(findings.tuples(3)),
            "n_crosses": len(findings.crosses.crosses),
        }

        def capped(name: str, value: Any) -> Value:
            return min(value, n_found[name]) if name in n_found else value

        parameters = {
            name: parameter.convert(partial(capped, name)) for name, parameter in parameters.items()
        }
        start = [
            {
                name: capped(name, value)
                for name, value in trial.items()
                if name in parameters and parameters[name].allows(capped(name, value))
            }
            for trial in self.start
        ]
        return self.replace(parameters=parameters, large_data={}, start=tuple(start))

    @property
    def max_crosses(self) -> int:
        parameter = self.parameters.get("n_crosses")
        return int(max(map(float, (*parameter.choices, parameter.high or 0)))) if parameter else 0

    def draw(self, trial: Trial) -> dict[str, Value]:
        drawn: dict[str, Value] = {}
        for name, parameter in self.parameters.items():
            model = str(drawn.get("model", TrialSettings().model))
            if applies(name, model) and all(
                drawn.get(key) in values for key, values in parameter.when.items()
            ):
                drawn[name] = parameter.suggest(name, trial)
        return {"model": TrialSettings().model} | drawn


def _known(name: Any) -> str:
    if name not in parameter_names():
        raise ValueError(f"unknown key {name!r}; {suggest(str(name), parameter_names())}")
    return name


def _typed(name: str, value: Value) -> Value:
    """The value as a trial will see it. YAML reads `1e-3` as text, and `2` may stand for a float."""
    try:
        settings = TrialSettings.from_parameters({_known(name): value})
    except ValidationError as error:
        raise ValueError(describe_problem(error)) from None
    return reduce(getattr, name.split("."), settings)  # type: ignore[return-value]


def _read_with_parents(name_or_path: str | Path, children: tuple[Path, ...]) -> dict[str, Any]:
    if children and (sibling := children[-1].parent / name_or_path).is_file():
        name_or_path = sibling
    path = find_yaml(name_or_path, "autoctr.search_spaces", "space").resolve()
    if path in children:
        raise InputError(f"space {path} extends itself")
    content = read_yaml(path, "space")
    for key in content:
        if key in parameter_names():
            raise InputError(f"space {path}: {key!r} belongs under `parameters:`")
        if key not in (known := ["extends", *Space.model_fields]):
            raise InputError(f"space {path}: unknown key {key!r}; {suggest(str(key), known)}")
    if "extends" not in content:
        return content
    parent = _read_with_parents(str(content.pop("extends")), (*children, path))
    own = content.get("parameters", {})
    if not isinstance(own, dict) or not isinstance(content.get("large_data", {}), dict):
        return content
    # A child's entry holds for data of any size, and `null` removes the parent's.
    inherited = {name: entry for name, entry in parent.get("large_data", {}).items() if name not in own}
    merged = {
        "parameters": parent.get("parameters", {}) | own,
        "large_data": inherited | content.get("large_data", {}),
    }
    sections = {key: {n: e for n, e in entries.items() if e is not None} for key, entries in merged.items()}
    return parent | content | sections
