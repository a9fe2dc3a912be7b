"""The commands that free disk space."""

import sys
from typing import Annotated

import typer

from autoctr.cli import options
from autoctr.errors import InputError

app = typer.Typer()

Yes = Annotated[bool, typer.Option("--yes", help="Do not ask first.")]
Clear = Annotated[
    bool, typer.Option("--clear", help="Remove all but the rows of unfinished searches, and those in use.")
]


def _megabytes(n_bytes: int) -> str:
    return f"{n_bytes / 1e6:,.1f} MB"


def _kept(need: str | None) -> str:
    return f"kept: {need}" if need else ""


@app.command(epilog="Example: autoctr delete demo")
def delete(name: options.Name, yes: Yes = False) -> None:
    """Delete a search or a refit, with its models and its MLflow runs."""
    from autoctr.api import cleaning

    size = _megabytes(cleaning.size_of(cleaning.folder_to_delete(name)))
    try:
        is_wanted = yes or typer.confirm(f"Delete {name} ({size}), its models and its MLflow runs?", err=True)
    except typer.Abort:
        raise InputError(
            "there was no answer, so nothing is deleted; to delete unasked, pass --yes"
        ) from None
    if not is_wanted:
        print("Nothing is deleted.", file=sys.stderr)
        raise typer.Exit(1)
    print(f"Deleted {name}.", *cleaning.delete(name))


@app.command(epilog="Example: autoctr cache --clear")
def cache(clear: Clear = False) -> None:
    """Show the prepared rows that are cached, or clear them."""
    from autoctr.api.cleaning import cache_entries, clear_cache, finish_deletions
    from autoctr.api.home import cache_folder
    from autoctr.cli.tables import console_on, table

    if clear:
        print(f"Freed {_megabytes(clear_cache())}.", *finish_deletions())
    entries = cache_entries()
    print(f"{cache_folder()} holds {_megabytes(sum(entry.n_bytes for entry in entries))}.")
    rows = [
        [", ".join(entry.used_by) or "(no search)", _megabytes(entry.n_bytes), _kept(entry.need)]
        for entry in entries
        if entry.used_by or entry.need
    ]
    if unused := [entry.n_bytes for entry in entries if not (entry.used_by or entry.need)]:
        rows.append(["(no search)", _megabytes(sum(unused)), ""])
    if rows:
        console_on(sys.stdout).print(table(["the rows of", ">size", ""], rows))
    if not all(entry.need for entry in entries):
        print("Clear it with: autoctr cache --clear")
