"""Whether each label is binary, an amount or a class; an amount's unit; and the steps of a funnel."""

import shlex
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr.dataset.roles.details import MOSTLY
from autoctr.dataset.roles.names import kind_of_name
from autoctr.errors import InputError, suggest
from autoctr.rows import Rows
from autoctr.schema import Column, Schema, name_key
from autoctr.tasks.binary import NEGATIVE_WORDS, POSITIVE_WORDS
from autoctr.tasks.classes import Classes
from autoctr.tasks.task import MAX_CLASSES, Kind
from autoctr.values.cells import matches, plain, to_text
from autoctr.values.labels import is_missing_word, label_words, seems_to_count_clicks
from autoctr.values.numbers import fits_decimal_mark, is_duration, number_words
from autoctr.values.table import Table

if TYPE_CHECKING:
    from autoctr.dataset.log import Log

AFTERWARDS = "named like what is known only after the request"

_FEW_VALUES = 10
_MIN_ROWS_PER_CLASS = 5
_STRAY_SHARE = 0.1

_MIN_FUNNEL_ROWS = 10
_MAX_CHANCE = 1e-6


def with_guessed_task(label: Column, columns: Mapping[str, pa.Array]) -> Column:
    """The label stays binary wherever it may be a binary one with faults, so that those are reported."""
    cells = columns[label.name]
    if is_duration(cells):
        return _taken_as(label, "amount", "an amount: durations")
    if pa.types.is_nested(cells.type):
        return label
    counts = Counter(label_words(cells).to_pylist())
    counts = Counter(
        {word: n for word, n in counts.items() if not is_missing_word(word, label.replace(task="class"))}
    )
    if len(counts) <= 2 or _are_strays(counts):
        return label
    words = pa.array(list(counts))
    numbers = number_words(words)
    shares = [np.average(fits, weights=list(counts.values())) for fits in fits_decimal_mark(numbers).values()]
    if max(shares) < MOSTLY:
        is_few = len(counts) <= min(MAX_CLASSES, counts.total() / _MIN_ROWS_PER_CLASS)
        return _taken_as(label, "class", f"a class: {len(counts)} different words") if is_few else label
    if seems_to_count_clicks(label.name, columns):
        return label
    if matches(numbers, r"^(0([.,]\d+)?|1|\d[.\d]*e-\d+)$").all():
        return label  # Rates, which are better given as counts.
    kind = kind_of_name(label.name)
    is_few = len(counts) <= (MAX_CLASSES if kind == "id" else _FEW_VALUES)
    if is_few and matches(numbers, r"^-?\d+$").all() and not (kind == "quantity" and "0" in counts):
        return _taken_as(label, "class", f"a class: {len(counts)} different whole numbers")
    return _taken_as(label, "amount", f"an amount: {len(counts):,} different numbers")


def _taken_as(label: Column, task: Kind, reason: str) -> Column:
    return label.replace(task=task, reason=reason, basis="label_values")


def _are_strays(counts: Counter[str]) -> bool:
    """Whether the values that are no binary labels are few beside those that are."""
    n_positive = sum(counts[word] for word in POSITIVE_WORDS)
    n_others = counts.total() - n_positive - sum(counts[word] for word in NEGATIVE_WORDS)
    return n_others <= 2 or n_others <= min(2 * n_positive, _STRAY_SHARE * counts.total())


def with_classes(label: Column, table: Table, position: int) -> Column:
    """The label with the values of all the table's rows, each spelled as it first is."""
    counts: Counter[str] = Counter()
    spellings: dict[str, str] = {}
    for batch in filter(len, table.batches()):
        texts, sizes = pc.value_counts(to_text(plain(batch.column(position)))).flatten()
        for text, word, size in zip(
            *(array.to_pylist() for array in (texts, label_words(texts), sizes)), strict=True
        ):
            if not is_missing_word(word, label):
                counts[word] += size
                spellings.setdefault(word, text.strip() if text.strip().lower() == word else word)
        if len(counts) > MAX_CLASSES:
            raise InputError(
                f"the label {label.name!r} has more than {MAX_CLASSES} classes, which is the limit"
            )
    if any(name_key(word) == name_key(label.name) for word in counts):
        raise InputError(
            f"the header of {table.title} is repeated in a row, as when files are joined; remove it"
        )
    if len(counts) < 2:
        raise InputError(f"the label {label.name!r} has only one class")
    return label.replace(classes=tuple(spellings[word] for word, _ in counts.most_common()))


def with_class_type(label: Column, cells: pa.Array, table: Table) -> Column:
    """Classes are predicted in the type that the label has. Untyped text is numbers if all of it is."""
    if pa.types.is_boolean(cells.type):
        return label.replace(value_type="flag")
    is_text = pa.types.is_string(cells.type) and label.name not in table.untyped_names()
    are_numbers = not is_text and Classes(label.classes, "number").values.dtype.kind == "i"
    return label.replace(value_type="number" if are_numbers else None)


