"""The commands that read a click log and search it."""

import sys
from typing import Any

import typer

import autoctr
from autoctr.cli import options
from autoctr.errors import InputError

app = typer.Typer()


def _given(context: typer.Context) -> dict[str, Any]:
    """The command's parsed options as the API takes them. It has the same names and defaults."""
    given = {name: value for name, value in context.params.items() if value not in (None, (), [])}
    if "roles" in given:
        given["roles"] = dict(map(_column_and_role, given["roles"]))
    return given


def _column_and_role(text: str) -> tuple[str, str]:
    column, _, role = text.rpartition("=")
    if not column:
        raise InputError(f"--role takes COLUMN=ROLE, such as price=number, and not {text!r}")
    return column, role


@app.command(epilog="Example: autoctr search clicks.csv --label clicked --budget 20")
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
    label: options.Label = None,
    task: options.Task = None,
    positive: options.Positive = None,
    user: options.User = None,
    item: options.Item = None,
    order: options.Order = None,
    keep_seen: options.KeepSeen = False,
    drop: options.Drop = None,
    join: options.Join = None,
    roles: options.Roles = None,
    weight: options.Weight = None,
    impressions: options.Impressions = None,
    request: options.Request = None,
    group: options.Group = None,
    position: options.Position = None,
    split_by: options.SplitBy = None,
    split_at: options.SplitAt = None,
    split_gap: options.SplitGap = None,
    negative_rate: options.NegativeRate = None,
    trust_rate: options.TrustRate = False,
    feedback_delay: options.FeedbackDelay = None,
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
    _drive("search", _given(context))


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
    _drive("resume", _given(context))


def _drive(function: str, arguments: dict[str, Any]) -> None:
    from autoctr.cli.display import displaying
    from autoctr.cli.results import print_result

    with displaying() as display:
        summary = getattr(autoctr, function)(**arguments, _observer=display)
    print_result(summary)


@app.command(epilog="Example: autoctr inspect clicks.csv --label clicked -o schema.yaml")
def inspect(
    context: typer.Context,
    data: options.Data,
    output: options.SchemaOutput = None,
    seed: options.Seed = 0,
    label: options.Label = None,
    task: options.Task = None,
    positive: options.Positive = None,
    user: options.User = None,
    item: options.Item = None,
    order: options.Order = None,
    keep_seen: options.KeepSeen = False,
    drop: options.Drop = None,
    join: options.Join = None,
    roles: options.Roles = None,
    weight: options.Weight = None,
    impressions: options.Impressions = None,
    request: options.Request = None,
    group: options.Group = None,
    position: options.Position = None,
    split_by: options.SplitBy = None,
    split_at: options.SplitAt = None,
    split_gap: options.SplitGap = None,
    negative_rate: options.NegativeRate = None,
    trust_rate: options.TrustRate = False,
    feedback_delay: options.FeedbackDelay = None,
    schema: options.Schema = None,
    encoding: options.Encoding = None,
    date_order: options.DateOrder = None,
    decimal: options.Decimal = None,
) -> None:
    """Show each column's role and why, and find leaks."""
    given = {name: value for name, value in _given(context).items() if name not in ("data", "output", "seed")}
    from autoctr.cli.display import displaying
    from autoctr.cli.inspection import print_inspection

    with displaying() as display:
        from autoctr.api.inspect import inspect_data
        from autoctr.api.reading import DataOptions

        inspection = inspect_data(data, DataOptions(**given), seed, output, display)
    print_inspection(inspection)
    if output:
        print(f"Wrote {output}. Edit it, and pass it to `search` with --schema.", file=sys.stderr)
