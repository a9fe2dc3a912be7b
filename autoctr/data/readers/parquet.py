"""Parquet, one batch at a time."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import IO

import pyarrow as pa
import pyarrow.parquet

from autoctr.data.readers.arrow_types import plain_cells, register_pandas_types
from autoctr.data.readers.compression import is_compressed, open_bytes
from autoctr.data.readers.table import BATCH_ROWS, FileTable, checked_names


class ParquetTable(FileTable):
    suffixes = (".parquet", ".pq")

    @classmethod
    def recognises(cls, head: bytes, line: str) -> bool:
        return head.startswith(b"PAR1")

    @cached_property
    def names(self) -> list[str]:
        return checked_names(self._schema.names, self.title)

    @property
    def stored_types(self) -> Mapping[str, pa.DataType]:
        return dict(zip(self.names, self._schema.types, strict=True))

    @cached_property
    def _schema(self) -> pa.Schema:
        with self._open() as file:
            return file.schema_arrow

    def _read_batches(self) -> Iterator[pa.RecordBatch]:
        with self._open() as file:
            for batch in file.iter_batches(BATCH_ROWS):
                yield pa.record_batch([plain_cells(cells) for cells in batch.columns], names=self.names)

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
