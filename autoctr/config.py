"""Frozen, typed settings, and reading them from YAML with errors that name the fix."""

from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any, Self

import yaml
from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, model_validator

from autoctr.errors import InputError, suggest

Value = bool | int | float | str


class Config(BaseModel):
    """Settings that cannot change once made, and that refuse a key they do not know."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        if isinstance(values, dict):
            for key in values:
                if key not in cls.model_fields:
                    raise ValueError(f"unknown key {key!r}; {suggest(str(key), cls.model_fields)}")
        return values

    @classmethod
    def from_user(cls, values: Any, origin: str) -> Self:
        """Validate what a user wrote; `origin` says where they wrote it."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise InputError(f"{origin}: {describe_problem(error)}") from None

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


def key_of(registry: Mapping[str, Any]) -> AfterValidator:
    """Return a validator for a setting that names one of a registry's entries."""

    def check(name: str) -> str:
        if name not in registry:
            raise ValueError(f"{name!r} is unknown; {suggest(name, registry)}")
        return name

    return AfterValidator(check)


def describe_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    place = ".".join(str(part) for part in problem["loc"])
    if problem["type"] == "value_error":
        text = str(problem["ctx"]["error"])
    elif problem["type"] == "missing":
        text = "this key is required"
    else:
        text = f"{problem['msg'][0].lower()}{problem['msg'][1:]}, not {problem['input']!r}"
    return f"{place}: {text}" if place else text


def check_format(stored: Any, supported: int, what: str) -> None:
    """Refuse a stored JSON document that a later release wrote."""
    if stored["format"] > supported:
        raise InputError(
            f"{what} has format {stored['format']}, and this autoctr reads up to {supported}; upgrade autoctr"
        )


class _UniqueKeyLoader(yaml.SafeLoader):
    """PyYAML lets a repeated key overwrite the first in silence."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.YAMLError(f"line {key.start_mark.line + 1} repeats the key {key.value!r}")
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def read_yaml(path: Path, what: str) -> dict[str, Any]:
    try:
        content = yaml.load(path.read_bytes(), _UniqueKeyLoader)
    except OSError as error:
        raise InputError(f"cannot read the {what} {path}: {error.strerror}") from None
    except yaml.YAMLError as error:
        raise InputError(f"the {what} {path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(content, dict):
        raise InputError(f"the {what} {path} must hold `key: value` lines")
    return content


def built_in_yaml(package: str) -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(str(resources.files(package))).glob("*.yaml"))}


def find_yaml(name_or_path: str | Path, package: str, what: str) -> Path:
    """The built-in file of that name, or else the user's own."""
    built_in = built_in_yaml(package)
    path = built_in.get(str(name_or_path).lower(), Path(name_or_path).expanduser())
    if not path.is_file():
        raise InputError(
            f"{what} {str(name_or_path)!r} is neither a file nor a built-in name; "
            + suggest(str(name_or_path), built_in)
        )
    return path
