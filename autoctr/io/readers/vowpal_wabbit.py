"""Vowpal Wabbit's text format, for examples of one line."""

import re
from collections.abc import Iterator, Mapping

import pyarrow as pa

from autoctr.io.readers.records import NUMBER, LineTable, Record, collect
from autoctr.schema import Role

_HEAD = re.compile(
    rf"(?:(?P<label>{NUMBER})\s+(?:(?P<weight>{NUMBER})\s+(?:{NUMBER}\s+)?)?)?(?P<tag>[^\s:]+|'\S*\s+)?"
)
_VALUED = re.compile(rf"(.+):({NUMBER})")
_UNNAMED = "features"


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
