"""Writes a search's report, whether or not the search has finished."""

from pathlib import Path

from autoctr.api.home import existing_search_folder
from autoctr.errors import InputError
from autoctr.report.page import REPORT_FILE, render_report
from autoctr.storage import staged
from autoctr.tuning.record.folder import Record


def write_report(name: str, output: Path | None = None) -> Path:
    record = Record(existing_search_folder(name))
    path = output or record.folder / REPORT_FILE
    if path.is_dir() or path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"the report is one HTML page, so {path} must be a file that ends in .html")
    with staged(path) as draft:
        draft.write_text(render_report(record, record.summary()), encoding="utf-8")
    return path
