"""Where the stages before the trials run their tasks."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class Workers:
    """Runs tasks in this process. `autoctr.cluster` has the subclass that runs them on Ray."""

    size = 1
    """How many tasks can run at once."""

    def share(self, value: object) -> Any:
        """A handle by which any number of tasks read `value` without a copy each."""
        return value

    def map(
        self, task: Callable[[Any, Item], Result], shared: Any, items: Sequence[Item], *, trains: bool = False
    ) -> list[Result]:
        """`task(shared value, item)` for each item. A task that `trains` gets a GPU if trials do."""
        return [task(shared, item) for item in items]
