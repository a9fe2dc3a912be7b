"""Reads, splits and encodes a source once. Memory holds one batch, and then one column, at a time."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
from filelock import FileLock

from autoctr.data.arrays import Array, Ragged
from autoctr.data.encoder import Encoder
from autoctr.data.facts import FORMAT, DataFacts
from autoctr.data.fields import FieldEncoder, fields_of
from autoctr.data.parsing import Values, column_positions, parse_table
from autoctr.data.prepared import FACTS_FILE, Prepared, save_array, save_field
from autoctr.data.rates import assign_folds
from autoctr.data.schema import Column, Schema
from autoctr.data.sources import Source
from autoctr.data.splitting import cut_rows
from autoctr.errors import InputError
from autoctr.storage import remove_drafts, staged

_SPLIT_TITLES = {"train": "training", "valid": "validation", "test": "test"}


def data_key(source: Source, schema: Schema, seed: int) -> str:
    """Names prepared data by the files' content and by every setting that shapes it."""
    columns = [column.model_dump(exclude={"reason"}) for column in schema.columns]
    content = json.dumps([FORMAT, source.digests, source.needs_test_split, columns, seed])
    return hashlib.sha256(content.encode()).hexdigest()[:16]


def prepared_folder(cache: Path, key: str) -> Path:
    return cache / key / "data"


def prepare(source: Source, schema: Schema, seed: int, folder: Path) -> Prepared:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not (folder / FACTS_FILE).exists():
            remove_drafts(folder.parent)
            with staged(folder) as draft:
                _write(source, schema, seed, draft)
    return Prepared.load(folder)


class _Spool:
    """Typed columns, appended to files as they are read and loaded one by one afterwards."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        self.folder = folder
        self.n_rows = 0
        self._files: dict[tuple[str, str], tuple[Path, np.dtype[np.generic]]] = {}

    def append(self, batch: dict[str, Values]) -> None:
        for name, values in batch.items():
            if isinstance(values, Ragged):
                self._append(name, "values", values.values)
                values = values.lengths
            self._append(name, "rows", values)
        self.n_rows += len(values)

    def load(self, column: Column) -> Values:
        if column.role == "list":
            return Ragged.from_lengths(self.array(column), np.fromfile(*self._files[column.name, "values"]))
        return self.array(column)

    def array(self, column: Column) -> Array:
        return np.fromfile(*self._files[column.name, "rows"])

    def _append(self, name: str, part: str, array: Array) -> None:
        path, _ = self._files.setdefault((name, part), (self.folder / str(len(self._files)), array.dtype))
        with path.open("ab") as file:
            file.write(np.ascontiguousarray(array).data)


def _write(source: Source, schema: Schema, seed: int, folder: Path) -> None:
    spool = _Spool(folder / "spool")
    splits, notes = _read(source, schema, spool)
    labels = spool.array(schema.label)
    _require_both_classes(labels[splits["train"]], schema, "the data")
    method = _complete_splits(splits, source, schema, spool, seed)
    for split, rows in splits.items():
        _require_both_classes(labels[rows], schema, f"the {_SPLIT_TITLES[split]} rows")

    order = np.concatenate([splits[split] for split in _SPLIT_TITLES if split in splits])
    train_labels = labels[splits["train"]]
    save_array(folder, "labels", labels[order])
    _encode(schema, spool, order, train_labels, seed, folder).save(folder)
    shutil.rmtree(spool.folder)
    facts = DataFacts(
        n_train=len(train_labels),
        n_valid=len(splits["valid"]),
        n_test=len(splits.get("test", ())),
        click_rate=float(train_labels.mean()),
        split=method,
        seed=seed,
        notes=tuple(notes),
    )
    (folder / FACTS_FILE).write_text(facts.model_dump_json(indent=1))


def _read(source: Source, schema: Schema, spool: _Spool) -> tuple[dict[str, Array], list[str]]:
    splits, notes = {}, [source.note] if source.note else []
    for split, tables in source.splits.items():
        if split == "test" and schema.label.name not in column_positions(tables[0], schema):
            notes.append(f"{tables[0].path.name} has no label, so it is not used.")
            continue
        start = spool.n_rows
        for table in tables:
            for batch in parse_table(table, schema, [*schema.features, schema.label]):
                spool.append(batch)
        if spool.n_rows == start:
            raise InputError(f"{tables[0].title} is empty: it has no rows")
        splits[split] = np.arange(start, spool.n_rows)
    return splits, notes


def _complete_splits(
    splits: dict[str, Array], source: Source, schema: Schema, spool: _Spool, seed: int
) -> str:
    """Cut what is missing from the training rows, and say how the rows are split."""
    missing = ["valid", "test"] if source.needs_test_split else [] if "valid" in splits else ["valid"]
    if not missing:
        return "as given"
    train = splits["train"]
    times = {column.name: spool.array(column)[train] for column in schema.features if column.role == "time"}
    cut = cut_rows(spool.array(schema.label)[train], times, len(missing), seed)
    splits.update(zip(["train", *missing], (train[part] for part in cut.parts), strict=True))
    return cut.method


def _require_both_classes(labels: Array, schema: Schema, where: str) -> None:
    n_clicks = int(labels.sum())
    if n_clicks in (0, len(labels)):
        raise InputError(
            f"the label {schema.label.name!r} has only one class in {where}: {n_clicks:,} of "
            f"{len(labels):,} rows are positive, and every split needs both classes"
        )


def _encode(schema: Schema, spool: _Spool, order: Array, labels: Array, seed: int, folder: Path) -> Encoder:
    folds = assign_folds(len(labels), seed)
    encoders: list[FieldEncoder] = []
    columns = {column.name: column for column in schema.columns}
    for column in schema.features:
        values = spool.load(column)[order]
        n_before = len(encoders)
        for field in fields_of(column):
            encoder, rows = FieldEncoder.fit(field, values, labels, folds)
            if len(encoder.vocabulary) > 1:
                save_field(folder, len(encoders), rows)
                encoders.append(encoder)
        if len(encoders) == n_before:
            columns[column.name] = Column(
                name=column.name, role="ignored", reason="constant in training rows"
            )
    if not encoders:
        raise InputError(
            "no column is left to learn from: all but the label are constant, row ids or dropped"
        )
    return Encoder(Schema(columns=tuple(columns.values())), tuple(encoders))
