"""What programs may rely on. A release may add lines to `public_api.txt`, and never takes one away."""

import dataclasses
import inspect
import runpy
import typing
from pathlib import Path

import typer

import autoctr
from autoctr.cli.main import app
from autoctr.config import Config, built_in_yaml
from autoctr.io.sources.catalog import KNOWN_SETS
from autoctr.models.block import BLOCKS
from autoctr.models.spec import MODELS
from autoctr.schema import Schema
from autoctr.tuning.interactions.proposers import PROPOSERS
from autoctr.tuning.record.manifest import Trainer
from autoctr.tuning.record.summary import RETRIEVAL_MODELS, TREES
from autoctr.tuning.space.samplers import SAMPLERS
from autoctr.tuning.space.settings import TrialSettings
from autoctr.tuning.space.space import FILE_KEYS, Space
from tests.manual import ROOT

LISTING = Path(__file__).with_name("public_api.txt")
STORED_ONLY = (
    "schema format",
    *(f"schema columns.{key}" for key in ("basis", "guessed", "unit", "may_be_missing")),
)
"""A search stores these, and a schema file never holds them."""
PUBLIC_METHODS = runpy.run_path(str(ROOT / "docs" / "generate.py"))["PUBLIC_METHODS"]
OWN_BLOCKS = {kind: block for kind, block in BLOCKS.items() if block.__module__.startswith("autoctr.")}


def arguments(name, function):
    for place, argument in enumerate(inspect.signature(function).parameters.values()):
        if not argument.name.startswith("_") and argument.name != "self":
            where = "keyword" if argument.kind == argument.KEYWORD_ONLY else f"place {place}"
            default = "" if argument.default is argument.empty else f"={argument.default!r}"
            yield f"python {name}({argument.name}{default}) {where}"


def types_in(annotation):
    yield annotation
    for part in typing.get_args(annotation):
        yield from types_in(part)


def keys(prefix, config, seen):
    """Each key and the words that it takes. A class that is held twice is spelt out once."""
    for name, field in config.model_fields.items():
        yield prefix + name
        for kind in types_in(field.annotation):
            if typing.get_origin(kind) is typing.Literal:
                yield from (f"{prefix}{name}: {word}" for word in typing.get_args(kind))
            elif inspect.isclass(kind) and issubclass(kind, Config) and kind not in seen:
                seen.add(kind)
                yield from keys(f"{prefix}{name}.", kind, seen)


def python_names():
    for name in autoctr.__all__:
        yield f"python {name}"
        if inspect.isfunction(value := getattr(autoctr, name)):
            yield from arguments(name, value)
        elif dataclasses.is_dataclass(value):
            yield from (f"python {name}.{field.name}" for field in dataclasses.fields(value))
        elif issubclass(value, Config):
            yield from keys(f"python {name}.", value, set())
    yield from (f"python Block.{name}" for name in vars(autoctr.Block) if not name.startswith("_"))
    for owner, names in (PUBLIC_METHODS | {"Block": ("__init__", "forward")}).items():
        for name in names:
            yield from arguments(f"{owner}.{name}", getattr(getattr(autoctr, owner), name))


def commands():
    for name, command in typer.main.get_command(app).commands.items():
        positional = [part.metavar for part in command.params if part.param_type_name == "argument"]
        yield " ".join(["autoctr", name, *positional])
        yield from (f"autoctr {name} {flag}" for part in command.params for flag in part.opts if "-" in flag)


def yaml_keys():
    for title, config in {"schema": Schema, "trainer": Trainer, "space": Space}.items():
        yield from (
            key for key in keys(f"{title} ", config, set()) if key.partition(":")[0] not in STORED_ONLY
        )
    yield from (f"space {key}" for key in FILE_KEYS)
    yield from (key for key in keys("parameter ", TrialSettings, set()) if key != "parameter blocks")
    for kind, block in OWN_BLOCKS.items():
        yield from keys(f"parameter {kind}.", block.Settings, set())


def built_in_names():
    registries = {
        "block": OWN_BLOCKS,
        "model": [*MODELS, TREES, *RETRIEVAL_MODELS],
        "sampler": SAMPLERS,
        "method": PROPOSERS,
        "data": KNOWN_SETS,
        "space": built_in_yaml("autoctr.search_spaces"),
        "trainer": built_in_yaml("autoctr.trainers"),
    }
    return [f"name of {kind}: {name}" for kind, names in registries.items() for name in names]


def test_the_public_api_is_as_listed():
    found = {*python_names(), *commands(), *yaml_keys(), *built_in_names()}
    listed = LISTING.read_text()
    assert not set(listed.splitlines()) - found, "programs rely on these, so they must stay"
    new = sorted(found - set(listed.splitlines()))
    assert not new, f"if these are meant to last, add them to {LISTING.name}:\n" + "\n".join(new)
