"""The classes that newer rows have and a model lacks."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from autoctr.dataset.roles.labels import with_classes
from autoctr.errors import InputError
from autoctr.schema import Column, Schema
from autoctr.tasks.classes import Classes
from autoctr.tasks.task import MAX_CLASSES, Array
from autoctr.values.labels import label_words
from autoctr.values.parsing import column_positions, with_fields
from autoctr.values.table import Table

_NO_CHANCE = 1e-6


def with_classes_of(table: Table, schema: Schema, label: Column) -> Column:
    """The label with its own classes, and after them those that only the table has."""
    position = column_positions(table, schema).get(label.name)
    if label.task != "class" or position is None:
        return label
    found = with_classes(label, with_fields(table, schema), position)
    classes = united(label.classes, found.classes)
    if classes == label.classes:
        return label
    if len(classes) > MAX_CLASSES:
        raise InputError(f"the label {label.name!r} has more than {MAX_CLASSES} classes, which is the limit")
    are_numbers = all(name.lstrip("-").isdecimal() for name in classes[len(label.classes) :])
    return label.replace(classes=classes, value_type=label.value_type if are_numbers else None, reason="")


def united(classes: Sequence[str], others: Sequence[str]) -> tuple[str, ...]:
    is_new = codes_among(classes, others) == len(classes)
    return (*classes, *(name for name, is_added in zip(others, is_new, strict=True) if is_added))


def codes_among(classes: Sequence[str], names: Sequence[str]) -> Array:
    """Each name's place among the classes, however it is spelled, or else their number."""
    known, asked = (label_words(pa.array(texts, pa.string())).to_pylist() for texts in (classes, names))
    return np.array([known.index(word) if word in known else len(known) for word in asked])


def widened(logits: Array, task: Classes, classes: Sequence[str]) -> Array:
    """Logits for these classes, which include the task's. The others get next to no chance."""
    probabilities = np.full((len(logits), len(classes)), _NO_CHANCE)
    probabilities[:, codes_among(classes, task.names)] = task.predictions(logits).clip(np.finfo(float).tiny)
    return np.log(probabilities)
