"""Gives a stored model the outcomes or the events of a file, without training."""

import time
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

from autoctr.api.home import search_names
from autoctr.api.load import finished_folder
from autoctr.api.reading import opened_for
from autoctr.config import describe_age, describe_time
from autoctr.dataset.feedback import observe
from autoctr.dataset.intake import Intake
from autoctr.features.encoder import Encoder, timeline_of
from autoctr.rows import FieldTuple
from autoctr.runtime.observed import LOCK_FILE, Observed, unfollowed
from autoctr.runtime.plan import load_encoder
from autoctr.schema import ParseOptions
from autoctr.storage import Store
from autoctr.tuning.record.findings import CrossFindings
from autoctr.tuning.record.record import read_document
from autoctr.values.parsing import column_positions
from autoctr.values.table import Table


def observe_and_describe(model: str, file: str, parse_options: ParseOptions) -> str:
    """Returns what became of the rows, and how old the model is."""
    folder = finished_folder(model)
    encoder = load_encoder(folder)
    if not (encoder.graph and encoder.graph.event_tables):
        timeline_of(encoder)  # Refuses before the file is opened.
    table = opened_for(encoder, file, parse_options, labelled=True)
    intake, latest = observe_in_folder(folder, encoder, table, found_crosses(folder.parent))
    others = {
        "Known already, and not counted again": intake.n_repeated,
        "Too old to tell from rows that it knows, and left out": intake.n_too_old,
        "Dated far ahead of all others, and counted as of the latest outcome": intake.n_ahead,
    }
    when = intake.events.describe_time(latest) if intake.events else describe_time(latest)
    what = (
        "outcome"
        if intake.events is None
        else f"event of {intake.events.title}"
        if intake.events.join
        else "showing"
    )
    when += f", {describe_age(time.time() - latest)} ago" if latest < time.time() else ""
    lines = [
        f"{model} has taken in {intake.n_new:,} rows. Its latest {what} is from {when}.",
        *(f"{which}: {n_rows:,}" for which, n_rows in others.items() if n_rows),
    ]
    return "\n".join(lines)


def observe_in_folder(
    folder: Path, encoder: Encoder, table: Table, crosses: Sequence[FieldTuple] = ()
) -> tuple[Intake, float]:
    """Add a file's outcomes to those that the folder holds. Also returns the time of the latest.

    `encoder` is the folder's, as it was trained. A later winner may follow `crosses`, so they get them too.
    """
    present = column_positions(encoder.joined(table), encoder.schema)
    with FileLock(folder / LOCK_FILE):
        observed = Observed(folder, encoder, unfollowed(crosses, encoder, present))
        intake = observe(observed.encoder, table)
        if intake.n_new:
            observed.save()
    if intake.events and (graph := observed.encoder.graph):
        return intake, graph.latest_of(intake.events)
    return intake, max(observed.encoder.counters[index].latest for index in encoder.counters)


def found_crosses(search: Path) -> list[FieldTuple]:
    findings = read_document(Store(search), CrossFindings) if search.name in search_names() else None
    return findings.offered if findings else []
