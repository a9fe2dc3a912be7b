"""The text formats of sparse learners: libsvm and libfm, libffm, PaddleRec's slots, and Vowpal Wabbit's."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice

import pyarrow as pa

from autoctr.io.readers.compression import open_text
from autoctr.io.readers.records import NUMBER, LineTable, Record, collect, spread
from autoctr.schema import Role

_LIBSVM_ENTRY = re.compile(rf"(\d{{1,18}}):({NUMBER})")
_LIBFFM_ENTRY = re.compile(rf"(\d+):(\d+):({NUMBER})")
_WEIGHTED_LABEL = re.compile(rf"([+-]?[01](?:\.0*)?):({NUMBER})")
_SLOT_ENTRY = re.compile(r"([\w.-]+):([^\s:]+)")

_HEAD = re.compile(
    rf"(?:(?P<label>{NUMBER})\s+(?:(?P<weight>{NUMBER})\s+(?:{NUMBER}\s+)?)?)?(?P<tag>[^\s:]+|'\S*\s+)?"
)
_VALUED = re.compile(rf"(.+):({NUMBER})")
_UNNAMED = "features"


def _entries(tokens: list[str], pattern: re.Pattern[str], form: str) -> list[tuple[str, ...]]:
    entries = []
    for token in tokens:
        match = pattern.fullmatch(token)
        if not match:
            raise ValueError(f"{token[:40]!r} is not {form}")
        entries.append(match.groups())
    return entries


def _label_and_tokens(line: str) -> tuple[Record, list[str]]:
    """Rows to predict may come with no label."""
    tokens = line.partition("#")[0].split()
    return ({"label": tokens[0]}, tokens[1:]) if tokens and ":" not in tokens[0] else ({}, tokens)


def _could_be_entries(tokens: Sequence[str]) -> bool:
    """Whether a line's first two tokens have rising indices, as a row's entries do."""
    indices = [token.partition(":")[0] for token in tokens[:2]]
    return len(indices) < 2 or (indices[1].isdecimal() and int(indices[0]) < int(indices[1]))


def _slot_name(slot: str) -> str:
    return f"slot {slot}" if slot.isdecimal() else slot


class LibsvmTable(LineTable):
    """Reads `label index:value ...` as the paired lists `ids` and `values`, of which fields are made."""

    format_name = "libsvm"
    suffixes = (".libsvm", ".svm", ".svmlight", ".libfm")
    first_line = rf"([+-]?[\d.]+(:{NUMBER})?\s+)?(qid:\d+\s+)?({_LIBSVM_ENTRY.pattern}(\s+|$))+(#.*)?"

    @cached_property
    def _holds_lists(self) -> dict[str, bool]:
        first = next(self._records(), {})
        scalars = {name: False for name in ("label", "weight", "qid") if name in first}
        return scalars | {"ids": True, "values": True}

    @cached_property
    def _has_weights(self) -> bool:
        """Whether lines start with `label:weight`, which looks like the entry of a row with no label."""
        records = islice(self._parsed_lines(lambda line: {"tokens": line.partition("#")[0].split()}), 1000)
        lines = [record["tokens"] for record in records if record["tokens"]]
        matches = [match for tokens in lines if (match := _WEIGHTED_LABEL.fullmatch(tokens[0]))]
        if not lines or len(matches) < len(lines):
            return False
        labels = {match[1] for match in matches}
        if not labels <= {"0", "1"} or not all(map(_could_be_entries, lines)):
            return True
        if self.use.schema:
            ranges = [indices for column in self.use.schema.columns for indices in column.indices]
            return not all(any(first <= int(label) <= last for first, last in ranges) for label in labels)
        return len(labels) == 2 and any(float(match[2]) != 1 for match in matches)

    @property
    def declared_roles(self) -> Mapping[str, Role]:
        return {"qid": "group", "weight": "weight"}

    def _parse(self, line: str) -> Record | None:
        if line.startswith("#"):
            return None
        record, tokens = _label_and_tokens(line)
        if self._has_weights and not record:
            [(label, weight)] = _entries([tokens.pop(0)], _WEIGHTED_LABEL, "label:weight")
            record = {"label": label, "weight": weight}
        if tokens and tokens[0].startswith("qid:"):
            record["qid"] = tokens.pop(0).removeprefix("qid:")
        entries = _entries(tokens, _LIBSVM_ENTRY, "index:value")
        return record | {"ids": [index for index, _ in entries], "values": [value for _, value in entries]}


class LibffmTable(LineTable):
    """Reads `label field:index:value ...` as the columns `field 3` and `field 3 value`."""

    format_name = "libffm"
    suffixes = (".libffm", ".ffm")
    first_line = rf"([+-]?[\d.]+\s+)?({_LIBFFM_ENTRY.pattern}(\s+|$))+"
    omits_empty_columns = True

    @cached_property
    def declared_roles(self) -> Mapping[str, Role]:
        """A field with one index is a number. Beside several, values only scale the row."""
        head = self.head(10_000)
        roles: dict[str, Role] = {}
        for name in filter(lambda name: name.startswith("field") and not name.endswith("value"), self.names):
            indices = head[name].flatten() if self._holds_lists[name] else head[name].drop_null()
            is_number = len(indices.unique()) <= 1 and len(head[f"{name} value"].drop_null().unique()) > 1
            roles[name] = "ignored" if is_number else "category"
            roles[f"{name} value"] = "number" if is_number else "ignored"
        return roles

    def _parse(self, line: str) -> Record | None:
        if line.startswith("#"):
            return None
        record, tokens = _label_and_tokens(line)
        for field, index, value in _entries(tokens, _LIBFFM_ENTRY, "field:index:value"):
            collect(record, f"field {field}", index)
            record.setdefault(f"field {field} value", value)
        return record


class SlotTable(LineTable):
    """Reads `slot:value ...`. A repeated slot is a list of ids, or a vector if it is dense."""

    format_name = "slot text"
    suffixes = (".slots",)
    # It also matches libsvm without labels, whose reader is asked first because it is defined first.
    first_line = rf"(?!\S+:(token|float))({_SLOT_ENTRY.pattern}(\s+|$)){{2,}}"
    omits_empty_columns = True

    @property
    def declared_roles(self) -> Mapping[str, Role]:
        return {
            name: "number" if self._is_dense(name.rpartition(".")[0] or name) else "category"
            for name in self.names
        }

    @cached_property
    def _slots_with_fractions(self) -> set[str]:
        with open_text(self.path, self.parse_options.encoding) as file:
            entries = _SLOT_ENTRY.findall(file.read(1 << 20))
        return {_slot_name(slot) for slot, value in entries if re.fullmatch(r"-?\d*\.\d+(e.*)?", value)}

    def _is_dense(self, slot: str) -> bool:
        return "dense" in slot.lower() or slot in self._slots_with_fractions

    def _parse(self, line: str) -> Record:
        slots: dict[str, list[str]] = {}
        for slot, value in _entries(line.split(), _SLOT_ENTRY, "slot:value"):
            slots.setdefault(_slot_name(slot), []).append(value)
        record: Record = {}
        for slot, values in slots.items():
            if self._is_dense(slot):
                spread(record, slot, values)
            else:
                record[slot] = values if len(values) > 1 else values[0]
        return record


class VowpalWabbitTable(LineTable):
    """Reads `1 |ad price:0.7 site=a new` as the number `ad^price`, the category `ad|site`, and `ad`.

    Several bare features in a namespace make it a list.
    """

    format_name = "Vowpal Wabbit"
    suffixes = (".vw",)
    first_line = rf"({NUMBER} ){{1,3}}('\S* ?)?\|([a-zA-Z]\S* [^|\s].*| [^|]*\S:{NUMBER}( .*)?)"
    omits_empty_columns = True

    @property
    def declared_roles(self) -> Mapping[str, Role]:
        features: dict[str, Role] = {name: "number" if "^" in name else "category" for name in self.names}
        return {**features, "weight": "weight", "tag": "id"}

    def _read_batches(self) -> Iterator[pa.RecordBatch]:
        for batch in super()._read_batches():
            if "weight" in self.names:  # A line leaves out a weight of 1.
                batch = batch.set_column(self.names.index("weight"), "weight", batch["weight"].fill_null("1"))
            yield batch

    def _parse(self, line: str) -> Record:
        start, *namespaces = line.split("|")
        head = _HEAD.fullmatch(start)
        if head is None or not namespaces:
            raise ValueError("a line must be `label |namespace features`; other kinds of label are not read")
        record: Record = {name: cell.strip("' ") for name, cell in head.groupdict().items() if cell}
        for text in namespaces:
            name, _, features = text.replace("\t", " ").partition(" ")
            self._add(record, name.partition(":")[0] or _UNNAMED, features.split())
        return record

    def _add(self, record: Record, namespace: str, features: list[str]) -> None:
        for feature in features:
            name, equals, value = feature.partition("=")
            if equals:
                collect(record, f"{namespace}|{name}", value)
            elif valued := _VALUED.fullmatch(feature):
                record[f"{namespace}^{valued[1]}"] = valued[2]
            else:
                collect(record, f"|{namespace}" if namespace in _HEAD.groupindex else namespace, feature)
