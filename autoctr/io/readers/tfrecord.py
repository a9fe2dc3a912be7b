"""TFRecord files of `tf.train.Example` and `SequenceExample`, without TensorFlow."""

import struct
from collections.abc import Iterator
from functools import cache
from itertools import count
from typing import Any, BinaryIO

import google_crc32c
import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from autoctr.errors import InputError
from autoctr.io.readers.compression import open_bytes
from autoctr.io.readers.files import MAX_RECORD_BYTES
from autoctr.io.readers.records import Record, RecordTable, spread
from autoctr.values.nested import sparse_pair

_HEADER = struct.Struct("<QI")
_CHECKSUM = struct.Struct("<I")


class TfRecordTable(RecordTable):
    suffixes = (".tfrecord", ".tfrecords", ".tfrec")

    @classmethod
    def recognises(cls, head: bytes) -> bool:
        return _starts_with_header(head)

    def untyped_names(self) -> set[str]:
        entries = (entry for example in self._examples() for entry in example.features.entries)
        return set(self.names) - {entry.name for entry in entries if entry.feature.bytes.value}

    def _records(self) -> Iterator[Record]:
        return map(_columns, self._examples())

    def _examples(self) -> Iterator[Any]:
        with open_bytes(self.path) as file:
            for number in count(1):
                try:
                    content = _read_record(file)
                    if content is None:
                        return
                    example = example_class().FromString(content)
                except (ValueError, DecodeError) as error:
                    cause = error if isinstance(error, ValueError) else "it is not a tf.train.Example"
                    raise InputError(f"{self.title}, record {number}: {cause}") from None
                yield example


def masked_checksum(content: bytes) -> int:
    crc = google_crc32c.value(content)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32


def _starts_with_header(head: bytes) -> bool:
    return len(head) >= _HEADER.size and _HEADER.unpack_from(head)[1] == masked_checksum(head[:8])


@cache
def example_class() -> Any:
    """Builds the few messages of TensorFlow's `example.proto`. On the wire, a map is a list of entries."""
    field = descriptor_pb2.FieldDescriptorProto
    messages: dict[str, list[tuple[str, Any, bool]]] = {
        "Bytes": [("value", field.TYPE_BYTES, True)],
        "Floats": [("value", field.TYPE_FLOAT, True)],
        "Integers": [("value", field.TYPE_INT64, True)],
        "Feature": [("bytes", "Bytes", False), ("floats", "Floats", False), ("integers", "Integers", False)],
        "Entry": [("name", field.TYPE_STRING, False), ("feature", "Feature", False)],
        "Features": [("entries", "Entry", True)],
        "Steps": [("features", "Feature", True)],
        "Sequence": [("name", field.TYPE_STRING, False), ("steps", "Steps", False)],
        "Sequences": [("entries", "Sequence", True)],
        "Example": [("features", "Features", False), ("sequences", "Sequences", False)],
    }
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    for message_name, fields in messages.items():
        message = file.message_type.add(name=message_name)
        for number, (name, kind, is_repeated) in enumerate(fields, start=1):
            typed = (
                {"type": field.TYPE_MESSAGE, "type_name": kind} if isinstance(kind, str) else {"type": kind}
            )
            label = field.LABEL_REPEATED if is_repeated else field.LABEL_OPTIONAL
            message.field.add(name=name, number=number, label=label, **typed)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


def _read_record(file: BinaryIO) -> bytes | None:
    header = file.read(_HEADER.size)
    if not header:
        return None
    if len(header) < _HEADER.size:
        raise ValueError("the file is cut short")
    if not _starts_with_header(header):
        raise ValueError(
            "its length fails its checksum; the file is damaged, or compressed but not named .gz"
        )
    length, _ = _HEADER.unpack(header)
    if length > MAX_RECORD_BYTES:
        raise ValueError("the record is over the limit of 4 MB")
    content = file.read(length)
    checksum = file.read(_CHECKSUM.size)
    if len(checksum) < _CHECKSUM.size:
        raise ValueError("the file is cut short")
    if _CHECKSUM.unpack(checksum)[0] != masked_checksum(content):
        raise ValueError("its content fails its checksum; the file is damaged")
    return content


def _columns(example: Any) -> Record:
    features = {entry.name: entry.feature for entry in example.features.entries}
    paired = sparse_pair(list(features)) or ()
    record: Record = {}
    for name, feature in features.items():
        values = _values(feature)
        if name in paired or (len(values) > 1 and not feature.floats.value):
            record[name] = values
        else:
            spread(record, name, values)
    for sequence in example.sequences.entries:
        record.setdefault(
            sequence.name, [value for step in sequence.steps.features for value in _values(step)]
        )
    return record


def _values(feature: Any) -> list[str]:
    # The shortest text that gives the same float32, so that 0.1 here is the 0.1 of a CSV file.
    floats = [str(np.float32(number)) for number in feature.floats.value]
    texts = [text.decode(errors="backslashreplace") for text in feature.bytes.value]
    return floats or texts or list(map(str, feature.integers.value))
