"""JSON Lines. Numbers stay as they are written, so that long ids lose no digit."""

import json
from collections.abc import Callable
from typing import Any

from autoctr.io.readers.records import LineTable, Record
from autoctr.values.table import flat_record

_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)
_TYPING_DECODER = json.JSONDecoder(parse_int=float)


class JsonLinesTable(LineTable):
    format_name = "JSON Lines"
    suffixes = (".jsonl", ".ndjson", ".json")
    first_line = r'\{\s*".*'

    def untyped_names(self) -> set[str]:
        """Numbers and flags are read as text too, so another pass finds what stood in quotes."""
        quoted: set[str] = set()
        for record in self._parsed_lines(lambda line: _record(_TYPING_DECODER.decode(line), _if_text)):
            quoted.update(name.strip() for name, cell in record.items() if cell and any(cell))
        return set(self.names) - quoted

    def _in_order(self, names: list[str]) -> list[str]:
        return names

    def _parse(self, line: str) -> Record:
        if line.startswith("["):
            raise ValueError("each line must be one object; for an array, `jq -c '.[]'` writes it so")
        try:
            content = _DECODER.decode(line)
        except json.JSONDecodeError as error:
            raise ValueError(
                f"{error.msg.lower()} at character {error.colno}; each line must be one object"
            ) from None
        if not isinstance(content, dict):
            raise ValueError("each line must be one object")
        return _record(content, _text)


def _record(content: dict[str, Any], to_text: Callable[[Any], str]) -> Record:
    record = flat_record(content)
    for name, value in record.items():
        if isinstance(value, list):
            record[name] = [to_text(item) for item in value]
        elif value is not None:
            record[name] = to_text(value)
    return record


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _if_text(value: Any) -> str:
    return value if isinstance(value, str) else ""
