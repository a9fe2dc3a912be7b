"""Blocks and readers register themselves when they are defined, so a new one needs only its own file."""

import pkgutil
from importlib import import_module


def import_modules_of(package: str) -> None:
    for module in pkgutil.iter_modules(import_module(package).__path__):
        import_module(f"{package}.{module.name}")
