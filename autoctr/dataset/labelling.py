"""What only the training rows can tell of the labels: an amount's unit, and the steps of a funnel."""

import numpy as np

from autoctr.dataset.log import Log
from autoctr.errors import InputError
from autoctr.rows import Rows
from autoctr.schema import Column

_MIN_FUNNEL_ROWS = 10
_MAX_CHANCE = 1e-6


def settle_units(log: Log) -> None:
    """An amount's unit is its mean on the training rows."""
    if log.rows.outputs.is_click:
        return
    labels = log.schema.labels
    for place, rows in enumerate(log.rows[log.parts == 0].by_label):
        if labels[place].task == "amount" and rows.task.varies(rows):
            mean = np.average(rows.labels.astype(np.float64), weights=rows.weights)
            labels[place] = labels[place].replace(unit=float(mean))
    log.change_labels(labels)


def find_funnels(log: Log) -> None:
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


def require_all_labels(log: Log) -> None:
    """Each label must vary in the training rows, and be there in some validation rows."""
    if log.rows.several is None:
        return
    train, valid = (log.rows[log.parts == part].by_label for part in (0, 1))
    for name, own, held_out in zip(log.rows.outputs.names, train, valid, strict=True):
        if not own.task.varies(own):
            raise InputError(f"the label {name!r} has only one value, or none, in the training rows")
        if held_out.weights is not None and not held_out.weights.any():
            raise InputError(f"the label {name!r} is missing in all validation rows")


def notes_on_labels(log: Log) -> list[str]:
    notes = []
    labels = log.schema.labels
    if len(labels) > 1:
        notes.append(f"One model predicts {len(labels)} labels, and {labels[0].name!r} chooses the winner.")
    for place, label in enumerate(labels):
        values = log.rows.labels if log.rows.all_labels is None else log.rows.all_labels[:, place]
        if label.task != "binary" and label.reason.startswith(("an amount", "a class")):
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
