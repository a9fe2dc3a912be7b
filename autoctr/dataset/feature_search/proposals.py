"""The candidates of a search for features, as its proposers gather them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from autoctr.dataset.facts import Remarks
from autoctr.dataset.feature_search.rows import LogRows
from autoctr.dataset.feature_search.words import Words
from autoctr.features.built import Built
from autoctr.features.graph import Graph
from autoctr.features.many_table import TableRows
from autoctr.schema import Schema


@dataclass
class Proposals:
    rows: LogRows
    remarks: Remarks
    words: Words = field(default_factory=Words)
    features: dict[str, Built] = field(default_factory=dict)
    """The candidates and all that they read, each after its inputs."""
    candidates: list[str] = field(default_factory=list)
    tables: dict[str, TableRows] = field(default_factory=dict)

    @property
    def schema(self) -> Schema:
        return self.rows.encoder.schema

    def add(self, feature: Built) -> str:
        """Make it known as an input of others, and return its name."""
        taken = [column.name for column in self.schema.columns] + [one.name for one in self.schema.derived]
        if feature.name in taken:
            feature.name += " (built)"
        self.features.setdefault(feature.name, feature)
        return feature.name

    def propose(self, feature: Built) -> None:
        if (name := self.add(feature)) not in self.candidates:
            self.candidates.append(name)

    def graph_of(self, names: Sequence[str]) -> Graph:
        """Its links are empty."""
        return Graph.of(self.features.values(), names, [rows.table for rows in self.tables.values()])
