"""The manual's links, generated pages and YAML. `api/test_snippets.py` runs its commands."""

import re
import runpy
import shlex

import pytest
import typer
import yaml

from autoctr.cli.main import app
from autoctr.schema import Schema
from autoctr.tuning.record.findings import Findings
from autoctr.tuning.record.manifest import Trainer
from autoctr.tuning.space.space import STAGE_OF, Space
from tests.manual import PAGES, ROOT, blocks_of

EXAMPLES = {
    f"{page.name}-{number}": block.text
    for page in PAGES
    for number, block in enumerate(blocks_of(page))
    if block.language == "yaml"
}


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere_and_commands_parse(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"
    commands = typer.main.get_command(app).commands
    shell = "".join(block.text for block in blocks_of(page) if block.language == "sh")
    for name, rest in re.findall(r"^autoctr (\w+)([^&\n]*)", shell, re.MULTILINE):
        assert commands[name].make_context(name, shlex.split(rest, comments=True))


def test_the_generated_pages_are_up_to_date():
    for path, text in runpy.run_path(str(ROOT / "docs" / "generate.py"))["pages"]().items():
        assert path.read_text() == text, "run `make docs`"


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_is_a_schema_a_trainer_or_a_space(name, tmp_path):
    keys = yaml.safe_load(EXAMPLES[name]).keys()
    kind = next((config for config in (Schema, Trainer) if keys <= config.model_fields.keys()), Space)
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
    assert {name for name in (*space.parameters, *space.large_data) if name in STAGE_OF} == kept
    assert space.fitted(data, Findings()).start[0]["model"] == "trees"
