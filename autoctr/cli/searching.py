"""The commands that read a click log and search it."""

import sys
from typing import Any

import typer

import autoctr
from autoctr.cli import options

app = typer.Typer()


def _given(arguments: dict[str, Any]) -> dict[str, Any]:
    """A command's arguments, less those that the user left out: the API has the same names and defaults."""
    return {name: value for name, value in arguments.items() if value is not None}


@app.command(epilog="Example: autoctr search clicks.csv --label clicked --budget 20")
def search(
    data: options.Data,
    budget: options.Budget = None,
    time: options.Time = None,
    name: options.NewName = None,
    space: options.Space = "default",
    metric: options.Metric = "logloss",
    max_latency: options.MaxLatency = None,
    max_size: options.MaxSize = None,
    seed: options.Seed = 0,
    label: options.Label = None,
    positive: options.Positive = None,
    drop: options.Drop = None,
    weight: options.Weight = None,
    group: options.Group = None,
    negative_rate: options.NegativeRate = None,
    schema: options.Schema = None,
    encoding: options.Encoding = None,
    date_order: options.DateOrder = None,
    decimal: options.Decimal = None,
    trainer: options.Trainer = None,
    address: options.Address = None,
    storage: options.Storage = None,
    register: options.Register = None,
) -> None:
    """Search for the best model. Repeat the command to go on with it."""
    _drive("search", _given(locals()))


@app.command(epilog="Example: autoctr resume avazu --budget 70")
def resume(
    name: options.Name,
    budget: options.Budget = None,
    time: options.Time = None,
    trainer: options.Trainer = None,
    address: options.Address = None,
    storage: options.Storage = None,
    register: options.Register = None,
) -> None:
    """Go on with an interrupted search, or extend a finished one."""
    _drive("resume", _given(locals()))


def _drive(function: str, arguments: dict[str, Any]) -> None:
    from autoctr.cli.display import displaying
    from autoctr.cli.results import print_result

    with displaying() as display:
        summary = getattr(autoctr, function)(**arguments, _observer=display)
    print_result(summary)


@app.command(epilog="Example: autoctr inspect clicks.csv --label clicked -o schema.yaml")
def inspect(
    data: options.Data,
    output: options.SchemaOutput = None,
    seed: options.Seed = 0,
    label: options.Label = None,
    positive: options.Positive = None,
    drop: options.Drop = None,
    weight: options.Weight = None,
    group: options.Group = None,
    negative_rate: options.NegativeRate = None,
    schema: options.Schema = None,
    encoding: options.Encoding = None,
    date_order: options.DateOrder = None,
    decimal: options.Decimal = None,
) -> None:
    """Show each column's role and why, and warn of leaks."""
    data_options = _given(locals() | {"output": None, "seed": None})
    from autoctr.cli.display import displaying
    from autoctr.cli.inspection import print_inspection

    with displaying() as display:
        from autoctr.api.inspect import inspect_data
        from autoctr.api.reading import read_data

        inspection = inspect_data(read_data(observer=display, **data_options), seed, output, display)
    print_inspection(inspection)
    if output:
        print(f"Wrote {output}. Edit it, and pass it to `search` with --schema.", file=sys.stderr)
