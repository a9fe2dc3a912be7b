"""What a search is for: the labels of rows, such as clicks, or the items to retrieve for users."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from autoctr.dataset.prepared import Prepared
from autoctr.errors import InputError
from autoctr.runtime.plan import Plan
from autoctr.schema import Schema
from autoctr.storage import Store
from autoctr.training.run import RunOptions
from autoctr.tuning.baseline import BaselineGrid, tune_baseline, tune_retrieval_baseline
from autoctr.tuning.finishing.clicks import finish, models_so_far
from autoctr.tuning.finishing.retrieval import finish_retrieval, recommenders_so_far
from autoctr.tuning.interactions.settings import InteractionSettings
from autoctr.tuning.observer import Observer
from autoctr.tuning.record.manifest import Limits, Manifest, Trainer
from autoctr.tuning.record.record import Record
from autoctr.tuning.record.summary import Baseline, Summary
from autoctr.tuning.record.trials import Trials
from autoctr.tuning.space.space import Space
from autoctr.tuning.workers import Workers


class Problem(ABC):
    default_space: str
    has_forecast = False

    @staticmethod
    def of(schema: Schema) -> "Problem":
        return RetrievalProblem() if schema.retrieval else ClickProblem()

    @abstractmethod
    def require_suited(self, space: Space, limits: Limits) -> None:
        """Refuse a request that is for another kind of problem."""

    def require_trainable(self, trainer: Trainer) -> None:  # noqa: B027
        """Refuse a way of training that its models cannot take."""

    def interactions(self, space: Space) -> InteractionSettings:
        """The searches for interactions that come before the trials."""
        return InteractionSettings()

    @abstractmethod
    def baseline(
        self, prepared: Prepared, workers: Workers, files: Store, options: RunOptions, grid: BaselineGrid
    ) -> Baseline:
        """Tune the model to beat, and store it beside the trials' files."""

    @abstractmethod
    def finish(
        self,
        record: Record,
        manifest: Manifest,
        prepared: Prepared,
        trials: Trials,
        workers: Workers,
        options: RunOptions,
        observer: Observer,
    ) -> None:
        """Choose the models to hand over, and store them with the search's result."""

    @abstractmethod
    def models_so_far(
        self, record: Record, summary: Summary, manifest: Manifest, prepared: Prepared
    ) -> Mapping[str, Plan]:
        """The `winner` and the best `single` model of an unfinished search, or nothing if it has none."""


class ClickProblem(Problem):
    """One or several labels of any kind."""

    default_space = "default"
    has_forecast = True

    def require_suited(self, space: Space, limits: Limits) -> None:
        space.require_suited(is_retrieval=False)

    def interactions(self, space: Space) -> InteractionSettings:
        return space.interactions

    def baseline(
        self, prepared: Prepared, workers: Workers, files: Store, options: RunOptions, grid: BaselineGrid
    ) -> Baseline:
        return tune_baseline(prepared.dataset, workers.share_rows(prepared), workers, files, options, grid)

    def finish(
        self,
        record: Record,
        manifest: Manifest,
        prepared: Prepared,
        trials: Trials,
        workers: Workers,
        options: RunOptions,
        observer: Observer,
    ) -> None:
        finish(record, manifest, prepared, trials, workers, options, observer)

    def models_so_far(
        self, record: Record, summary: Summary, manifest: Manifest, prepared: Prepared
    ) -> Mapping[str, Plan]:
        return models_so_far(record, summary, manifest, prepared)


class RetrievalProblem(Problem):
    default_space = "retrieval"

    def require_suited(self, space: Space, limits: Limits) -> None:
        if limits != Limits():
            raise InputError("--max-latency and --max-size do not apply to retrieval")
        space.require_suited(is_retrieval=True)

    def require_trainable(self, trainer: Trainer) -> None:
        if trainer.divides_table:
            raise InputError(
                "retrieval needs its whole table on each worker; use `strategy: sync` or `local`"
            )

    def baseline(
        self, prepared: Prepared, workers: Workers, files: Store, options: RunOptions, grid: BaselineGrid
    ) -> Baseline:
        return tune_retrieval_baseline(prepared.dataset, files, options.metric, grid)

    def finish(
        self,
        record: Record,
        manifest: Manifest,
        prepared: Prepared,
        trials: Trials,
        workers: Workers,
        options: RunOptions,
        observer: Observer,
    ) -> None:
        finish_retrieval(record, manifest, prepared, trials, workers, options, observer)

    def models_so_far(
        self, record: Record, summary: Summary, manifest: Manifest, prepared: Prepared
    ) -> Mapping[str, Plan]:
        return recommenders_so_far(record, summary, manifest, prepared)
