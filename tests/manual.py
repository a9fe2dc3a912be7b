"""The manual's pages, and the blocks of code in them."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


class Block(NamedTuple):
    excuse: str
    language: str
    text: str


def blocks_of(page):
    """A comment `<!-- not run: WHY -->` above a block excuses it from being run."""
    pattern = r"(?:<!-- not run: ([^\n]*) -->\n)?```(\w*)\n(.*?)```"
    text = page.read_text().replace("\\\n", "")  # Joins a shell's continued lines.
    return [Block(*found) for found in re.findall(pattern, text, re.DOTALL)]


def copy_examples(folder):
    """With a fifth of the shop's traffic, to be quick."""
    (folder / "examples").mkdir()
    script = (ROOT / "examples" / "make_shop.py").read_text()
    (folder / "examples" / "make_shop.py").write_text(script.replace("15_000", "3_000"))
    return folder
