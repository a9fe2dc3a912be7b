"""The commands. Each imports what it needs when it runs, so that `--help` is instant."""

import json
import os
import signal
import sys
from typing import Annotated, Any

import typer

import autoctr
from autoctr.cli import models, options
from autoctr.errors import AutoCTRError, InputError

app = typer.Typer(
    help="AutoML search for click-through-rate models.",
    epilog="Example: autoctr search demo --budget 8",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"autoctr {autoctr.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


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


@app.command("list", epilog="Example: autoctr list")
def list_searches(as_json: options.AsJson = False) -> None:
    """List the searches in AUTOCTR_HOME."""
    from autoctr.api.home import refit_names
    from autoctr.api.show import summarise_all
    from autoctr.cli.results import print_searches

    summaries = summarise_all()
    if as_json:
        briefs = [summary.model_dump(mode="json", exclude={"trials"}) for summary in summaries]
        print(json.dumps(briefs, indent=2))
    else:
        print_searches(summaries, refit_names())


@app.command(epilog="Example: autoctr show avazu --json")
def show(name: options.Name, as_json: options.AsJson = False) -> None:
    """Show a search's trials, interactions and result, also while it runs."""
    from autoctr.api.show import summarise
    from autoctr.cli.results import print_search

    summary = summarise(name)
    if as_json:
        print(summary.model_dump_json(indent=2))
    else:
        print_search(summary)


@app.command(epilog="Example: autoctr report avazu -o avazu.html")
def report(name: options.Name, output: options.ReportOutput = None) -> None:
    """Write a search's report as one HTML page, also while it runs."""
    from autoctr.api.report import write_report

    print(write_report(name, output))


@app.command(epilog="Example: autoctr ui --port 5001")
def ui(port: options.Port = 5000) -> None:
    """Open the MLflow UI on these searches."""
    from autoctr.api.home import home
    from autoctr.tracking.ui import serve_ui

    def announce(url: str) -> None:
        print(f"The MLflow UI is at {url}", flush=True)
        if sys.stdout.isatty():
            typer.launch(url)

    print("Starting MLflow...", file=sys.stderr)
    serve_ui(home(), port, announce)


app.add_typer(models.app)


def main() -> None:
    # A shell starts background commands with Ctrl-C ignored, and schedulers stop them with SIGTERM.
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if stop == signal.SIGINT or signal.getsignal(stop) != signal.SIG_IGN:
            signal.signal(stop, signal.default_int_handler)
    try:
        app(prog_name="autoctr")
    except SystemExit as ending:
        status = ending.code if isinstance(ending.code, int) else 1
    except (AutoCTRError, OSError) as error:
        print("\n".join([f"error: {error}", *getattr(error, "__notes__", ())]), file=sys.stderr)
        status = 2 if isinstance(error, InputError) else 1
    sys.stdout.flush()
    sys.stderr.flush()
    # All is written. An orderly teardown of torch, Ray and MLflow would take seconds, and print noise.
    os._exit(status)
