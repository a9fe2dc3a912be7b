"""Parquet, one batch at a time."""

from collections.abc import Iterator
from functools import cached_property

import pyarrow as pa
import pyarrow.parquet

from autoctr.data.readers.table import BATCH_ROWS, FileTable, checked_names, open_bytes, plain_cells


class ParquetTable(FileTable):
    suffixes = (".parquet", ".pq")

    @classmethod
    def recognises(cls, head: bytes, line: str) -> bool:
        return head.startswith(b"PAR1")

    @cached_property
    def names(self) -> list[str]:
        with open_bytes(self.path) as file:
            return checked_names(pyarrow.parquet.read_schema(file).names, self.title)

    def _read_batches(self) -> Iterator[pa.RecordBatch]:
        with open_bytes(self.path) as file:
            # Reading ahead would keep every row group in memory until the file is closed.
            for batch in pyarrow.parquet.ParquetFile(file, pre_buffer=False).iter_batches(BATCH_ROWS):
                yield pa.record_batch([plain_cells(column) for column in batch.columns], names=self.names)
