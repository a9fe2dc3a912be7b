"""Writes the reference pages that follow from the code: `make docs`."""

import ast
import inspect
import json
import textwrap
import types
import typing
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import typer

import autoctr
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
_TYPE_NAMES = {bool: "true or false", int: "integer", float: "number", str: "text", types.NoneType: "null"}
_SPACE_FILE_KEYS = [
    ["`extends`", "text", "", "A built-in space or a file, whose keys this one inherits."],
    ["`block_spaces`", "true or false", "`false`", "Whether blocks' settings are searched as they suggest."],
]
_KEY_HEADINGS = ("Key", "Type", "Default", "Meaning")


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def _meanings(config: type[Config]) -> dict[str, str]:
    """The docstring under each field."""
    found = {}
    for owner in filter(lambda base: issubclass(base, Config), reversed(config.__mro__)):
        body = typing.cast(ast.ClassDef, ast.parse(textwrap.dedent(inspect.getsource(owner))).body[0]).body
        for field, below in pairwise(body):
            if isinstance(field, ast.AnnAssign) and isinstance(below, ast.Expr):
                found[ast.unparse(field.target)] = " ".join(ast.literal_eval(below.value).split())
    return found


def _configs_in(annotation: Any) -> Iterator[type[Config]]:
    if inspect.isclass(annotation) and issubclass(annotation, Config):
        yield annotation
    for part in typing.get_args(annotation):
        yield from _configs_in(part)


def _type_name(annotation: Any, *, links: bool) -> str:
    origin = typing.get_origin(annotation)
    parts = typing.get_args(annotation)
    if origin is typing.Literal:
        return ", ".join(f"`{word}`" for word in parts)
    if origin is typing.Annotated:
        return _type_name(parts[0], links=links)
    if origin in (typing.Union, types.UnionType):
        return " or ".join(_type_name(part, links=links) for part in parts)
    if origin is tuple:
        return f"list of {_type_name(parts[0], links=links)}"
    if origin in (dict, Mapping):
        return f"mapping to {_type_name(parts[1], links=links)}"
    if annotation in _TYPE_NAMES:
        return _TYPE_NAMES[annotation]
    return f"[{annotation.__name__}](#{annotation.__name__.lower()})" if links else "keys"


def _yaml_keys(config: type[Config], prefix: str = "", defaults: Config | None = None) -> Iterator[list[str]]:
    meanings = _meanings(config)
    for name, field in config.model_fields.items():
        if name in _NOT_WRITTEN_BY_USERS:
            continue
        default = field.default if defaults is None else getattr(defaults, name)
        shown = f"`{json.dumps(default)}`" if isinstance(default, int | float | str) and default != "" else ""
        kind = _type_name(field.annotation, links=False).removesuffix(" or null")
        yield [
            f"`{prefix}{name}`",
            kind,
            "required" if field.is_required() else shown,
            meanings.get(name, ""),
        ]
        for inner in _configs_in(field.annotation):
            if inner is not Parameter:
                yield from _yaml_keys(
                    inner, f"{prefix}{name}.", default if isinstance(default, inner) else None
                )


def yaml_page() -> Iterator[str]:
    yield "# YAML keys"
    yield "A dot stands for nesting: `split.by` is written `split: {by: user_id}`."
    yield "## Schema\n\nFor `--schema`. [Columns](columns.md#the-schema-file) has an example."
    yield _table(_KEY_HEADINGS, _yaml_keys(Schema))
    yield "## Trainer\n\nFor `--trainer`. [Run on a cluster](../how-to/run-on-a-cluster.md) has examples."
    yield _table(_KEY_HEADINGS, _yaml_keys(Trainer))
    yield "## Space\n\nFor `--space`. [Search spaces](search-spaces.md#writing-one) has an example."
    yield _table(_KEY_HEADINGS, [*_SPACE_FILE_KEYS, *_yaml_keys(Space)])
    yield "An entry of `parameters` is a value, a list of choices, or these keys:"
    yield _table(_KEY_HEADINGS, _yaml_keys(Parameter))
    yield "## Parameters\n\nA space names these with their dots. One that it leaves out has its default."
    yield _table(_KEY_HEADINGS, _yaml_keys(TrialSettings))
    yield "## Blocks' settings\n\nThese are parameters too. See [the blocks](search-spaces.md#models)."
    built_in = {kind: block for kind, block in BLOCKS.items() if block.__module__.startswith("autoctr.")}
    yield _table(
        _KEY_HEADINGS,
        (row for kind in sorted(built_in) for row in _yaml_keys(built_in[kind].Settings, f"{kind}.")),
    )


