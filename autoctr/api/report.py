"""Writes the report of a refit or a search, whether or not the search has finished."""

from os import PathLike
from pathlib import Path

from autoctr.api.home import existing_search_folder, refit_folder, refit_names
from autoctr.errors import InputError
from autoctr.reporting.page import REPORT_FILE, render_refit, render_report
from autoctr.storage import staged
from autoctr.tuning.record.record import Record
from autoctr.tuning.record.summary import Refit


def report(name: str, output: str | PathLike[str] | None = None) -> Path:
    """Write the report as one HTML page, by default in the search's folder, and return its path."""
    is_refit = name in refit_names()
    folder = refit_folder(name) if is_refit else existing_search_folder(name)
    path = Path(output).expanduser() if output else folder / REPORT_FILE
    if path.is_dir() or path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"the report is one HTML page, so {path} must be a file that ends in .html")
    record = Record(folder)
    page = render_refit(Refit.read(folder)) if is_refit else render_report(record, record.summary())
    with staged(path) as draft:
        draft.write_text(page, encoding="utf-8")
    return path
