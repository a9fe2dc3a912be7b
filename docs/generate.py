"""Writes the reference pages that follow from the code: `make docs`."""

import ast
import inspect
import json
import textwrap
import types
import typing
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

import typer

import autoctr
from autoctr.api.data_options import FLAGS
from autoctr.cli.main import app
from autoctr.config import Config
from autoctr.models.block import BLOCKS
from autoctr.schema import Schema
from autoctr.tuning.record.manifest import Trainer
from autoctr.tuning.space.parameter import Parameter
from autoctr.tuning.space.settings import TrialSettings
from autoctr.tuning.space.space import Space

FOLDER = Path(__file__).with_name("reference")
PUBLIC_METHODS = {
    "Model": ("predict", "explain", "rank", "observe", "onnx_inputs"),
    "Recommender": ("recommend", "item_vectors", "user_vectors"),
    "Summary": ("predict", "frame"),
    "AutoCTRClassifier": ("__init__", "fit", "predict", "predict_proba"),
}
_NOT_WRITTEN_BY_USERS = {"format", "basis", "guessed", "unit", "may_be_missing", "blocks"}
_PLACEHOLDERS = {bool: "BOOLEAN", int: "INTEGER", float: "NUMBER", str: "TEXT"}
_SPACE_FILE_KEYS = [
    ("`extends: TEXT`", "A built-in space or a file, whose keys this one inherits."),
    ("`block_spaces: false`", "Whether blocks' settings are searched as they suggest."),
]

Entry = tuple[str, str]
"""A name, and what it means."""


def _listed(entries: Iterable[Entry]) -> str:
    """One line for each meaning. Neighbours that share theirs, or have none, share the line."""
    lines = []
    for meaning, alike in groupby(entries, key=lambda entry: entry[1]):
        names = ", ".join(name for name, _ in alike)
        lines.append(f"- {names}: {meaning}" if meaning else f"- {names}")
    return "\n".join(lines)


def _sentences(*parts: str) -> str:
    return " ".join(filter(None, parts))


def _meanings(config: type[Config]) -> dict[str, str]:
    """The docstring under each field."""
    found = {}
    for owner in filter(lambda base: issubclass(base, Config), reversed(config.__mro__)):
        body = typing.cast(ast.ClassDef, ast.parse(textwrap.dedent(inspect.getsource(owner))).body[0]).body
        for field, below in pairwise(body):
            if isinstance(field, ast.AnnAssign) and isinstance(below, ast.Expr):
                found[ast.unparse(field.target)] = " ".join(ast.literal_eval(below.value).split())
    return found


def _parts(annotation: Any) -> Iterator[Any]:
    yield annotation
    for part in typing.get_args(annotation):
        yield from _parts(part)


def _configs_in(annotation: Any) -> list[type[Config]]:
    return [part for part in _parts(annotation) if inspect.isclass(part) and issubclass(part, Config)]


def _words_in(annotation: Any) -> list[Any]:
    literals = (part for part in _parts(annotation) if typing.get_origin(part) is typing.Literal)
    return [word for literal in literals for word in typing.get_args(literal)]


