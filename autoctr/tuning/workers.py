"""Where the stages before and after the trials run their tasks."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from autoctr.dataset.prepared import Prepared
from autoctr.host import torch_threads

Item = TypeVar("Item")
Result = TypeVar("Result")


class Workers:
    """Runs tasks in this process. `autoctr.cluster` has the subclass that runs them on Ray."""

    size = 1
    """How many tasks can run at once."""
    n_trainers = 1
    """How many tasks that train can run at once."""

    def share(self, value: object) -> Any:
        """A handle by which any number of tasks read `value` without a copy each."""
        return value

    def share_rows(self, prepared: Prepared) -> Any:
        """A handle to the prepared data's `Dataset`."""
        return self.share(prepared.dataset)

    def map(
        self,
        task: Callable[[Any, Item], Result],
        shared: Any,
        items: Sequence[Item],
        *,
        trains: bool = False,
        meanwhile: Callable[[], bool] = lambda: False,
    ) -> list[Result]:
        """`task(shared value, item)` for each item. A task that `trains` gets a GPU if trials do.

        If the tasks leave this process idle, it calls `meanwhile` for as long as that finds something to do.
        """
        with torch_threads(1):  # As on a worker, so that the results are the same.
            return [task(shared, item) for item in items]
