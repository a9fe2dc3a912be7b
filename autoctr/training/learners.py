"""All that decides a model but its rows and its seed, as data that can be sent to a worker."""

from autoctr.config import Config
from autoctr.models.predictor import NetworkPredictor, Predictor
from autoctr.models.spec import NetworkSpec
from autoctr.models.trees import TreeInputs, TreesPredictor
from autoctr.rows import Rows
from autoctr.training.boosting import Boosting, TreeRecipe
from autoctr.training.loop import Training
from autoctr.training.recipe import Recipe
from autoctr.training.retrieval import RetrievalLearner
from autoctr.training.run import RunOptions


class NetworkLearner(Config):
    spec: NetworkSpec
    recipe: Recipe

    def run_on(
        self, train: Rows, valid: Rows, options: RunOptions, start: Predictor | None = None
    ) -> Training:
        network = start.network if isinstance(start, NetworkPredictor) else None
        return Training(self.spec, self.recipe, train, valid, options, start=network)

    def going_on(self, rate_share: float) -> "NetworkLearner":
        """For a warm start. A penalty on the table would erase every value that the new rows lack.

        The table already holds what co-occurrence taught.
        """
        rate = rate_share * self.recipe.learning_rate
        epochs = min(1, self.recipe.epochs)
        recipe = self.recipe.replace(l2=0, row_decay=0, learning_rate=rate, epochs=epochs)
        return self.replace(spec=self.spec.replace(cooccurring=()), recipe=recipe)


class TreeLearner(Config):
    inputs: TreeInputs
    recipe: TreeRecipe
    listwise: float = 0
    n_trees: tuple[int, ...] = ()
    """To repeat a run: how many trees each forest had."""

    def run_on(
        self, train: Rows, valid: Rows, options: RunOptions, start: Predictor | None = None
    ) -> Boosting:
        inputs, forests = (
            (start.inputs, start.forests) if isinstance(start, TreesPredictor) else (self.inputs, ())
        )
        return Boosting(inputs, self.recipe, train, valid, options, forests, self.listwise, self.n_trees)

    def going_on(self, rate_share: float) -> "TreeLearner":
        """For a warm start."""
        return self.replace(recipe=self.recipe.replace(learning_rate=rate_share * self.recipe.learning_rate))


Learner = NetworkLearner | TreeLearner | RetrievalLearner
