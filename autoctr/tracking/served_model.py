"""MLflow keeps a copy of this file as the model's code, and runs it to load the model."""

from pathlib import Path
from typing import Any

import mlflow
import pandas as pd
from mlflow.pyfunc.model import PythonModel

from autoctr.errors import InputError
from autoctr.serving.folder import load_examples, load_model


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
        try:
            return self._model.predict(model_input.reindex(columns=self._columns))
        except InputError as error:  # Of any other kind, the server answers with a stack trace.
            raise mlflow.MlflowException.invalid_parameter_value(str(error)) from None


mlflow.models.set_model(ServedModel())
