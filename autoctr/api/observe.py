"""Gives a stored model the outcomes of a file, without training."""

import time
from pathlib import Path

from autoctr.api.finding_models import stored_folder
from autoctr.api.home import search_names
from autoctr.api.reading import opened_for
from autoctr.config import describe_age
from autoctr.errors import InputError
from autoctr.features.encoder import timeline_of
from autoctr.rows import FieldTuple
from autoctr.runtime.folder import load_encoder
from autoctr.runtime.observed import observe_in_folder
from autoctr.schema import ParseOptions
from autoctr.storage import Store
from autoctr.tuning.record.findings import CrossFindings
from autoctr.tuning.record.record import read_document
from autoctr.values.times import describe_time


def observe_and_describe(model: str, file: str, parse_options: ParseOptions) -> str:
    """Returns what became of the rows, and how old the model is."""
    folder = stored_folder(model)
    if folder is None:
        raise InputError(f"the search {model!r} has not finished, so it has no stored model yet")
    encoder = load_encoder(folder)
    timeline_of(encoder)  # Refuses before the file is opened.
    table = opened_for(encoder, file, parse_options, labelled=True)
    intake, latest = observe_in_folder(folder, encoder, table, _found_crosses(folder.parent))
    others = {
        "Known already, and not counted again": intake.n_repeated,
        "Too old to tell from rows that it knows, and left out": intake.n_too_old,
        "Dated far ahead of all others, and counted as of the latest outcome": intake.n_ahead,
    }
    when = describe_time(latest)
    when += f", {describe_age(time.time() - latest)} ago" if latest < time.time() else ""
    lines = [
        f"{model} has taken in {intake.n_new:,} rows. Its latest outcome is from {when}.",
        *(f"{what}: {n_rows:,}" for what, n_rows in others.items() if n_rows),
    ]
    return "\n".join(lines)


def _found_crosses(search: Path) -> list[FieldTuple]:
    findings = read_document(Store(search), CrossFindings) if search.name in search_names() else None
    return findings.offered if findings else []
