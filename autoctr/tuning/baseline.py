"""The model to beat: logistic regression on the values alone, with its penalty and rate tuned."""

from dataclasses import dataclass, replace
from itertools import product

from autoctr.config import Config, Value
from autoctr.models.finders import Neighbours
from autoctr.rows import Dataset
from autoctr.storage import Store
from autoctr.training.loop import Training
from autoctr.training.metrics import Metric, scores
from autoctr.training.recipe import MIN_STEPS, Recipe
from autoctr.training.run import RunOptions
from autoctr.tuning.record.summary import Baseline
from autoctr.tuning.record.trials import TrialFiles
from autoctr.tuning.sizing import BASELINE_MODEL, baseline_min_count, baseline_network
from autoctr.tuning.workers import Workers

BASELINE_FILES = "baseline"
CO_OCCURRENCE = "co-occurrence"
POPULARITY = "popularity"
_N_STEPS = 600

Setting = tuple[float, float]
"""A penalty and a rate."""


class BaselineGrid(Config):
    """The settings among which the baseline is tuned."""

    penalties: tuple[float, ...] = (0.3, 1, 3, 10, 30, 100)
    """Each is divided by the number of rows, so that one list serves data of any size."""
    rates: tuple[float, ...] = (0.015, 0.1)
    n_steps: int = _N_STEPS
    decays: tuple[float, ...] = (0.5, 0.75)
    dampings: tuple[float, ...] = (0.1, 0.3, 0.5)
    """These two are of retrieval's co-occurrence."""

    def coarse(self) -> list[Setting]:
        """Where the descent starts: every third penalty, at each rate."""
        return list(product(self.penalties[1::3] or self.penalties, self.rates))

    def around(self, setting: Setting) -> list[Setting]:
        penalty, rate = setting
        place = self.penalties.index(penalty)
        return [(other, rate) for other in self.penalties[max(0, place - 1) : place + 2]]


@dataclass(frozen=True)
class _Fit:
    recipe: Recipe
    run_options: RunOptions
    files: TrialFiles


def baseline_recipe(baseline: Baseline, n_rows: int) -> Recipe:
    n_steps = int(baseline.settings.get("n_steps", _N_STEPS))
    return _recipe(baseline.l2, baseline.learning_rate, n_rows, n_steps)


def _recipe(l2: float, learning_rate: float, n_rows: int, n_steps: int) -> Recipe:
    """A recipe of about `n_steps` steps, and of at least one pass over the rows."""
    batch_size = min(max(1024, n_rows // 300), 65_536)
    epochs = max(1, n_steps * min(batch_size, n_rows) / n_rows)
    return Recipe(
        learning_rate=learning_rate, batch_size=batch_size, epochs=epochs, l2=l2, unknown_rate=0.001
    )


def baseline_parameters(baseline: Baseline, data: Dataset) -> dict[str, Value]:
    """The baseline as a trial would be given it."""
    recipe = baseline_recipe(baseline, len(data.train))
    inputs: dict[str, Value] = {
        "model": BASELINE_MODEL,
        "min_count": baseline_min_count(data),
        "rates": False,
        "counts": False,
        "past": False,
        "numbers": "buckets",
    }
    inputs |= {"n_features": 0} if data.built else {}
    return inputs | recipe.model_dump(exclude_defaults=True)


def tune_baseline(
    data: Dataset,
    shared: object,
    workers: Workers,
    trials: Store,
    run_options: RunOptions,
    grid: BaselineGrid,
) -> Baseline:
    """Descend on a small grid, and keep the best model. `shared` is the workers' handle to `data`."""
    n_rows = len(data.train)
    run_options = replace(run_options, min_steps=MIN_STEPS)  # It ships if there is no time for a trial.
    fits: dict[Setting, _Fit] = {}
    found: dict[Setting, Baseline] = {}
    untried = grid.coarse()
    while untried:
        for penalty, rate in untried:
            recipe = _recipe(penalty / n_rows, rate, n_rows, grid.n_steps)
            fits[penalty, rate] = _Fit(recipe, run_options, TrialFiles(trials, f"grid/{penalty}-{rate}"))
        outcomes = workers.map(_fit, shared, [fits[setting] for setting in untried], trains=True)
        found.update(zip(untried, outcomes, strict=True))
        chosen = min(found, key=lambda setting: found[setting].valid.loss(run_options.metric))
        untried = [other for other in grid.around(chosen) if other not in found]
    baseline, best = found[chosen], fits[chosen]
    TrialFiles(trials, BASELINE_FILES).save(best.files.predictor(), best.files.valid_logits())
    trials.delete("grid")
    return baseline.replace(
        was_cut_short=any(result.was_cut_short for result in found.values()),
        settings=grid.model_dump(include={"n_steps"}, exclude_defaults=True),
    )


def tune_retrieval_baseline(data: Dataset, trials: Store, metric: Metric, grid: BaselineGrid) -> Baseline:
    """Retrieval's baseline is the better of popularity and co-occurrence. The files hold the latter."""
    found = {}
    for decay, damping in product(grid.decays, grid.dampings):
        found[decay, damping] = scores(
            data.valid, Neighbours.fit(data.train, decay, damping).logits(data.valid)
        )
    decay, damping = min(found, key=lambda settings: found[settings].loss(metric))
    neighbours = Neighbours.fit(data.train, decay, damping)
    TrialFiles(trials, BASELINE_FILES).save(neighbours, neighbours.logits(data.valid))
    valid = {
        CO_OCCURRENCE: found[decay, damping],
        POPULARITY: scores(data.valid, Neighbours.popularity(data.train).logits(data.valid)),
    }
    model = min(valid, key=lambda name: valid[name].loss(metric))
    return Baseline(
        model=model, l2=0, learning_rate=0, settings={"decay": decay, "damping": damping}, valid=valid[model]
    )


def _fit(data: Dataset, fit: _Fit) -> Baseline:
    spec = baseline_network(data).replace(unread=tuple(data.built))
    training = Training(spec, fit.recipe, data.train, data.valid, fit.run_options)
    training.finish()
    logits = training.valid_logits()
    fit.files.save(training.predictor, logits)
    return Baseline(
        l2=fit.recipe.l2,
        learning_rate=fit.recipe.learning_rate,
        was_cut_short=training.was_cut_short,
        valid=training.best.scores,
        validation=training.best.validation,
    )
