"""The features that a search builds: from other tables, from a row's times and text, and from its request."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

from pydantic import TypeAdapter

from autoctr.features.feature import Feature, feature_class

if TYPE_CHECKING:
    from autoctr.features.links import Sum
    from autoctr.features.target_encoding import Outcomes


@dataclass(kw_only=True, eq=False)
class Built(Feature):
    """A feature with its settings, which are the dataclass's fields. It may read others of its sort."""

    name: str
    """What it is, in plain words."""
    of: tuple[str, ...]
    """Its inputs: columns, earlier built features, tables, or a field's counters."""

    kind: ClassVar[str]
    is_derivable = False
    reads_other_rows: ClassVar[bool] = False
    """Whether it must be given all of a table's rows at once."""
    is_trait: ClassVar[bool] = False
    """Whether it describes a campaign or an item in a way that holds for new ones."""
    is_log_odds: ClassVar[bool] = False
    """Whether its value can be added to a logit as it is."""

    def __init_subclass__(cls, kind: str | None = None) -> None:
        super().__init_subclass__(kind)
        if kind is not None:
            cls.kind = kind

    def fit(self, outcomes: "Outcomes", *inputs: Any) -> tuple[Self, Any]:
        """Most learn nothing from the rows, and those of a table learn from that alone."""
        return self, self.apply(*inputs)

    @property
    def sums_read(self) -> "Iterable[Sum]":
        """What the links among its inputs must keep for it."""
        return ()

    def to_json(self) -> dict[str, Any]:
        settings = TypeAdapter(type(self)).dump_python(self, mode="json", exclude_defaults=True)
        return {"kind": self.kind, **settings}

    @staticmethod
    def from_json(stored: dict[str, Any]) -> "Built":
        feature = TypeAdapter(feature_class(stored["kind"])).validate_python(stored)
        assert isinstance(feature, Built)
        return feature
