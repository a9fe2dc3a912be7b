import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from autoctr.api.migration import as_guessed_before
from autoctr.dataset.roles.inference import Roles, infer_schema
from autoctr.values.table import ArrowTable
from tests.headlines import WORDS, sentences

RANDOM = np.random.default_rng(7)
SENTENCES = sentences(300)[0]
HANZI = [chr(0x4E00 + place) for place in range(500)]


def joined(values, separator, low, high):
    return [separator.join(RANDOM.choice(values, RANDOM.integers(low, high + 1))) for _ in range(300)]


def schema_of(name, cells):
    frame = pd.DataFrame({name: list(cells) * 2, "click": [0, 1] * len(cells)})
    return infer_schema(ArrowTable(pa.table(frame)), Roles())


CASES = {
    "sentences": ("c7", SENTENCES, "text"),
    "with commas": ("c7", [cell.replace(" ", ", ", row % 3) for row, cell in enumerate(SENTENCES)], "text"),
    "with a site after a bar": ("title", [f"{cell} | Daily News" for cell in SENTENCES], "text"),
    "short queries": ("search_query", joined(WORDS[:80], " ", 1, 3), "text"),
    "no spaces": ("c7", joined(HANZI, "", 8, 20), "text"),
    "cities": ("city", joined(WORDS, " ", 1, 3), "category"),
    "cities with no spaces": ("city", joined(HANZI, "", 2, 5), "category"),
    "a few long answers": ("answer", [" ".join(WORDS[n : n + 5]) for n in range(40)], "category"),
    "codes": ("title", [f"AB-{row}" for row in range(300)], "category"),
    "addresses of pages": (
        "page",
        [f"https://x.org/{cell.replace(' ', '-')}" for cell in SENTENCES],
        "category",
    ),
    "browsers": ("agent", [f"Mozilla/5.0 (X{row}; Linux_x86) Gecko/{row}" for row in range(300)], "category"),
    "tags with spaces between": ("tags", joined(WORDS[:40], " ", 2, 6), "list"),
    "ids with spaces between": ("seen", joined([f"N{n}" for n in range(700)], " ", 2, 9), "list"),
    "phrases with bars between": ("topics", joined(joined(WORDS, " ", 1, 2), "|", 2, 6), "list"),
    "long phrases that recur": ("topics", joined(SENTENCES[:60], "|", 1, 4), "list"),
}


@pytest.mark.parametrize(("name", "cells", "role"), CASES.values(), ids=CASES)
def test_only_language_is_text(name, cells, role):
    assert schema_of(name, cells).named(name).role == role


@pytest.mark.parametrize("stored_format", [1, 2])
def test_a_search_of_an_earlier_format_keeps_the_role_that_it_guessed(stored_format):
    today = schema_of("headline", SENTENCES)
    columns = [column.replace(role="list") if column.role == "text" else column for column in today.columns]
    earlier = today.replace(format=stored_format, columns=tuple(columns))
    assert as_guessed_before(today, earlier).named("headline").role == "list"
