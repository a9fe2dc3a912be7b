"""Parquet files, one batch at a time, and Delta Lake tables, which are made of them."""

import hashlib
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import IO, ClassVar
from urllib.parse import unquote, urlsplit

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from autoctr.errors import InputError
from autoctr.io.readers.compression import is_compressed, open_bytes
from autoctr.io.readers.files import FileTable, ModelUse
from autoctr.schema import ParseOptions
from autoctr.tasks.task import Array
from autoctr.values.cells import plain_cells, to_text
from autoctr.values.table import BATCH_ROWS, checked_names

_PHYSICAL_NAME = b"delta.columnMapping.physicalName"
_WAY_OUT = "write its current rows as plain Parquet, and pass that"


class ParquetTable(FileTable):
    suffixes: ClassVar[tuple[str, ...]] = (".parquet", ".pq")

    @classmethod
    def recognises(cls, head: bytes) -> bool:
        return head.startswith(b"PAR1")

    @cached_property
    def names(self) -> list[str]:
        return checked_names([*self._schema.names, *self._ranges], self.title)

    @property
    def stored_types(self) -> Mapping[str, pa.DataType]:
        return dict(zip(self.names, self._schema.types, strict=False))

    @cached_property
    def _schema(self) -> pa.Schema:
        with self._open() as file:
            return file.schema_arrow

    @cached_property
    def _ranges(self) -> dict[str, range]:
        """pandas stores an index of evenly spaced ids as no column, but as a range in the file's notes."""
        indices = (self._schema.pandas_metadata or {}).get("index_columns", [])
        ranges = {
            str(index["name"]): range(index["start"], index["stop"], index["step"])
            for index in indices
            if isinstance(index, dict) and index["name"] not in (None, *self._schema.names)
        }
        with self._open() as file:  # Tools that cut or filter a file copy its notes.
            return {name: ids for name, ids in ranges.items() if len(ids) == file.metadata.num_rows}

    def _read_batches(self) -> Iterator[pa.RecordBatch]:
        start = 0
        for batch in self._stored_batches():
            indices = [pa.array(ids[start : start + len(batch)], pa.int64()) for ids in self._ranges.values()]
            yield pa.record_batch([*map(plain_cells, batch.columns), *indices], names=self.names)
            start += len(batch)

    def _stored_batches(self) -> Iterator[pa.RecordBatch]:
        with self._open() as file:
            yield from file.iter_batches(BATCH_ROWS)

    @contextmanager
    def _open(self) -> Iterator[pyarrow.parquet.ParquetFile]:
        _register_pandas_types()
        with ExitStack() as stack:
            # A name such as `log.parquet.gz` often tells only how the columns inside are compressed.
            stream: IO[bytes] = stack.enter_context(open_bytes(self.path, as_stored=True))
            if is_compressed(self.path) and not self.recognises(stream.read(4)):
                stream = stack.enter_context(open_bytes(self.path))
                # Parquet is read from its end, and a compressed stream cannot seek.
                unpacked = stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(stream, unpacked)
                stream = unpacked
            # Reading ahead would keep every row group in memory until the file is closed.
            # Spark's times overflow as nanoseconds after the year 2262.
            yield pyarrow.parquet.ParquetFile(stream, pre_buffer=False, coerce_int96_timestamp_unit="us")


@cache
def _register_pandas_types() -> None:
    """Arrow knows pandas' intervals and periods in a file only after it has converted one."""
    pa.array(pd.arrays.IntervalArray.from_breaks([0, 1]))


class DeltaPart(ParquetTable):
    """One file of a Delta Lake table, with the table's columns and without its deleted rows."""

    suffixes = ()

    def __init__(
        self,
        path: Path,
        parse_options: ParseOptions,
        use: ModelUse,
        fields: Sequence[pa.Field],
        partition: Mapping[str, str | None],
        is_kept: Array | None,
    ) -> None:
        super().__init__(path, parse_options, use)
        self._fields = [field for field in fields if field.name not in partition]
        self._partition = dict(partition)
        self._is_kept = is_kept

    @cached_property
    def names(self) -> list[str]:
        return checked_names([field.name for field in self._fields], self.title)

    @property
    def stored_types(self) -> Mapping[str, pa.DataType]:
        return {name: field.type for name, field in zip(self.names, self._fields, strict=True)}

    @cached_property
    def digest(self) -> str:
        deletions = "" if self._is_kept is None else hashlib.sha256(self._is_kept.tobytes()).hexdigest()
        return super().digest + deletions

    def partition_values(self, root: Path) -> dict[str, str | None]:
        return self._partition

    def _read_batches(self) -> Iterator[pa.RecordBatch]:
        start = 0
        for stored in self._stored_batches():
            batch = pa.record_batch([_cells_of(field, stored) for field in self._fields], names=self.names)
            yield batch if self._is_kept is None else batch.filter(self._is_kept[start : start + len(batch)])
            start += len(batch)


