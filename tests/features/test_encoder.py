import json
import subprocess
import sys
from dataclasses import replace

import pytest

from autoctr.features.encoder import Encoder
from autoctr.schema import FORMAT, Schema

LOADING = """
import pathlib, sys
from autoctr.features.encoder import Encoder

Encoder.load(pathlib.Path(sys.argv[1]))
print(*(name.split(".")[2] for name in sys.modules if name.startswith("autoctr.features.")))
"""


def test_loading_imports_only_the_kinds_that_it_has(prepared):
    imported = subprocess.check_output([sys.executable, "-c", LOADING, prepared.folder], text=True).split()
    assert set(imported) == {"feature", "encoder", "target_encoding", "categories", "numbers"}


@pytest.mark.parametrize("stored", range(1, FORMAT + 1))
def test_a_schema_keeps_its_format(prepared, tmp_path, stored):
    replace(prepared.encoder, schema=prepared.encoder.schema.replace(format=stored)).save(tmp_path)
    assert Encoder.load(tmp_path).schema.format == stored


def test_only_a_stored_schema_with_no_format_is_of_the_first(prepared, tmp_path):
    prepared.encoder.save(tmp_path)
    description = json.loads((tmp_path / "encoder.json").read_text())
    del description["schema"]["format"]
    (tmp_path / "encoder.json").write_text(json.dumps(description))
    assert (Encoder.load(tmp_path).schema.format, Schema().format) == (1, FORMAT)
