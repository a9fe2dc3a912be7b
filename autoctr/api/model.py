"""What `autoctr.load` gives. All but a stored graph is imported when a method first needs it."""

from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any, TypeAlias, Union

import numpy as np

from autoctr.tasks.task import Array

if TYPE_CHECKING:
    import pandas as pd

    from autoctr.dispatcher import Dispatcher
    from autoctr.runtime.plan import Plan, ScoringPlan
    from autoctr.runtime.retrieval import RetrievalPlan
    from autoctr.values.table import Frame, Table

RawRows: TypeAlias = Union["Frame", str, PathLike[str]]


class Model:
    """Scores raw rows. Get one from `autoctr.load`.

    `predict`, `explain`, `rank`, `observe`, `latest_outcome` and `onnx_inputs` are public.
    """

    def __init__(self, model: "ScoringPlan | Dispatcher") -> None:
        self._given = model

    @cached_property
    def dispatcher(self) -> "Dispatcher":
        from autoctr.dispatcher import Dispatcher

        made = self._given if isinstance(self._given, Dispatcher) else Dispatcher(self._given)
        return self.__dict__.setdefault("dispatcher", made)  # Threads that race must get the same one.

    @property
    def plan(self) -> "ScoringPlan":
        return self.dispatcher.plan

    @property
    def latest_outcome(self) -> "pd.Timestamp | None":
        """The time, in UTC, of the latest outcome that the model knows. None if it reads none."""
        encoder = self.plan.encoder
        import pandas as pd

        return pd.Timestamp(round(encoder.latest_outcome), unit="s") if encoder.counters else None

    def predict(self, rows: RawRows) -> Any:
        """Return the click probability of each row of a frame, an Arrow table, records or a file, in order.

        A class, or several labels, give a frame with a column for each. Requests with `shown` items give
        a series, indexed by request and item. Column order and extra columns do not matter.
        """
        return self.dispatcher.predict(rows)

    def explain(self, rows: RawRows) -> "pd.DataFrame":
        """Return what each column, built feature and counter adds to each row's logit.

        A row's parts sum to its logit, and `(base)` is a typical row's. They are Shapley values, estimated
        against 16 made-up rows that are typical at the row's time. Each part takes up to 32 predictions,
        so explain thousands of rows and not millions. The limit is 500 columns.
        """
        plan = self.plan
        import pandas as pd

        from autoctr.monitoring.explanations import Explainer
        from autoctr.values.shown import index_of_items

        explainer = Explainer(plan)
        table = _opened(rows, plan)
        parts = np.concatenate([np.zeros((0, len(explainer.names))), *explainer.batches(table)])
        index = None if table.requests is None else index_of_items(table)
        if index is None and isinstance(rows, pd.DataFrame):
            index = rows.index
        return pd.DataFrame(parts, index, explainer.names)

    def rank(self, context: "Frame", candidates: "Frame") -> Any:
        """Return each candidate's click probability, in their order, for the one row of `context`.

        It gives what `predict` would for the two together, but reads the context once and checks no drift.
        """
        return self.dispatcher.rank(context, candidates)

    def observe(self, rows: RawRows) -> None:
        """Take in outcomes, showings (rows with no label) or a `join_many` table's events, without training.

        They stay in memory, unless the model is given to `export`. Other threads may go on predicting.
        """
        encoder = self.plan.encoder
        from autoctr.dataset.feedback import observe
        from autoctr.io.readers.formats import open_rows

        observe(encoder, open_rows(rows, encoder.schema, labelled=True))
        self.dispatcher.note_change()

    def onnx_inputs(self, frame: "Frame") -> dict[str, Array]:
        """Turn raw rows into the inputs of an `onnx` export."""
        plan = self.plan
        from autoctr.runtime.candidates import as_items
        from autoctr.values.table import as_table

        return plan.layout.read(as_items(as_table(frame), plan.encoder.schema))


class Recommender:
    """Lists each user's next items. Get one from `autoctr.load`.

    `recommend`, `item_vectors` and `user_vectors` are public.
    """

    def __init__(self, plan: "RetrievalPlan") -> None:
        self.plan = plan

    def recommend(self, events: RawRows, k: int = 10, *, keep_seen: bool | None = None) -> "pd.DataFrame":
        """Return `user`, `rank`, `item` and `score` for the `k` best items of each user in `events`.

        A user's own items are left out, unless `keep_seen` is set here or was in the search.
        A user with no known event gets the popular items, which have no score.
        """
        from autoctr.monitoring.drift import checked_users

        return self.plan.recommend(checked_users(self.plan, _opened(events, self.plan), keep_seen), k)

    def item_vectors(self) -> "pd.DataFrame":
        """Each `item` with its `vector`, from the heaviest network."""
        return self.plan.item_vectors()

    def user_vectors(self, events: RawRows) -> "pd.DataFrame":
        """Each `user` of `events` with a `vector`, to query `item_vectors` by."""
        from autoctr.monitoring.drift import checked_users

        return self.plan.user_vectors(checked_users(self.plan, _opened(events, self.plan)))


def _opened(rows: RawRows, plan: "Plan") -> "Table":
    from autoctr.dispatcher import opened

    return opened(rows, plan.encoder.schema)
