"""JSON Lines. Numbers stay as they are written, so that long ids lose no digit."""

import json
from typing import Any

from autoctr.data.readers.records import LineTable, Record

_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)


class JsonLinesTable(LineTable):
    format_name = "JSON Lines"
    suffixes = (".jsonl", ".ndjson", ".json")
    first_line = r'\{\s*".*'

    def _in_order(self, names: list[str]) -> list[str]:
        return names

    def _parse(self, line: str) -> Record:
        try:
            content = _DECODER.decode(line)
        except json.JSONDecodeError as error:
            raise ValueError(
                f"{error.msg.lower()} at character {error.colno}; each line must be one object"
            ) from None
        if not isinstance(content, dict):
            raise ValueError("each line must be one object")
        return _flattened(content, "")


def _flattened(content: dict[str, Any], prefix: str) -> Record:
    """`{"user": {"age": 3}}` has the column `user.age`."""
    record: Record = {}
    for key, value in content.items():
        if isinstance(value, dict):
            record |= _flattened(value, f"{prefix}{key}.")
        elif isinstance(value, list):
            record[prefix + key] = [_text(item) for item in value]
        else:
            record[prefix + key] = None if value is None else _text(value)
    return record


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)
