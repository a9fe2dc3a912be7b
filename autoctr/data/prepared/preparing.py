"""Reads, splits and encodes a source once. Memory holds one batch, and then one column, at a time."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from filelock import FileLock

from autoctr.data.arrays import Array
from autoctr.data.encoding.array_files import save_array
from autoctr.data.encoding.rates import Outcomes, periods_of
from autoctr.data.prepared.checks import RepeatedRows
from autoctr.data.prepared.facts import FORMAT, DataFacts
from autoctr.data.prepared.fitting import Layout, fit_encoder, stored_features
from autoctr.data.prepared.folder import EXAMPLES_FILE, FACTS_FILE, N_EXAMPLES, Prepared
from autoctr.data.prepared.splitting import cut_rows
from autoctr.data.prepared.spool import Spool
from autoctr.data.readers.parsing import column_positions, parse_table
from autoctr.data.readers.table import Table
from autoctr.data.schema import Column, Schema
from autoctr.data.sources.finding import Source
from autoctr.data.values.cells import to_text
from autoctr.errors import InputError
from autoctr.storage import file_checksum, remove_drafts, staged

_SPLIT_TITLES = {"train": "training", "valid": "validation", "test": "test"}


def input_digests(source: Source, schema: Schema) -> dict[str, str]:
    """The checksum of each split, and of each file of side vectors."""
    return source.digests | {f"{name} vectors": file_checksum(path) for name, path in _vector_files(schema)}


def _vector_files(schema: Schema) -> list[tuple[str, Path]]:
    files = [(column.name, Path(column.vectors)) for column in schema.features if column.vectors]
    for name, path in files:
        if not path.is_file():
            raise InputError(f"the vectors of {name!r} are not in {path}: no such file")
    return files


def data_key(source: Source, schema: Schema, seed: int) -> str:
    """Names prepared data by the files' content and by every setting that shapes it."""
    columns = schema.model_dump(exclude={"columns": {"__all__": {"reason"}}})
    content = json.dumps([FORMAT, input_digests(source, schema), source.needs_test_split, columns, seed])
    return hashlib.sha256(content.encode()).hexdigest()[:16]


def prepared_folder(cache: Path, key: str) -> Path:
    return cache / key / "data"


def prepare(
    source: Source, schema: Schema, seed: int, folder: Path, layout: Layout | None = None
) -> Prepared:
    _vector_files(schema)  # Refuses a missing one before any work is done.
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not (folder / FACTS_FILE).exists():
            remove_drafts(folder.parent)
            with staged(folder) as draft:
                _write(source, schema, seed, draft, layout)
    return Prepared.load(folder)


def _write(source: Source, schema: Schema, seed: int, folder: Path, layout: Layout | None) -> None:
    tables, notes = dict(source.splits), [source.note] if source.note else []
    if "test" in tables and schema.label.name not in column_positions(tables["test"], schema):
        notes.append(f"{Path(tables.pop('test').title).name} has no label, so it is not used.")
    positions = [column_positions(table, schema) for table in tables.values()]
    ids = [column for column in schema.with_role("id") if all(column.name in found for found in positions)]
    spool = Spool(folder / "spool")
    columns = [*stored_features(schema), schema.label, *schema.with_role("weight")]
    ids = [column for column in ids if all(column.name != other.name for other in columns)]
    given = _read(tables, schema, [*columns, *ids], spool)
    pyarrow.parquet.write_table(_examples(tables["train"], schema), folder / EXAMPLES_FILE)
    (n_train, n_valid, n_test), method = _split(given, source.needs_test_split, schema, spool, seed)

    labels, weights = _labels_and_weights(schema, spool)
    save_array(folder, "labels", labels)
    if weights is not None:
        weights /= weights[:n_train].mean()
        save_array(folder, "weights", weights)
    for column in schema.with_role("group"):
        save_array(folder, "groups", spool.array(column))

    if (periods := _periods(schema, spool, n_train)) is not None:
        save_array(folder, "periods", periods)
    outcomes = Outcomes(
        labels[:n_train],
        None if weights is None else weights[:n_train],
        seed,
        periods,
        labels[n_train : n_train + n_valid],
    )
    repeats = RepeatedRows(labels)
    for column in ids:
        repeats.add_column(spool.load(column))
    encoder, leaks = fit_encoder(schema, spool, outcomes, repeats, folder, layout)
    encoder.save(folder)
    shutil.rmtree(spool.folder)
    facts = DataFacts(
        n_train=n_train,
        n_valid=n_valid,
        n_test=n_test,
        click_rate=float(outcomes.labels.mean()),
        split=method,
        seed=seed,
        notes=notes,
        warnings=[warning for warning in (*leaks, repeats.warning(n_train)) if warning],
    )
    (folder / FACTS_FILE).write_text(facts.model_dump_json(indent=1))


