"""The commands that read a click log and search it."""

import sys
from typing import Any, cast

import typer

import autoctr
from autoctr.api.data_options import DataOptions
from autoctr.cli import options
from autoctr.errors import InputError

app = typer.Typer()


def _given(parsed: dict[str, Any]) -> dict[str, Any]:
    """The command's parsed options as the API takes them. It has the same names and defaults."""
    given = {name: value for name, value in parsed.items() if value not in (None, (), [])}
    if "roles" in given:
        given["roles"] = dict(map(_column_and_role, given["roles"]))
    return given


def _column_and_role(text: str) -> tuple[str, str]:
    column, _, role = text.rpartition("=")
    if not column:
        raise InputError(f"--role takes COLUMN=ROLE, such as price=number, and not {text!r}")
    return column, role


@app.command(epilog="Example: autoctr search clicks.csv --label clicked --budget 20")
@options.with_data_flags
def search(
    context: typer.Context,
    data: options.Data,
    budget: options.Budget = None,
    time: options.Time = None,
    name: options.NewName = None,
    space: options.Space = "default",
    metric: options.Metric = "logloss",
    max_latency: options.MaxLatency = None,
    max_size: options.MaxSize = None,
    seed: options.Seed = 0,
    trainer: options.Trainer = None,
    address: options.Address = None,
    storage: options.Storage = None,
    register: options.Register = None,
    **data_options: Any,
) -> None:
    """Search for the best model. Repeat the command to go on with it."""
    _drive("search", _given(context.params))


@app.command(epilog="Example: autoctr resume avazu --budget 70")
def resume(
    context: typer.Context,
    name: options.Name,
    budget: options.Budget = None,
    time: options.Time = None,
    trainer: options.Trainer = None,
    address: options.Address = None,
    storage: options.Storage = None,
    register: options.Register = None,
) -> None:
    """Go on with an interrupted search, or extend a finished one."""
    _drive("resume", _given(context.params))


def _drive(function: str, arguments: dict[str, Any]) -> None:
    from autoctr.cli.display import displaying
    from autoctr.cli.results import print_result

    with displaying() as display:
        summary = getattr(autoctr, function)(**arguments, _observer=display)
    print_result(summary)


@app.command(epilog="Example: autoctr inspect clicks.csv --label clicked -o schema.yaml")
@options.with_data_flags
def inspect(
    data: options.Data,
    output: options.SchemaOutput = None,
    seed: options.Seed = 0,
    **data_options: Any,
) -> None:
    """Show each column's role and why, and find leaks."""
    given = cast(DataOptions, _given(data_options))
    from autoctr.cli.display import displaying
    from autoctr.cli.inspection import print_inspection

    with displaying() as display:
        from autoctr.api.inspect import inspect_data

        inspection = inspect_data(data, given, seed, output, display)
    print_inspection(inspection)
    if output:
        print(f"Wrote {output}. Edit it, and pass it to `search` with --schema.", file=sys.stderr)
