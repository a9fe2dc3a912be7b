"""Lists of values, such as tags."""

from autoctr.features.categories import NO_VALUES, Categorical, Vocabulary
from autoctr.rows import Ragged
from autoctr.tasks.task import Array
from autoctr.values.keys import row_keys


class ValueList(Categorical, kind="list"):
    """Each value has an id, and the list as a whole is a category too, whatever its order."""

    reads = ("list",)
    is_whole_column = True

    def keys(self, values: Ragged) -> Array:
        return row_keys(values)

    @property
    def list_values(self) -> Vocabulary:
        return self.tokens or NO_VALUES