def json_page() -> Iterator[str]:
    yield "# What `show --json` prints"
    yield "It prints a [Summary](#summary), which `autoctr.search` and `autoctr.show` return as an object."
    configs: list[type[Config]] = [autoctr.Summary]
    for config in configs:  # The list grows by what each one holds.
        meanings = _meanings(config)
        rows = []
        for name, field in config.model_fields.items():
            rows.append([f"`{name}`", _type_name(field.annotation, links=True), meanings.get(name, "")])
            configs += [inner for inner in _configs_in(field.annotation) if inner not in configs]
        yield f"## {config.__name__}"
        yield _table(("Key", "Type", "Meaning"), rows)


def commands_page() -> Iterator[str]:
    yield "# Commands"
    yield "The exit status is 0 when done, 2 for bad input, 130 when interrupted, and 1 otherwise."
    described: dict[tuple[str, ...], str] = {}
    for name, command in typing.cast(Any, typer.main.get_command(app)).commands.items():
        rows = []
        shared: dict[str, list[str]] = {}
        arguments = [part.metavar for part in command.params if part.param_type_name == "argument"]
        for part in command.params:
            flags = [flag for flag in part.opts if flag.startswith("-")]
            usage = "`" + " ".join(filter(None, [", ".join(flags), part.metavar])) + "`"
            row = (usage, f"`{part.default}`" if part.default else "", part.help)
            if flags and (first := described.setdefault(row, name)) != name:
                shared.setdefault(first, []).append(f"`{flags[-1]}`")
            else:
                rows.append(row)
        yield f"## {name}"
        yield f"`{' '.join(['autoctr', name, *arguments])}`. {command.help}"
        if rows:
            yield _table(("Argument", "Default", "Meaning"), rows)
        for first, flags in shared.items():
            yield f"As for [`{first}`](#{first}): {', '.join(flags)}."


def _signature(name: str, function: Any) -> str:
    parts = [
        part.replace(annotation=part.empty)
        for part in inspect.signature(function).parameters.values()
        if part.name != "self" and not part.name.startswith("_")
    ]
    return f"`{name}{inspect.Signature(parts)}`"


def python_page() -> Iterator[str]:
    yield "# Python API"
    yield "These are the names in `autoctr`. [Use it from Python](../how-to/use-python.md) has examples."
    for name in sorted(autoctr.__all__, key=lambda name: (name[0].isupper(), name)):
        value = getattr(autoctr, name)
        yield f"## {name}"
        if inspect.isfunction(value):
            yield _signature(name, value)
        yield inspect.cleandoc(value.__doc__)
        for method in PUBLIC_METHODS.get(name, ()):
            function = getattr(value, method)
            yield _signature(f"{name}.{method}".removesuffix(".__init__"), function)
            if function.__doc__:
                yield textwrap.indent(inspect.cleandoc(function.__doc__), "> ", lambda _: True)


def pages() -> dict[Path, str]:
    parts = {"commands": commands_page(), "python": python_page(), "yaml": yaml_page(), "json": json_page()}
    notice = "<!-- Written by `make docs`. Change the code's help and docstrings, not this page. -->"
    return {FOLDER / f"{name}.md": "\n\n".join([notice, *page]) + "\n" for name, page in parts.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