def _quoted(words: Iterable[Any]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def _placeholder(annotation: Any) -> str:
    """What stands for a value of this type: `[TEXT]` for a list of text, and `{...}` for keys."""
    origin = typing.get_origin(annotation)
    parts = [part for part in typing.get_args(annotation) if part is not type(None)]
    if origin is typing.Literal:
        return "TEXT"
    if origin is tuple:
        return f"[{_placeholder(parts[0])}]"
    if origin is typing.Annotated or len(parts) == 1:
        return _placeholder(parts[0])
    if origin in (typing.Union, types.UnionType):
        return "NUMBER" if set(parts) == {int, float} else "VALUE"
    return _PLACEHOLDERS.get(annotation, "{...}")


def _yaml_key(name: str, annotation: Any, default: Any, meaning: str) -> Entry:
    words = _words_in(annotation)
    others = [word for word in words if word != default]
    choices = f"{'Or' if default in words else 'One of'} {_quoted(others)}." if others else ""
    if isinstance(default, str) and default.isalnum():
        value = default
    elif isinstance(default, int | float | str) and default != "":
        value = json.dumps(default)
    else:
        value = _placeholder(annotation)
    return f"`{name}: {value}`", _sentences(choices, meaning)


def _yaml_keys(config: type[Config], prefix: str = "", defaults: Config | None = None) -> Iterator[Entry]:
    meanings = _meanings(config)
    for name, field in config.model_fields.items():
        if name in _NOT_WRITTEN_BY_USERS:
            continue
        default = field.default if defaults is None else getattr(defaults, name)
        meaning = meanings.get(name, "")
        if (prefix + name).removeprefix("retrieval.").replace(".", "_") in FLAGS:
            meaning = "As on the command line."
        required = "Required." if field.is_required() else ""
        nested = [inner for inner in _configs_in(field.annotation) if inner is not Parameter]
        origin = typing.get_origin(field.annotation)
        if meaning or not nested or origin is tuple:
            yield _yaml_key(prefix + name, field.annotation, default, _sentences(required, meaning))
        within = f"{prefix}{name}.NAME." if origin is dict else f"{prefix}{name}."
        for inner in nested:
            yield from _yaml_keys(inner, within, default if isinstance(default, inner) else None)


def _once(entries: Iterable[Entry], first: dict[str, str]) -> Iterator[Entry]:
    """Point to the `first` key with the same meaning, if the two differ only in their prefixes."""
    for key, meaning in entries:
        name = key.strip("`").partition(":")[0]
        earlier = first.setdefault(meaning, name)
        repeats = meaning and earlier != name and earlier.split(".")[-1] == name.split(".")[-1]
        yield key, f"As `{earlier}`." if repeats else meaning


def yaml_page() -> Iterator[str]:
    first: dict[str, str] = {}
    yield "# YAML keys"
    yield (
        "For `--schema`, `--trainer` and `--space`. Each key is shown with its default, or else its type. "
        "A dot stands for nesting: `split.by` is written `split: {by: user_id}`."
    )
    yield "## Schema"
    yield _listed(_once(_yaml_keys(Schema), first))
    yield "## Trainer"
    yield _listed(_yaml_keys(Trainer))
    yield "## Space"
    yield _listed(_once([*_SPACE_FILE_KEYS, *_yaml_keys(Space)], first))
    yield "An entry of `parameters` is a value, a list of choices, or these keys:"
    yield _listed(_yaml_keys(Parameter))
    yield "## Parameters\n\nA space names these with their dots."
    yield _listed(_once(_yaml_keys(TrialSettings), first))
    yield "## Blocks' settings\n\nThese are parameters too."
    built_in = sorted(kind for kind, block in BLOCKS.items() if block.__module__.startswith("autoctr."))
    settings = (key for kind in built_in for key in _yaml_keys(BLOCKS[kind].Settings, f"{kind}."))
    yield _listed(_once(settings, first))


def _link(config: type[Config]) -> str:
    return f"[{config.__name__}](#{config.__name__.lower()})"


def _shape(annotation: Any) -> str:
    """The object that a key holds, if it does. Plain values show their types themselves."""
    origins = {typing.get_origin(part) for part in _parts(annotation)}
    before = "List of " if tuple in origins else "Mapping to " if origins & {dict, Mapping} else ""
    return "".join(f"{before}{_link(config)}." for config in _configs_in(annotation))


def json_page() -> Iterator[str]:
    yield "# What `show --json` prints"
    yield "It prints a Summary, as `autoctr.search` returns one. What does not apply is null."
    configs: list[type[Config]] = [autoctr.Summary]
    for config in configs:  # The list grows by what each one holds.
        for field in config.model_fields.values():
            configs += [inner for inner in _configs_in(field.annotation) if inner not in configs]
    described: dict[tuple[str, str], type[Config]] = {}
    for config in configs:
        yield f"## {config.__name__}"
        inherited = {}
        for base in filter(configs.__contains__, config.__bases__):
            yield f"The keys of {_link(base)}, and:"
            inherited |= base.model_fields
        meanings = _meanings(config)
        entries = []
        for name, field in config.model_fields.items():
            if name in inherited:
                continue
            words = _quoted(_words_in(field.annotation))
            if words and (first := described.setdefault((name, words), config)) is not config:
                words = f"As in {_link(first)}"
            meaning = _sentences(_shape(field.annotation), words and f"{words}.", meanings.get(name, ""))
            entries.append((f"`{name}`", meaning))
        yield _listed(sorted(entries, key=lambda entry: bool(entry[1])))


def _argument(part: Any) -> Entry:
    flags = ", ".join(flag for flag in part.opts if flag.startswith("-"))
    default = f"Default: `{part.default}`." if part.default else ""
    return f"`{_sentences(flags, part.metavar)}`", _sentences(part.help, default)


def commands_page() -> Iterator[str]:
    yield "# Commands"
    yield (
        "The exit status is 0 when done, 2 for bad input, 130 when interrupted, and 1 otherwise. "
        "Each argument is described where it first occurs."
    )
    commands = typing.cast(Any, typer.main.get_command(app)).commands
    data_options = [_argument(part) for part in commands["search"].params if part.name in FLAGS]
    described: dict[Entry, str] = {}
    for name, command in commands.items():
        arguments = [part.metavar for part in command.params if part.param_type_name == "argument"]
        takes_data_options = set(data_options) <= set(map(_argument, command.params))
        own = []
        shared: dict[str, list[str]] = {}
        for part in command.params:
            entry = _argument(part)
            first = described.setdefault(entry, name)
            if takes_data_options and entry in data_options:
                continue
            if first == name:
                own.append(entry)
            elif part.param_type_name != "argument":
                shared.setdefault(first, []).append(part.opts[-1])
        yield f"## {name}"
        yield _sentences(
            f"`{_sentences('autoctr', name, *arguments)}`. {command.help}",
            "It takes the [data options](#data-options)." if takes_data_options else "",
            *(f"As for [`{first}`](#{first}): {_quoted(flags)}." for first, flags in shared.items()),
        )
        if own:
            yield _listed(own)
        if name == "search":
            yield "### Data options"
            yield _listed(data_options)


def _signature(name: str, function: Any) -> str:
    parts = [
        part.replace(annotation=part.empty)
        for part in inspect.signature(function).parameters.values()
        if part.name != "self" and not part.name.startswith("_")
    ]
    return f"`{name}{inspect.Signature(parts)}`"


def python_page() -> Iterator[str]:
    yield "# Python API"
    yield "These are the names in `autoctr`. An argument means what [the flag](commands.md) of its name does."
    for name in sorted(autoctr.__all__, key=lambda name: (name[0].isupper(), name)):
        value = getattr(autoctr, name)
        yield f"## {name}"
        if inspect.isfunction(value):
            yield _signature(name, value)
        yield inspect.cleandoc(value.__doc__)
        for method in PUBLIC_METHODS.get(name, ()):
            function = getattr(value, method)
            yield "**" + _signature(f"{name}.{method}".removesuffix(".__init__"), function) + "**"
            if function.__doc__:
                yield inspect.cleandoc(function.__doc__)


def pages() -> dict[Path, str]:
    parts = {"commands": commands_page(), "python": python_page(), "yaml": yaml_page(), "json": json_page()}
    notice = "<!-- Written by `make docs`, from help texts and docstrings. -->"
    return {FOLDER / f"{name}.md": "\n\n".join([notice, *page]) + "\n" for name, page in parts.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
