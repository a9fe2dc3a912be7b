"""Formats that are read one record at a time."""

import re
from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import islice
from typing import Any

import pyarrow as pa

from autoctr.errors import InputError
from autoctr.io.readers.compression import open_text
from autoctr.io.readers.files import MAX_RECORD_BYTES, FileTable
from autoctr.values.table import MAX_COLUMNS, checked_names

NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_BATCH_ROWS = 8192

Record = dict[str, str | list[str] | None]


class RecordTable(FileTable):
    """A record may lack any column, so one pass finds the columns before another reads them."""

    holds_records = True

    @abstractmethod
    def _records(self) -> Iterator[Record]: ...

    @cached_property
    def _holds_lists(self) -> dict[str, bool]:
        """For each column, whether any record has a list in it."""
        found: dict[str, bool] = {}
        for record in self._records():
            for name, value in record.items():
                if not found.get(name):
                    found[name] = isinstance(value, list)
            if len(found) > MAX_COLUMNS:
                break
        if not found:
            raise InputError(f"{self.title} is empty")
        return {name: found[name] for name in self._in_order(list(found))}

    @cached_property
    def names(self) -> list[str]:
        return checked_names(list(self._holds_lists), self.title)

    def untyped_names(self) -> set[str]:
        return set(self.names)

    def _in_order(self, names: list[str]) -> list[str]:
        """Puts `slot 2` before `slot 10`, whichever a record holds first."""
        return sorted(
            names, key=lambda name: [p.zfill(20) if p.isdecimal() else p for p in re.split(r"(\d+)", name)]
        )

    def _read_batches(self) -> Iterator[pa.RecordBatch]:
        records = self._records()
        while batch := list(islice(records, _BATCH_ROWS)):
            columns = [
                _column([r.get(name) for r in batch], is_list) for name, is_list in self._holds_lists.items()
            ]
            yield pa.record_batch(columns, names=self.names)


class LineTable(RecordTable):
    """A text format with one record on each line."""

    format_name: str

    @abstractmethod
    def _parse(self, line: str) -> Record | None:
        """Raises ValueError for a line that is not in the format. Returns None for a comment."""

    def _records(self) -> Iterator[Record]:
        return self._parsed_lines(self._parse)

    def _parsed_lines(self, parse: Callable[[str], Record | None]) -> Iterator[Record]:
        with open_text(self.path, self.parse_options.encoding) as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_RECORD_BYTES + 1), ""), start=1):
                try:
                    if len(line) > MAX_RECORD_BYTES:
                        raise ValueError("the record is over the limit of 4 MB")
                    record = parse(line.strip()) if line.strip() else None
                except (ValueError, RecursionError) as error:
                    raise InputError(
                        f"{self.title}, line {number}: not valid {self.format_name}: {error}"
                    ) from None
                if record is not None:
                    yield record


def collect(record: Record, name: str, value: str) -> None:
    """Adds a value to the record. A name that comes again makes a list."""
    earlier = record.get(name)
    if isinstance(earlier, list):
        earlier.append(value)
    else:
        record[name] = value if earlier is None else [earlier, value]


def spread(record: Record, name: str, numbers: list[str]) -> None:
    """Adds a vector of numbers to the record, as one column for each place."""
    if len(numbers) == 1:
        record[name] = numbers[0]
    else:
        record.update((f"{name}.{place}", number) for place, number in enumerate(numbers, start=1))


def _column(cells: list[Any], is_list: bool) -> pa.Array:
    if is_list:
        return pa.array([[cell] if isinstance(cell, str) else cell for cell in cells], pa.list_(pa.string()))
    return pa.array(cells, pa.string())
