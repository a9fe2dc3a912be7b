"""Every YAML example in the manual is read as a user's file would be."""

import re
from pathlib import Path

import pytest
import yaml

from autoctr.data.schema import Schema
from autoctr.tuning.record.findings import Findings
from autoctr.tuning.record.trainer import Trainer
from autoctr.tuning.space.definition import Space

ROOT = Path(__file__).parents[1]
EXAMPLES = {
    f"{page.name}-{number}": text
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))
    for number, text in enumerate(re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL))
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_is_a_schema_a_trainer_or_a_space(name, tmp_path):
    keys = yaml.safe_load(EXAMPLES[name]).keys()
    kind = next((own for own in (Schema, Trainer) if keys <= own.model_fields.keys()), Space)
    (tmp_path / "example.yaml").write_text(EXAMPLES[name])
    assert kind.read(tmp_path / "example.yaml").model_fields_set >= keys - {"extends", "block_spaces"}


@pytest.mark.parametrize(
    ("stages", "kept"),
    [
        ({}, set()),
        ({"crosses": {}}, {"n_crosses"}),
        ({"autofis": {}, "crosses": None}, {"n_pairs", "n_triples"}),
    ],
)
def test_a_child_that_leaves_a_stage_out_inherits_none_of_its_parameters(stages, kept, data):
    space = Space.read({"extends": "default", "interactions": stages})
    assert {name for name in (*space.parameters, *space.large_data) if name.startswith("n_")} == kept
    assert space.fitted(data, Findings()).start[0]["model"] == "trees"
