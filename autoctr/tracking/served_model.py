"""MLflow keeps a copy of this file as the model's code, and runs it to load the model."""

from functools import wraps
from pathlib import Path
from typing import Any

import mlflow
import pandas as pd
from mlflow.pyfunc import PyFuncModel
from mlflow.pyfunc.model import PythonModel

from autoctr.errors import InputError
from autoctr.serving import RequestScorer, load_model

_MARK = "takes_raw_requests"


class ServedModel(PythonModel):
    takes_raw_requests = True

    def load_context(self, context: Any) -> None:
        self._scorer = RequestScorer(load_model(Path(context.artifacts["model"])))

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> Any:
        """Score a request. It may also be a dict or a list, but MLflow warns of a wider annotation."""
        try:
            return self._scorer.predict(model_input)
        except InputError as error:  # Of any other kind, the server answers with a stack trace.
            raise mlflow.MlflowException.invalid_parameter_value(str(error)) from None


def _pass_requests_on_whole() -> None:
    """Let requests reach autoctr's models as they were sent. Other models are called as before.

    MLflow drops every column that the signature does not spell exactly, and turns long ids beside a null
    into floats. It has no setting against that, but for leaving the signature out.
    """
    usual_predict = PyFuncModel.predict
    if hasattr(usual_predict, _MARK):
        return

    @wraps(usual_predict)
    def predict(self: PyFuncModel, data: Any, params: Any = None) -> Any:
        try:
            served = self.unwrap_python_model()
        except mlflow.MlflowException:
            served = None
        if served is not None and hasattr(served, _MARK):
            return served.predict(None, data)
        return usual_predict(self, data, params)

    setattr(predict, _MARK, True)
    PyFuncModel.predict = predict  # type: ignore[method-assign]


_pass_requests_on_whole()
mlflow.models.set_model(ServedModel())
