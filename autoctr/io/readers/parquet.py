"""Parquet, one batch at a time."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import IO, ClassVar

import pyarrow as pa
import pyarrow.parquet

from autoctr.io.readers.arrow_types import plain_cells, register_pandas_types
from autoctr.io.readers.compression import is_compressed, open_bytes
from autoctr.io.readers.table import BATCH_ROWS, FileTable, checked_names


class ParquetTable(FileTable):
    suffixes: ClassVar[tuple[str, ...]] = (".parquet", ".pq")

    @classmethod
    def recognises(cls, head: bytes, line: str) -> bool:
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
            indices = [pa.array(own[start : start + len(batch)], pa.int64()) for own in self._ranges.values()]
            yield pa.record_batch([*map(plain_cells, batch.columns), *indices], names=self.names)
            start += len(batch)

    def _stored_batches(self) -> Iterator[pa.RecordBatch]:
        with self._open() as file:
            yield from file.iter_batches(BATCH_ROWS)

    @contextmanager
    def _open(self) -> Iterator[pyarrow.parquet.ParquetFile]:
        register_pandas_types()
        with ExitStack() as stack:
            # A name such as `log.parquet.gz` often tells only how the columns inside are compressed.
            stream: IO[bytes] = stack.enter_context(open_bytes(self.path, as_stored=True))
            if is_compressed(self.path) and not self.recognises(stream.read(4), ""):
                stream = stack.enter_context(open_bytes(self.path))
                # Parquet is read from its end, and a compressed stream cannot seek.
                unpacked = stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(stream, unpacked)
                stream = unpacked
            # Reading ahead would keep every row group in memory until the file is closed.
            # Spark's times overflow as nanoseconds after the year 2262.
            yield pyarrow.parquet.ParquetFile(stream, pre_buffer=False, coerce_int96_timestamp_unit="us")
