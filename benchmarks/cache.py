"""Keeps each finished case of a long benchmark, so that running it again goes on where it stopped."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from autoctr.storage import Store

OUT = Path(__file__).parent / "out"


def measured(case: str, measure: Callable[[], Any]) -> Any:
    """Delete `benchmarks/out` to measure afresh."""
    store = Store(OUT)
    name = f"{case}.json"
    if store.read(name) is None:
        print(f"measuring {case}", file=sys.stderr, flush=True)
        store.write(name, json.dumps(measure()))
    return json.loads(store.read(name) or "")


def print_table(title: str, headings: list[str], rows: list[list[Any]]) -> None:
    print(f"\n{title}\n")
    for cells in (headings, ["---"] * len(headings), *rows):
        print("| " + " | ".join(map(str, cells)) + " |")
