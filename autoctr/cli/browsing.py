"""The commands that show searches."""

import json
import sys
from typing import Annotated

import typer

from autoctr.cli import options

app = typer.Typer()

ShowAll = Annotated[bool, typer.Option("--all", help="Print all: the split, every trial, the interactions.")]


@app.command("list", epilog="Example: autoctr list")
def list_searches(as_json: options.AsJson = False) -> None:
    """List the searches and refits in AUTOCTR_HOME."""
    from autoctr.api import show as reading
    from autoctr.cli.overview import print_searches

    summaries = reading.list_searches()
    if as_json:
        briefs = [summary.model_dump(mode="json", exclude={"trials", "diagnostics"}) for summary in summaries]
        print(json.dumps(briefs, indent=2))
    else:
        print_searches(summaries)


@app.command(epilog="Example: autoctr show avazu --json")
def show(name: options.Name, as_json: options.AsJson = False, show_all: ShowAll = False) -> None:
    """Show a search's result and its best trials, also while it runs."""
    from autoctr.api import show as reading
    from autoctr.cli.overview import print_search

    summary = reading.show(name)
    if as_json:
        print(summary.model_dump_json(indent=2))
    else:
        print_search(summary, show_all)


@app.command(epilog="Example: autoctr report avazu -o avazu.html")
def report(name: options.Name, output: options.ReportOutput = None) -> None:
    """Write a search's report as one HTML page, also while it runs."""
    from autoctr.api.report import report as write_report

    print(write_report(name, output))


@app.command(epilog="Example: autoctr ui --port 5001")
def ui(port: options.Port = 5000) -> None:
    """Open the MLflow UI on these searches."""
    from autoctr.api.ui import open_ui

    def announce(url: str) -> None:
        print(f"The MLflow UI is at {url}", flush=True)
        if sys.stdout.isatty():
            typer.launch(url)

    print("Starting MLflow...", file=sys.stderr)
    open_ui(port, announce)