def _read(tables: dict[str, Table], schema: Schema, columns: list[Column], spool: Spool) -> dict[str, Array]:
    splits = {}
    for split, table in tables.items():
        start = spool.n_rows
        for batch in parse_table(table, schema, columns):
            spool.append(batch)
        if spool.n_rows == start:
            raise InputError(f"{table.title} is empty: it has no rows")
        splits[split] = np.arange(start, spool.n_rows)
    return splits


def _split(
    splits: dict[str, Array], needs_test: bool, schema: Schema, spool: Spool, seed: int
) -> tuple[list[int], str]:
    """Cut what is missing from the training rows, and put the spool in the order of the splits.

    Returns their sizes, and how they were made. It empties `splits`, whose row numbers are large.
    """
    labels, weights = _labels_and_weights(schema, spool)

    def require_both_classes(rows: Array, where: str) -> None:
        counted = labels[rows] if weights is None else labels[rows][weights[rows] > 0]
        if (n_clicks := int(counted.sum())) in (0, len(counted)):
            raise InputError(
                f"the label {schema.label.name!r} has only one class in {where}: {n_clicks:,} of "
                f"{len(counted):,} rows are positive, and every split needs both classes"
            )

    train, method = splits["train"], "as given"
    require_both_classes(train, "the data")
    if missing := [split for split in ("valid", "test")[: 1 + needs_test] if split not in splits]:
        times = {column.name: spool.array(column)[train] for column in schema.with_role("time")}
        parts, method = cut_rows(labels[train], times, len(missing), seed)
        splits.update(zip(["train", *missing], (train[part] for part in parts), strict=True))
    for split, rows in splits.items():
        require_both_classes(rows, f"the {_SPLIT_TITLES[split]} rows")

    sizes = [len(splits.get(split, ())) for split in _SPLIT_TITLES]
    order = np.concatenate([splits.pop(split) for split in _SPLIT_TITLES if split in splits])
    spool.order = None if (np.diff(order) == 1).all() else order.astype(np.min_scalar_type(len(order)))
    return sizes, method


def _labels_and_weights(schema: Schema, spool: Spool) -> tuple[Array, Array | None]:
    return spool.array(schema.label), next(map(spool.array, schema.with_role("weight")), None)


def _periods(schema: Schema, spool: Spool, n_train: int) -> Array | None:
    """The training rows' order in time, if all held-out rows come after them."""
    for column in schema.with_role("time"):
        times = spool.array(column)
        if times[:n_train].min() < times[:n_train].max() <= times[n_train:].min():
            return periods_of(times[:n_train])
    return None


def _examples(table: Table, schema: Schema) -> pa.Table:
    """Rows as a prediction needs them: with a header, every history, and nothing that is not read."""
    head = table.head(N_EXAMPLES)
    if not any(column.indices for column in schema.columns):
        positions = column_positions(table, schema)
        cells = {c.name: head.column(positions[c.name]) for c in schema.features if c.name in positions}
    else:
        cells = {name: head[name] for name in head.column_names if name != schema.label.name}
    for column in schema.features:
        if column.is_built:
            cells[column.name] = to_text(cells[str(column.of)])[::-1]
    return pa.table(cells)
