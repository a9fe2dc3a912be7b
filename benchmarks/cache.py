"""Keeps each finished case of a long benchmark, so that running it again goes on where it stopped."""

import hashlib
import json
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from autoctr.storage import Store

ROOT = Path(__file__).parents[1]
OUT = ROOT / "benchmarks" / "out"
RELEASE = "8b1e31f"
"""The Makefile installs it beside this code."""
RELEASED_CODE = ROOT / ".venv" / RELEASE
ALL_CODE = (
    "autoctr/**/*.py",
    "search_spaces/*.yaml",
    "benchmarks/*.py",
    "benchmarks/*.yaml",
    "constraints.txt",
)


def measured(case: str, measure: Callable[[], Any], code: tuple[str, ...] = ALL_CODE) -> Any:
    """A case is measured afresh once any file that matches `code` has changed."""
    store = Store(OUT)
    name = f"{case}-{_checksum(code)}.json"
    if store.read(name) is None:
        print(f"measuring {case}", file=sys.stderr, flush=True)
        store.write(name, json.dumps(measure()))
    return json.loads(store.read(name) or "")


@cache
def _checksum(patterns: tuple[str, ...]) -> str:
    paths = sorted(path for pattern in patterns for path in ROOT.glob(pattern))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:12]


def print_table(title: str, headings: list[str], rows: list[list[Any]]) -> None:
    print(f"\n{title}\n")
    for cells in (headings, ["---"] * len(headings), *rows):
        print("| " + " | ".join(map(str, cells)) + " |")
