"""The Open Inference Protocol's tensors, as columns. Triton's clients send bytes after the JSON."""

import io
import math
from typing import Any

import numpy as np
from pydantic_core import to_json

from autoctr.errors import InputError, suggest
from autoctr.server.bodies import read_object, typed
from autoctr.server.contract import ColumnInfo, Columns, Description, Record
from autoctr.server.limits import MAX_CELLS, MAX_ROWS, require_at_most

LENGTH_HEADER = "Inference-Header-Content-Length"

_DATATYPES = {"text": "BYTES", "number": "FP64", "integer": "INT64"}
_DTYPES = {
    "BOOL": "?",
    **{
        f"{sign}INT{8 * size}": f"<{code}{size}"
        for sign, code in (("", "i"), ("U", "u"))
        for size in (1, 2, 4, 8)
    },
    **{f"FP{8 * size}": f"<f{size}" for size in (2, 4, 8)},
}
_LENGTH_BYTES = 4


def tensor_metadata(column: ColumnInfo) -> Record:
    return {"name": column.name, "datatype": _DATATYPES[column.kind], "shape": [-1]}


class Inference:
    """A request. Each input is a column of shape `[rows]` or `[rows, 1]`, or of lists if it is wider."""

    def __init__(self, content: bytes, json_length: str | None, description: Description) -> None:
        if json_length is not None and not (json_length.isdecimal() and len(json_length) < 10):
            raise InputError(f"the header {LENGTH_HEADER} must be a number of bytes")
        end = int(json_length or len(content))
        body = read_object(content[:end], ["inputs"], ["id", "parameters", "outputs", "model_name"])
        self._id = body.get("id")
        self.parameters: Record = _parameters_of(body)
        self.columns: Columns = {}
        binary = io.BytesIO(content[end:])
        for tensor in typed(body["inputs"], list, "'inputs'"):
            name = typed(typed(tensor, dict, "an input").get("name"), str, "an input's 'name'")
            if name in self.columns:
                raise InputError(f"the input {name!r} is given twice")
            self.columns[name] = _column(tensor, f"the input {name!r}", binary)
        self._outputs = self._asked_outputs(body.get("outputs"), description)

    def answer(self, columns: Columns, about: Record) -> tuple[bytes, bytes]:
        """The response's JSON, and the bytes that follow it."""
        outputs, binary = [], b""
        for column, is_binary in self._outputs.items():
            cells = columns[column.name]
            cells = [_as_text(cell) for cell in cells] if column.kind == "text" else cells
            tensor = tensor_metadata(column) | {"shape": [len(cells)]}
            if is_binary:
                data = _packed(cells, _DATATYPES[column.kind])
                outputs.append(tensor | {"parameters": {"binary_data_size": len(data)}})
                binary += data
            else:
                outputs.append(tensor | {"data": cells})
        identity = {} if self._id is None else {"id": self._id}
        return to_json(about | identity | {"outputs": outputs}, inf_nan_mode="null"), binary

    def _asked_outputs(self, asked: Any, description: Description) -> dict[ColumnInfo, bool]:
        """Whether each is wanted as bytes."""
        known = {column.name: column for column in description.outputs}
        is_binary = bool(self.parameters.get("binary_data_output"))
        outputs = {}
        for output in typed(asked or [{"name": name} for name in known], list, "'outputs'"):
            name = typed(typed(output, dict, "an output").get("name"), str, "an output's 'name'")
            if name not in known:
                raise InputError(f"the model has no output {name[:100]!r}; {suggest(name[:100], known)}")
            outputs[known[name]] = bool(_parameters_of(output).get("binary_data", is_binary))
        return outputs


def _parameters_of(owner: Record) -> Record:
    return typed(owner.get("parameters") or {}, dict, "'parameters'")


def _column(tensor: Record, what: str, binary: io.BytesIO) -> list[Any]:
    shape = typed(tensor.get("shape"), list, f"the 'shape' of {what}")
    if not (len(shape) in (1, 2) and all(type(size) is int and size >= 0 for size in shape)):
        raise InputError(f"{what} must have the shape [rows] or [rows, width]")
    n_rows, width = [*shape, 1][:2]
    require_at_most(n_rows, MAX_ROWS, "rows")
    require_at_most(n_rows * max(width, 1), MAX_CELLS, "cells")
    datatype = typed(tensor.get("datatype"), str, f"the 'datatype' of {what}")
    if datatype not in (known := ["BYTES", *_DTYPES]):
        raise InputError(
            f"{what} has the unknown datatype {datatype[:100]!r}; choose from {', '.join(known)}"
        )
    if (size := _parameters_of(tensor).get("binary_data_size")) is not None:
        cells = _unpacked(binary, typed(size, int, f"the 'binary_data_size' of {what}"), datatype, what)
    else:
        cells = typed(tensor.get("data"), list, f"the 'data' of {what}")
        if len(shape) == 2 and all(isinstance(row, list) and len(row) == width for row in cells):
            cells = [cell for row in cells for cell in row]
    if len(cells) != math.prod(shape):
        raise InputError(f"{what} has {len(cells):,} values, which do not fill the shape {shape}")
    return cells if width == 1 else [cells[row * width : (row + 1) * width] for row in range(n_rows)]


def _unpacked(binary: io.BytesIO, size: int, datatype: str, what: str) -> list[Any]:
    try:
        data = _read_exactly(binary, size)
        if datatype != "BYTES":
            return np.frombuffer(data, _DTYPES[datatype]).tolist()
        texts, stream = [], io.BytesIO(data)
        while stream.tell() < size:
            length = int.from_bytes(_read_exactly(stream, _LENGTH_BYTES), "little")
            texts.append(_read_exactly(stream, length).decode())
        return texts
    except (ValueError, OverflowError) as error:
        raise InputError(f"the bytes of {what} are not {datatype} values: {error}") from None


def _read_exactly(stream: io.BytesIO, size: int) -> bytes:
    if len(data := stream.read(size)) != size:
        raise ValueError("they end too soon")
    return data


def _packed(cells: list[Any], datatype: str) -> bytes:
    if datatype != "BYTES":
        return np.array(cells, _DTYPES[datatype]).tobytes()
    return b"".join(len(text).to_bytes(_LENGTH_BYTES, "little") + text for text in map(str.encode, cells))


def _as_text(cell: Any) -> str:
    return str(cell).lower() if isinstance(cell, bool) else str(cell)
