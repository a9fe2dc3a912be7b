"""The contract of a feature."""

import threading

LOCK = threading.RLock()
"""Held while a served model's fields are read or changed, so that they all know the same outcomes."""
