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
    from autoctr.api.refit import refit
    from autoctr.api.report import report
    from autoctr.api.search import resume, search
    from autoctr.api.show import Summary, list_searches, show
    from autoctr.errors import AutoCTRError, InputError
    from autoctr.models.block import Block, Features, Shape
    from autoctr.monitoring.drift import DriftWarning
    from autoctr.monitoring.staleness import StaleWarning
    from autoctr.runtime.model import Model
    from autoctr.runtime.recommender import Recommender
    from autoctr.tuning.record.summary import Refit

__version__ = "0.1.0"
__all__ = [
    "AutoCTRClassifier",
    "AutoCTRError",
    "Block",
    "DriftWarning",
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
    "DriftWarning": "autoctr.monitoring.drift",
    "Features": "autoctr.models.block",
    "InputError": "autoctr.errors",
    "Model": "autoctr.runtime.model",
    "Recommender": "autoctr.runtime.recommender",
    "Refit": "autoctr.tuning.record.summary",
    "Shape": "autoctr.models.block",
    "StaleWarning": "autoctr.monitoring.staleness",
    "Summary": "autoctr.api.show",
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
