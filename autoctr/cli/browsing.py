"""The commands that show searches."""

import json
import sys
from typing import Annotated

import typer

from autoctr.cli import options

app = typer.Typer()

ShowAll = Annotated[bool, typer.Option("--all", help="Print every trial and interaction, not only the best.")]


@app.command("list", epilog="Example: autoctr list")
def list_searches(as_json: options.AsJson = False) -> None:
    """List the searches and refits in AUTOCTR_HOME."""
    from autoctr.api.show import summarise_all
    from autoctr.cli.overview import print_searches

    summaries = summarise_all()
    if as_json:
        briefs = [summary.model_dump(mode="json", exclude={"trials"}) for summary in summaries]
        print(json.dumps(briefs, indent=2))
    else:
        print_searches(summaries)


@app.command(epilog="Example: autoctr show avazu --json")
def show(name: options.Name, as_json: options.AsJson = False, show_all: ShowAll = False) -> None:
    """Show a search's best trials, interactions and result, also while it runs."""
    from autoctr.api.show import summarise
    from autoctr.cli.overview import print_search

    summary = summarise(name)
    if as_json:
        print(summary.model_dump_json(indent=2))
    else:
        print_search(summary, show_all)


@app.command(epilog="Example: autoctr report avazu -o avazu.html")
def report(name: options.Name, output: options.ReportOutput = None) -> None:
    """Write a search's report as one HTML page, also while it runs."""
    from autoctr.api.report import write_report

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