def require_suited(schema: Schema) -> None:
    """Refuse the options that have a meaning only for clicks."""
    labels = schema.labels
    _require_funnels(labels)
    if len(labels) > 1 or labels[0].task != "binary":
        given = {
            "--impressions": schema.single("impressions"),
            "--position": schema.single("position"),
            "--negative-rate": schema.negative_rate < 1,
        }
        for option in filter(given.get, given):
            raise InputError(f"{option} needs a single, binary label")
    if labels[0].task != "binary":
        if schema.feedback_delay:
            raise InputError("--feedback-delay follows the first label, which must be binary")
        for history in schema.with_role("history"):
            if history.is_built and history.events == "clicks":
                raise InputError(f"the first label has no clicks; give {history.name!r} `events: all`")


def _require_funnels(labels: list[Column]) -> None:
    binary = {label.name: label for label in labels if label.task == "binary"}
    for label in binary.values():
        steps = [label.name]
        while (before := binary[steps[-1]].after) is not None:
            if before not in binary:
                raise InputError(
                    f"`after` names a binary label, and not {before!r}; {suggest(before, binary)}"
                )
            if before in steps:
                raise InputError(f"the funnel of {label.name!r} runs in a circle")
            steps.append(before)


def settle_units(log: "Log") -> None:
    """An amount's unit is its mean on the training rows."""
    if log.rows.outputs.is_click:
        return
    labels = log.schema.labels
    for place, rows in enumerate(log.rows[log.parts == 0].by_label):
        if labels[place].task == "amount" and rows.task.varies(rows):
            mean = np.average(rows.labels.astype(np.float64), weights=rows.weights)
            labels[place] = labels[place].replace(unit=float(mean))
    log.change_labels(labels)


def find_funnels(log: "Log") -> None:
    labels = log.schema.labels
    views = zip(labels, log.rows[log.parts == 0].by_label, strict=True)
    binary = {label.name: rows for label, rows in views if label.task == "binary"}
    if len(binary) > 1:
        log.change_labels([_with_step_before(label, binary) for label in labels])


def _with_step_before(label: Column, binary: dict[str, Rows]) -> Column:
    """The rarest label that is on every row which has this one, where that cannot be chance."""
    if not label.guessed or label.name not in binary:
        return label
    has_label = binary[label.name].labels == 1
    n_rows = np.count_nonzero(has_label)
    for name, rows in sorted(binary.items(), key=lambda entry: entry[1].labels.sum()):
        is_no = rows.labels == 0 if rows.weights is None else (rows.labels == 0) & (rows.weights > 0)
        n_shared = np.count_nonzero(rows.labels[has_label])
        is_wider = rows.labels.sum() > n_rows and not (is_no & has_label).any()
        chance = np.average(rows.labels, weights=rows.weights) ** n_shared if is_wider else 1
        if n_shared >= _MIN_FUNNEL_ROWS and chance < _MAX_CHANCE:
            return label.replace(after=name)
    return label


def require_all_labels(log: "Log") -> None:
    """Each label must vary in the training rows, and be there in some validation rows."""
    if log.rows.several is None:
        return
    train, valid = (log.rows[log.parts == part].by_label for part in (0, 1))
    for name, trained, held_out in zip(log.rows.outputs.names, train, valid, strict=True):
        if not trained.task.varies(trained):
            raise InputError(f"the label {name!r} has only one value, or none, in the training rows")
        if held_out.weights is not None and not held_out.weights.any():
            raise InputError(f"the label {name!r} is missing in all validation rows")


def notes_on_labels(log: "Log") -> list[str]:
    notes = []
    labels = log.schema.labels
    if log.schema.shown:
        notes.append(f"A row is one of the items that a request lists in {log.schema.shown!r}.")
    if later := [column.name for column in log.schema.with_role("ignored") if column.reason == AFTERWARDS]:
        notes.append(
            f"Left out, as {AFTERWARDS}: {', '.join(map(repr, later))}. "
            f"To keep one that is known before, pass such as --role {shlex.quote(f'{later[0]}=number')}"
        )
    if len(labels) > 1:
        notes.append(f"One model predicts {len(labels)} labels, and {labels[0].name!r} chooses the winner.")
    for place, label in enumerate(labels):
        values = log.rows.labels if log.rows.all_labels is None else log.rows.all_labels[:, place]
        if label.task != "binary" and label.basis == "label_values":
            notes.append(f"{label.name!r} is taken as {label.reason}. --task settles it.")
        if label.task == "class" and (n_unseen := np.count_nonzero(values == len(label.classes))):
            notes.append(f"{n_unseen:,} rows have a class of {label.name!r} that the model cannot predict.")
        if label.after:
            notes.append(
                f"{label.name!r} never occurs without {label.after!r}, so trials may model the funnel "
                "(ESMM). Its probability is for all rows, and never the higher of the two."
            )
        if len(labels) > 1 and (share := np.isnan(values).mean()):
            notes.append(
                f"{label.name!r} is missing in {share:.1%} of the rows, which teach the other labels."
            )
    return notes
