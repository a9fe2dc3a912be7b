"""MLflow keeps a copy of this file as the model's code, and runs it to load the model."""

from pathlib import Path
from typing import Any

import mlflow
import pandas as pd
from mlflow.pyfunc.model import PythonModel

from autoctr.serving.folder import load_examples, load_model
from autoctr.serving.model import table_of


class ServedModel(PythonModel):
    def load_context(self, context: Any) -> None:
        folder = Path(context.artifacts["model"])
        self._model, (examples, _) = load_model(folder), load_examples(folder)
        self._columns = examples.names
        self._model.predict_table(examples)  # So that the first request does not wait for the compiler.

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> Any:
        """JSON leaves out a key whose value is missing, perhaps in every row."""
        if model_input.columns.intersection(self._columns).empty:
            raise mlflow.MlflowException.invalid_parameter_value(f"rows need the columns {self._columns}")
        return self._model.predict_table(table_of(model_input.reindex(columns=self._columns)))


mlflow.models.set_model(ServedModel())
