"""What the user is told of the data, by how much it matters."""

from dataclasses import dataclass, field


@dataclass(kw_only=True)
class Remarks:
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    objections: list[str] = field(default_factory=list)
    """These stop a search."""
