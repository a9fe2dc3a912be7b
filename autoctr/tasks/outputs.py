"""All the labels that one model predicts, and where each one's logits are among the model's."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from autoctr.tasks.task import Array, Calibration, Task

if TYPE_CHECKING:
    from torch import Tensor

PROBABILITY = "probability"


@dataclass(frozen=True)
class Outputs:
    """Logits are [rows, width], or [rows] where the width is 1. The first label chooses the winner."""

    names: tuple[str, ...]
    tasks: tuple[Task, ...]
    steps_before: tuple[int | None, ...] = (None,)
    """For each label of a funnel: the label without which it never occurs."""

    def __len__(self) -> int:
        return len(self.tasks)

    @cached_property
    def widths(self) -> tuple[int, ...]:
        return tuple(task.width for task in self.tasks)

    @property
    def is_click(self) -> bool:
        """Whether there is just one label, and it is binary."""
        return len(self) == 1 and self.tasks[0].kind == "binary"

    def blank(self, n_rows: int) -> Array:
        return np.zeros(n_rows if self.widths == (1,) else (n_rows, sum(self.widths)))

    def split(self, logits: Any) -> list[Any]:
        """Each label's own part of an array or a tensor."""
        if len(self) == 1:
            return [logits]
        ends = np.cumsum(self.widths).tolist()
        spans = zip(self.widths, ends, strict=True)
        return [logits[:, end - 1] if width == 1 else logits[:, end - width : end] for width, end in spans]

    def served(self, logits: Array) -> list[Array]:
        """As `split`, with no step of a funnel likelier than those before it."""
        return self._capped(self.split(logits), np.minimum)

    def per_logit(self, values: Sequence[Any]) -> Any:
        """One number for each label, repeated for each of its logits."""
        return values[0] if len(self) == 1 else np.repeat(values, self.widths)

    def joined_calibration(self, lines: Sequence[Calibration]) -> Calibration:
        if len(self) == 1 or all(line == Calibration() for line in lines):
            return lines[0]
        scales = self.per_logit([line.scale for line in lines])
        return Calibration(
            scale=scales.tolist(), shift=self.per_logit([line.shift for line in lines]).tolist()
        )

    def split_calibration(self, joined: Calibration) -> list[Calibration]:
        if not (isinstance(joined.scale, tuple) and isinstance(joined.shift, tuple)):
            return [joined] * len(self)
        ends = np.cumsum(self.widths)
        return [Calibration(scale=joined.scale[end - 1], shift=joined.shift[end - 1]) for end in ends]

    def predictions(self, logits: Array) -> Array:
        """A probability or an amount for each logit."""
        parts = [task.predictions(part) for task, part in zip(self.tasks, self.served(logits), strict=True)]
        return parts[0] if len(self) == 1 else np.column_stack(parts)

    def tensor_predictions(self, logits: "Tensor") -> "Tensor":
        import torch

        capped = self._capped(self.split(logits), torch.minimum)
        parts = [task.tensor_predictions(part) for task, part in zip(self.tasks, capped, strict=True)]
        return (
            parts[0] if len(self) == 1 else torch.cat([part.reshape(part.shape[0], -1) for part in parts], 1)
        )

    @property
    def headings(self) -> list[str]:
        """The name of each column of `predictions`."""
        return [name for name, cells in self.columns(self.blank(0)).items() if cells.dtype.kind == "f"]

    def columns(self, predictions: Array) -> dict[str, Array]:
        """What a user gets, by the name of its column."""
        if self.is_click:
            return {PROBABILITY: predictions}
        columns: dict[str, Array] = {}
        for name, task, part in zip(self.names, self.tasks, self.split(predictions), strict=True):
            columns |= task.columns(name, part)
        return columns

    def _capped(self, parts: list[Any], minimum: Any) -> list[Any]:
        def capped(label: int) -> Any:
            before = self.steps_before[label]
            return parts[label] if before is None else minimum(parts[label], capped(before))

        return [capped(label) for label in range(len(self))]
