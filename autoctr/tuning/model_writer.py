"""Writes a model folder, with the made-up rows by which loading checks it."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from string import ascii_uppercase

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import safetensors.numpy

from autoctr.config import file_checksum
from autoctr.features.encoder import Encoder
from autoctr.models.predictor import Predictor
from autoctr.monitoring.explanations import typical_values
from autoctr.monitoring.lineage import Sketch, known_lineage
from autoctr.monitoring.stability import expected_of
from autoctr.rows import Ragged
from autoctr.runtime.folder import (
    EXAMPLES_FILE,
    FORMAT,
    MODEL_FILE,
    PROBES_FILE,
    Contents,
    ModelFolder,
    StoredModel,
    StoredPart,
    naming_damage,
    observed_path,
)
from autoctr.runtime.plan import Plan, ScoringPlan, load_plan
from autoctr.schema import Column
from autoctr.storage import scratch_in, staged
from autoctr.tasks.task import Calibration
from autoctr.tuning.graph_files import GraphFiles
from autoctr.values.nested import source_name, sparse_pair
from autoctr.values.parsing import Values
from autoctr.values.table import ArrowTable

_N_PROBES = 100
_ROWS = range(12)
_FIRST_TIME = np.datetime64("2000-01-03T12:00:00")


def save_models(
    folder: Path, plans: Mapping[str, Plan], examples: ArrowTable, graphs: GraphFiles | None = None
) -> None:
    with staged(folder) as draft:
        write_models(draft, plans, examples, graphs)


def write_alone(folder: Path, plan: Plan, choice: str) -> None:
    """Write a model that has been loaded, without the others of its folder. It must not be observing."""
    assert plan.examples is not None
    write_models(folder, {choice: plan}, plan.examples)


@contextmanager
def stored_alone(source: Path, choice: str | None = None) -> Iterator[Path]:
    """Yield a temporary folder with this model alone. Current files are copied, which saves compiling."""
    with naming_damage(source):
        folder = ModelFolder(source)
        folder.require_intact()
        choice = choice or next(iter(folder.contents.models))
    with tempfile.TemporaryDirectory() as scratch:
        target = Path(scratch) / "model"
        if folder.contents.format == FORMAT and not observed_path(source).exists():
            folder.copy_model(choice, target)
        else:
            write_alone(target, load_plan(source, choice), choice)
        yield target


def write_models(
    folder: Path, plans: Mapping[str, Plan], examples: ArrowTable, graphs: GraphFiles | None = None
) -> None:
    """Write models to a new folder. They share the encoder, the first's lineage, and common predictors.

    Of the raw `examples` only the column names are kept. Those of retrieval are made up already.
    """
    folder.mkdir()
    encoders = sorted((plan.encoder for plan in plans.values()), key=lambda encoder: len(encoder.fields))
    counted = max(encoders, key=lambda encoder: len(encoder.counters))
    replace(encoders[-1], timeline=counted.timeline).with_counters(counted.counters).save(folder)
    first = next(iter(plans.values()))
    probes = {}
    if isinstance(first, ScoringPlan):
        examples = _made_up_examples(first.encoder, examples.names)
        probes = typical_values(first, _N_PROBES)
        _save_probes(probes, folder)
    pyarrow.parquet.write_table(examples.content, folder / EXAMPLES_FILE)
    lineage = known_lineage(first)
    for index, table in enumerate(lineage.sketches):
        Sketch.of_table(table).save(folder / f"sketch-{index}.parquet")
    predictors = dict.fromkeys(predictor for plan in plans.values() for predictor in plan.predictors)
    files = {predictor: f"{predictor.kind}-{index}.safetensors" for index, predictor in enumerate(predictors)}
    for predictor, name in files.items():
        (folder / name).write_bytes(predictor.to_bytes())
    models = {name: _stored(plan, files, examples, probes) for name, plan in plans.items()}
    with scratch_in(folder) as scratch:
        _save_scorers(plans, graphs or GraphFiles(scratch), folder)
    checksums = {path.name: file_checksum(path) for path in sorted(folder.iterdir())}
    (folder / MODEL_FILE).write_text(
        Contents(models=models, lineage=lineage, checksums=checksums).to_json(), encoding="utf-8"
    )


def _save_scorers(plans: Mapping[str, Plan], graphs: GraphFiles, folder: Path) -> None:
    """A model with plug-ins gets none, since loading it is to import those, and so torch."""
    for plan in dict.fromkeys(plans.values()):
        if isinstance(plan, ScoringPlan) and not plan.plugins:
            graphs.move(plan, folder, [name for name in plans if plans[name] is plan])


def _stored(
    plan: Plan, files: Mapping[Predictor, str], examples: ArrowTable, probes: Mapping[str, Values]
) -> StoredModel:
    parts = [
        StoredPart(
            file=files[part.predictor],
            weight=np.array(part.weight).tolist(),
            parameters=part.parameters,
            validation=part.validation,
        )
        for part in plan.parts
    ]
    shared = {"parts": parts, "example_probabilities": plan.predict_table(examples).tolist()}
    if not isinstance(plan, ScoringPlan):
        return StoredModel(**shared, calibration=Calibration(), expected_shares={})
    return StoredModel(
        **shared,
        calibration=plan.calibration,
        probe_probabilities=plan.predictions(plan.encode_values(probes, _N_PROBES)).tolist(),
        expected_shares=expected_of(plan),
        importances=plan.importances,
    )


def _save_probes(probes: Mapping[str, Values], folder: Path) -> None:
    arrays = {}
    for name, values in probes.items():
        if isinstance(values, Ragged):
            arrays[f"offsets.{name}"] = values.offsets
            values = values.values
        arrays[f"values.{name}"] = values
    (folder / PROBES_FILE).write_bytes(safetensors.numpy.save(arrays))


def _made_up_examples(encoder: Encoder, names: Sequence[str]) -> ArrowTable:
    """Raw rows that show what a model takes, and hold nothing of the user's but column names.

    `names` are the columns of real rows, which tell whether numbers come as a vector or a sparse row.
    """
    cells: dict[str, pa.Array] = {}
    vector_widths: dict[str, int] = {}
    for column in encoder.inputs:
        source = source_name(column.name, names) or column.name
        place = column.name[len(source) + 1 :]
        if place.isdecimal():
            vector_widths[source] = max(int(place), vector_widths.get(source, 0))
        elif not column.indices:
            cells[column.name] = _cells(column)
    for name, width in vector_widths.items():
        cells[name] = pa.array([[row + 0.5] * width for row in _ROWS])
    if indices := [column.indices[0][0] for column in encoder.columns if column.indices]:
        ids, values = sparse_pair(names) or ("ids", "values")
        cells[ids] = pa.array([indices] * len(_ROWS))
        cells[values] = pa.array([[1.0] * len(indices)] * len(_ROWS))
    return ArrowTable(pa.table(cells | encoder.times_to_serve(len(_ROWS))))


def _cells(column: Column) -> pa.Array:
    if column.role == "number":
        return pa.array(_ROWS, pa.float64())
    if column.role == "time":
        return pa.array(_FIRST_TIME + np.array(_ROWS) * np.timedelta64(25, "h"))
    if column.role == "text":
        return pa.array(f"This is example number {row}" for row in _ROWS)
    n_values = 2 if column.holds_lists else 1
    return pa.array(
        column.separator.join(f"example{ascii_uppercase[row + n]}" for n in range(n_values)) for row in _ROWS
    )
