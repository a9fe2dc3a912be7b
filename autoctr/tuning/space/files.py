"""Reads a space's YAML file together with those that it extends."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from autoctr.config import find_yaml, read_yaml
from autoctr.errors import InputError, suggest
from autoctr.models.block import import_plugin
from autoctr.tuning.space.settings import parameter_names

SECTIONS = ("parameters", "with_history", "large_data")
FILE_KEYS = ("extends", "block_spaces")
"""These are spent in reading the file, and are no part of the space."""


def read_with_parents(
    name: str | Path, keys: Sequence[str], children: tuple[Path, ...] = ()
) -> dict[str, Any]:
    path = _find(name, children).resolve()
    if path in children:
        raise InputError(f"space {path} extends itself")
    content = read_yaml(path, "space")
    for key in content:
        if key not in (known := [*FILE_KEYS, *keys]):
            problem = (
                "it belongs under `parameters:`" if key in parameter_names() else suggest(str(key), known)
            )
            raise InputError(f"space {path}: unknown key {key!r}; {problem}")
    if "extends" not in content:
        return content
    parent = read_with_parents(str(content.pop("extends")), keys, (*children, path))
    if not all(isinstance(content.get(section, {}), dict) for section in (*SECTIONS, "strategy")):
        return content
    own = content.get("parameters", {})
    if "model" in own:  # Whoever names models means those, with nothing of the parent's beside them.
        own = content["parameters"] = {"beside": None} | own
    merged = {"strategy": parent.get("strategy", {}) | content.get("strategy", {})}
    for section in SECTIONS:
        # A child's parameter holds for data of any kind.
        inherited = {
            n: e for n, e in parent.get(section, {}).items() if section == "parameters" or n not in own
        }
        merged[section] = inherited | content.get(section, {})
    return parent | ({"start_with_history": []} if "start" in content else {}) | content | merged


def without_removed(content: dict[str, Any]) -> dict[str, Any]:
    """`null` removes a parent's entry, or a block's own."""
    sections = {key: content[key] for key in SECTIONS if isinstance(content.get(key), dict)}
    return content | {
        key: {n: e for n, e in entries.items() if e is not None} for key, entries in sections.items()
    }


def _find(name: str | Path, children: tuple[Path, ...]) -> Path:
    if children and (sibling := children[-1].parent / name).is_file():
        return sibling
    package, mark, own_name = str(name).partition(":")
    if mark and all(map(str.isidentifier, package.split("."))) and not Path(name).exists():
        import_plugin(package)
        return find_yaml(own_name, package, "space")
    return find_yaml(name, "autoctr.search_spaces", "space")
