"""The outcomes that a stored model has taken in since it was trained. They are one file beside its own.

The file names each past by its field, so it suits any winner of the same search.
"""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors.numpy
from filelock import FileLock

from autoctr.dataset.feedback import Intake, observe
from autoctr.errors import InputError
from autoctr.features.categories import Field
from autoctr.features.counters import Counters, Ledger
from autoctr.features.encoder import Encoder, FieldEncoder, timeline_of
from autoctr.rows import FieldTuple
from autoctr.storage import Store
from autoctr.tasks.task import Array
from autoctr.values.parsing import column_positions
from autoctr.values.table import Table

OBSERVED_FILE = "observed.safetensors"
LOCK_FILE = "observed.lock"
_WHOLE = "past:"
_ADDED = "added:"
"""Such a past lacks the outcomes of training, since no model followed its field when it began."""


def observed_path(folder: Path) -> Path:
    return _aside(folder) if _aside(folder).exists() else folder / OBSERVED_FILE


def with_observed(encoder: Encoder, folder: Path) -> Encoder:
    return _with_arrays(encoder, _read(folder))


def observe_in_folder(
    folder: Path, encoder: Encoder, table: Table, crosses: Sequence[FieldTuple] = ()
) -> tuple[Intake, float]:
    """Add a file's outcomes to those that the folder holds. Also returns the time of the latest.

    `encoder` is the folder's, as it was trained. A later winner may follow `crosses`, so they get them too.
    """
    with FileLock(folder / LOCK_FILE):
        arrays = _read(folder)
        encoder = _with_arrays(encoder, arrays)
        fields = {_WHOLE + encoder.fields[n].field.name: encoder.fields[n] for n in encoder.pasts}
        spares = {}
        for cross in _unfollowed(crosses, encoder, table):
            prefix = (_WHOLE if f"{_WHOLE}{cross.name}.keys" in arrays else _ADDED) + cross.name
            past = _past_in(arrays, prefix, encoder)
            spares[prefix] = replace(FieldEncoder.of_pair(cross, like=encoder.fields[0]), past=past)
        intake = observe(replace(encoder, fields=(*encoder.fields, *spares.values())), table)
        if intake.n_new:
            assert encoder.ledger is not None
            arrays |= encoder.ledger.arrays
            for prefix, field in (fields | spares).items():
                assert field.past is not None
                arrays |= {f"{prefix}.{name}": array for name, array in field.past.arrays.items()}
            _write(folder, arrays)
    return intake, encoder.latest_outcome


@contextmanager
def keeping_observed(folder: Path) -> Iterator[None]:
    """Within the block, a search's model may be removed or replaced, and the next has what it observed.

    The file waits beside the folder, where it is also found after a kill.
    """
    with FileLock(folder / LOCK_FILE) if folder.is_dir() else nullcontext():
        if observed_path(folder).exists():
            observed_path(folder).replace(_aside(folder))
        try:
            yield
        finally:
            if _aside(folder).exists() and folder.is_dir():
                _aside(folder).replace(folder / OBSERVED_FILE)


def _with_arrays(encoder: Encoder, arrays: Mapping[str, Array]) -> Encoder:
    if not (arrays and encoder.pasts):
        return encoder
    pasts = dict(encoder.pasts)
    for index, trained in encoder.pasts.items():
        name = encoder.fields[index].field.name
        # Files that have no ledger name a past by its field's place.
        whole = _past_in(arrays, _WHOLE + name, encoder) or _past_in(arrays, f"{index}.past", encoder)
        if whole:
            pasts[index] = whole
        elif added := _past_in(arrays, _ADDED + name, encoder):
            pasts[index] = trained + added
    encoder = encoder.with_pasts(pasts)
    return replace(encoder, ledger=Ledger.from_arrays(arrays, encoder.latest_outcome))


def _past_in(arrays: Mapping[str, Array], prefix: str, encoder: Encoder) -> Counters:
    """It is empty if the arrays do not hold it."""
    return Counters(
        timeline_of(encoder).half_lives, arrays.get(f"{prefix}.keys"), arrays.get(f"{prefix}.tallies")
    )


def _unfollowed(crosses: Sequence[FieldTuple], encoder: Encoder, table: Table) -> Iterator[Field]:
    """The crosses that could have a past and have none, if the table holds their columns."""
    present = column_positions(encoder.joined(table), encoder.schema)
    followed = {frozenset(encoder.fields[index].field.parts) for index in encoder.pasts}
    for parts in crosses[: timeline_of(encoder).n_crosses]:
        fields = [encoder.fields[part].field for part in parts]
        if frozenset(parts) not in followed and all(
            f.kind != "history" and f.column in present for f in fields
        ):
            yield Field(name=" x ".join(field.name for field in fields), kind="cross", parts=parts)


def _aside(folder: Path) -> Path:
    return folder.parent / f"{folder.name}.{OBSERVED_FILE}"


def _write(folder: Path, arrays: Mapping[str, Array]) -> None:
    kept = {name: array for name, array in arrays.items() if name.startswith((_WHOLE, _ADDED, "ledger."))}
    path = observed_path(folder)
    Store(path.parent).write(path.name, safetensors.numpy.save(kept | {"checksum": _checksum(kept)}))


def _read(folder: Path) -> dict[str, Array]:
    path = observed_path(folder)
    if not path.exists():
        return {}
    try:
        arrays = safetensors.numpy.load(path.read_bytes())
        if np.array_equal(arrays.pop("checksum"), _checksum(arrays)):
            return arrays
    except (safetensors.SafetensorError, LookupError):
        pass
    raise InputError(f"{path} is damaged. Remove it, and the model knows the outcomes of training alone")


def _checksum(arrays: Mapping[str, Array]) -> Array:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(arrays[name].data)
    return np.frombuffer(digest.digest(), np.uint8)
