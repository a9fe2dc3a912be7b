"""The contract of a graph form, which does in a graph what a kind of feature's `apply` does in Python."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, TypeVar

from autoctr.config import import_modules_of
from autoctr.errors import InputError
from autoctr.runtime.compiler.builder import Slot, Symbol

Form = Callable[..., list[Any]]
"""Takes several features and, for each of their inputs, a list of what each reads. Gives each one's value.

Keys are int64 `Slot`s and numbers are double ones. Lists are matrices of keys, filled up with 0.
"""
AnyForm = TypeVar("AnyForm", bound=Form)

_FORMS: dict[str, Form] = {}


class Keyed(NamedTuple):
    """What the form of a `Categorical` gives."""

    key: Slot
    tokens: Symbol | None = None
    """The keys of a list's values."""
    size: Slot | None = None


class Text(NamedTuple):
    key: Slot
    words: Symbol
    length: Slot


def key_of(value: Slot | Text) -> Slot:
    return value.key if isinstance(value, Text) else value


def form(*kinds: str) -> Callable[[AnyForm], AnyForm]:
    """Makes a function the form of these kinds, whose features then go through it together."""

    def register(function: AnyForm) -> AnyForm:
        _FORMS.update(dict.fromkeys(kinds, function))
        return function

    return register


@cache
def all_forms() -> dict[str, Form]:
    import_modules_of(str(__package__))
    return _FORMS


def form_of(kind: str) -> Form:
    if kind not in all_forms():
        raise InputError(f"the feature {kind!r} has no ONNX form; name it under `derived` in the schema")
    return _FORMS[kind]
