"""The commands that free disk space."""

import sys
from typing import Annotated

import typer

from autoctr.cli import options
from autoctr.errors import InputError

app = typer.Typer()

Yes = Annotated[bool, typer.Option("--yes", help="Do not ask first.")]
Clear = Annotated[bool, typer.Option("--clear", help="Remove all but the rows of unfinished searches.")]


def _megabytes(n_bytes: int) -> str:
    return f"{n_bytes / 1e6:,.1f} MB"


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
    from autoctr.api.cleaning import cache_entries, clear_cache
    from autoctr.api.home import cache_folder
    from autoctr.cli.tables import console_on, table

    if clear:
        print(f"Freed {_megabytes(clear_cache())}.")
    entries = cache_entries()
    print(f"{cache_folder()} holds {_megabytes(sum(entry.n_bytes for entry in entries))}.")
    rows = [
        [", ".join(own.used_by), _megabytes(own.n_bytes), "kept: unfinished" if own.is_needed else ""]
        for own in entries
        if own.used_by
    ]
    if unused := [entry.n_bytes for entry in entries if not entry.used_by]:
        rows.append(["(no search)", _megabytes(sum(unused)), ""])
    if rows:
        console_on(sys.stdout).print(table(["the rows of", ">size", ""], rows))
    if not all(entry.is_needed for entry in entries):
        print("Clear it with: autoctr cache --clear")
