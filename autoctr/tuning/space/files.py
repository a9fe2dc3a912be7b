"""Reads a space's YAML file together with those that it extends. `Space` validates it."""

import copy
import hashlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from autoctr.config import built_in_yaml, find_yaml, read_yaml
from autoctr.errors import InputError
from autoctr.models.block import import_plugin

_BUILT_IN = "autoctr.search_spaces"
SECTIONS = ("parameters", "with_history", "large_data")
STAGE_OF = {"n_pairs": "autofis", "n_triples": "autofis", "n_crosses": "crosses"}
FILE_KEYS = ("extends", "block_spaces")
"""These are spent in reading the file, and are no part of the space."""


def read_with_parents(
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
    parent = read_with_parents(str(content.pop("extends")), check, children)
    if not all(isinstance(content.get(section, {}), dict) for section in (*SECTIONS, "strategy")):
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
    for section in SECTIONS:
        # A child that leaves a stage out leaves out the parameters that choose from its findings.
        inherited = {name: entry for name, entry in parent.get(section, {}).items() if name not in unfed}
        if section != "parameters":  # A child's parameter holds for data of any kind.
            own = content.get("parameters", {})
            inherited = {name: entry for name, entry in inherited.items() if name not in own}
        merged[section] = inherited | content.get(section, {})
    if "start" in content:
        merged["start_with_history"] = content.get("start_with_history", [])
    return merged


def without_removed(content: dict[str, Any]) -> dict[str, Any]:
    """Drop the entries that are `null`, by which a space removes a parent's entry or a block's own."""
    kept = dict(content)
    for section in SECTIONS:
        if isinstance(content.get(section), dict):
            kept[section] = {name: entry for name, entry in content[section].items() if entry is not None}
    return kept


def built_in_checksum() -> str:
    contents = (path.read_bytes() for path in built_in_yaml(_BUILT_IN).values())
    return hashlib.sha256(b"".join(contents)).hexdigest()[:16]


def _find(name: str | Path, children: tuple[Path, ...]) -> Path:
    if children and (sibling := children[-1].parent / name).is_file():
        return sibling
    package, mark, own_name = str(name).partition(":")
    if mark and all(map(str.isidentifier, package.split("."))) and not Path(name).exists():
        import_plugin(package)
        return find_yaml(own_name, package, "space")
    return find_yaml(name, _BUILT_IN, "space")
