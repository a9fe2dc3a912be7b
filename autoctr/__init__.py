"""AutoML search for click-through-rate models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from autoctr.api.compare import compare
    from autoctr.api.evaluate import evaluate
    from autoctr.api.export import export
    from autoctr.api.load import load
    from autoctr.api.refit import refit
    from autoctr.api.resume import resume
    from autoctr.api.search import search
    from autoctr.errors import AutoCTRError, InputError
    from autoctr.models.batch import Features, Shape
    from autoctr.models.block import Block
    from autoctr.serving.drift import DriftWarning
    from autoctr.serving.model import Model
    from autoctr.tuning.record.refits import Refit
    from autoctr.tuning.record.summary import Summary

__version__ = "0.1.0"
__all__ = [
    "AutoCTRError",
    "Block",
    "DriftWarning",
    "Features",
    "InputError",
    "Model",
    "Refit",
    "Shape",
    "Summary",
    "compare",
    "evaluate",
    "export",
    "load",
    "refit",
    "resume",
    "search",
]

_MODULES = {
    "AutoCTRError": "autoctr.errors",
    "Block": "autoctr.models.block",
    "DriftWarning": "autoctr.serving.drift",
    "Features": "autoctr.models.batch",
    "InputError": "autoctr.errors",
    "Model": "autoctr.serving.model",
    "Refit": "autoctr.tuning.record.refits",
    "Shape": "autoctr.models.batch",
    "Summary": "autoctr.tuning.record.summary",
    "compare": "autoctr.api.compare",
    "evaluate": "autoctr.api.evaluate",
    "export": "autoctr.api.export",
    "load": "autoctr.api.load",
    "refit": "autoctr.api.refit",
    "resume": "autoctr.api.resume",
    "search": "autoctr.api.search",
}


def __getattr__(name: str) -> Any:
    # Imported on first use: torch and pandas take seconds, and `autoctr --help` needs neither.
    if name not in _MODULES:
        raise AttributeError(f"module 'autoctr' has no attribute {name!r}")
    from autoctr.host import leaving_host_alone

    with leaving_host_alone():  # Libraries add warning filters and variables as they load.
        globals()[name] = getattr(import_module(_MODULES[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
