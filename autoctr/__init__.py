"""AutoML search for click-through-rate models."""

import warnings
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from autoctr.api.compare import compare
    from autoctr.api.estimator import AutoCTRClassifier
    from autoctr.api.evaluate import evaluate
    from autoctr.api.export import export
    from autoctr.api.inspect import inspect
    from autoctr.api.load import load
    from autoctr.api.model import Model, Recommender
    from autoctr.api.refit import refit
    from autoctr.api.report import report
    from autoctr.api.search import resume, search
    from autoctr.api.show import Summary, list_searches, show
    from autoctr.errors import AutoCTRError, DriftWarning, InputError, StaleWarning
    from autoctr.features.feature import Feature
    from autoctr.models.block import Block, Features, Shape
    from autoctr.tuning.record.summary import Refit

__version__ = "0.1.0"
__all__ = [
    "AutoCTRClassifier",
    "AutoCTRError",
    "Block",
    "DriftWarning",
    "Feature",
    "Features",
    "InputError",
    "Model",
    "Recommender",
    "Refit",
    "Shape",
    "StaleWarning",
    "Summary",
    "compare",
    "evaluate",
    "export",
    "inspect",
    "list_searches",
    "load",
    "refit",
    "report",
    "resume",
    "search",
    "show",
]

_MODULES = {
    "AutoCTRClassifier": "autoctr.api.estimator",
    "AutoCTRError": "autoctr.errors",
    "Block": "autoctr.models.block",
    "DriftWarning": "autoctr.errors",
    "Feature": "autoctr.features.feature",
    "Features": "autoctr.models.block",
    "InputError": "autoctr.errors",
    "Model": "autoctr.api.model",
    "Recommender": "autoctr.api.model",
    "Refit": "autoctr.tuning.record.summary",
    "Shape": "autoctr.models.block",
    "Summary": "autoctr.api.show",
    "StaleWarning": "autoctr.errors",
    "compare": "autoctr.api.compare",
    "evaluate": "autoctr.api.evaluate",
    "export": "autoctr.api.export",
    "inspect": "autoctr.api.inspect",
    "list_searches": "autoctr.api.show",
    "load": "autoctr.api.load",
    "refit": "autoctr.api.refit",
    "report": "autoctr.api.report",
    "resume": "autoctr.api.search",
    "search": "autoctr.api.search",
    "show": "autoctr.api.show",
}


def __getattr__(name: str) -> Any:
    # Imported on first use: torch and pandas take seconds, and `autoctr --help` needs neither.
    if name not in _MODULES:
        raise AttributeError(f"module 'autoctr' has no attribute {name!r}")
    from autoctr.host import leaving_host_alone

    with leaving_host_alone():  # Libraries add warning filters and variables as they load.
        warnings.filterwarnings("ignore", "IProgress not found")  # Optuna's import says so in a notebook.
        globals()[name] = getattr(import_module(_MODULES[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