def delta_table_of(path: Path) -> Path | None:
    """The Delta Lake table that a file or a folder is, or lies in. Other table formats are refused."""
    place = path.resolve()
    for folder in (place, *place.parents):
        if (folder / "_delta_log").is_dir():
            return folder
        if (folder / ".hoodie").is_dir():
            raise InputError(f"{folder} is a Hudi table, whose folder also holds replaced rows; {_WAY_OUT}")
        if (folder / "data").is_dir() and any((folder / "metadata").glob("*.metadata.json")):
            raise InputError(
                f"{folder} is an Iceberg table, whose folder also holds replaced rows; {_WAY_OUT}"
            )
    return None


def current_parts(folder: Path, parse_options: ParseOptions, use: ModelUse) -> list[DeltaPart]:
    """A Delta Lake table's folder also keeps replaced files, so `deltalake` says what is current."""
    if not find_spec("deltalake"):
        raise InputError(
            f"{folder} is a Delta Lake table, which needs deltalake: "
            "install autoctr with its extra, `.[delta]`, or run `pip install deltalake`"
        )
    import deltalake

    try:
        table = deltalake.DeltaTable(folder)
        files = pa.table(table.get_add_actions())
        paths = [_local_file(folder, address) for address in files["path"].to_pylist()]
        fields = list(pa.schema(table.schema().to_arrow()))
        kept = {
            _local_file(folder, address): mask.values.to_numpy(zero_copy_only=False)
            for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors())
            for address, mask in zip(batch["filepath"].to_pylist(), batch["selection_vector"], strict=True)
        }
    except (deltalake.exceptions.DeltaError, OSError, pa.ArrowException) as error:
        cause = str(error).partition("\n")[0]  # A backtrace may follow.
        raise InputError(f"cannot read the Delta Lake table {folder} ({cause}); {_WAY_OUT}") from None
    values = files["partition"].combine_chunks() if "partition" in files.column_names else None
    partitions = {key: to_text(values.field(key)).to_pylist() for key in values.type.names} if values else {}
    parts = []
    for place, path in enumerate(paths):
        partition = {key: cells[place] for key, cells in partitions.items()}
        parts.append(DeltaPart(path, parse_options, use, fields, partition, kept.get(path)))
    return parts


def _local_file(folder: Path, address: str) -> Path:
    """A log may name files anywhere, and only those on this machine are read."""
    parts = urlsplit(address)
    if parts.scheme not in ("", "file"):
        raise InputError(f"the Delta Lake table {folder} keeps {address} elsewhere; {_WAY_OUT}")
    path = (folder / unquote(parts.path)).resolve()
    if not path.is_file():
        raise InputError(f"the Delta Lake table {folder} lacks its file {path}")
    return path


def _cells_of(field: pa.Field, stored: pa.RecordBatch) -> pa.Array:
    """A file lacks the columns that were added after it, and keeps the name that a column first had."""
    name = _stored_name(field)
    if name not in stored.column_names:
        return plain_cells(pa.nulls(len(stored), field.type))
    return plain_cells(stored[name].cast(_as_stored(field.type), safe=False).view(field.type))


def _stored_name(field: pa.Field) -> str:
    return (field.metadata or {}).get(_PHYSICAL_NAME, field.name.encode()).decode()


def _as_stored(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(kind):
        return pa.struct([(_stored_name(field), _as_stored(field.type)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(_as_stored(kind.key_type), _as_stored(kind.item_type))
    return pa.list_(_as_stored(kind.value_type)) if pa.types.is_list(kind) else kind
