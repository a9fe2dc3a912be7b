"""The commands. Each imports what it needs when it runs, so that `--help` is instant."""

import json
import os
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from autoctr import __version__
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


def _option(text: str, metavar: str | None = None, *names: str) -> typer.models.OptionInfo:
    return typer.Option(*names, help=text, metavar=metavar)


Name = Annotated[str, typer.Argument(metavar="NAME", help="A search's name.")]
ModelName = Annotated[str, typer.Argument(metavar="MODEL", help="A search's name, or a model folder.")]
File = Annotated[Path, typer.Argument(metavar="FILE", help="Raw rows, in any format that `search` reads.")]
Budget = Annotated[int | None, _option("Trials in all, pruned ones too.  [default: 50, or as before]", "N")]
Time = Annotated[str | None, _option("A limit for the whole command, such as 90m or 2h.", "LIMIT")]
Trainer = Annotated[str | None, _option("auto, cpu, gpu, multi-gpu, cpu-tables, or a YAML file.", "PROFILE")]
Address = Annotated[str | None, _option("Join this Ray cluster; the default is RAY_ADDRESS.", "HOST:PORT")]
Storage = Annotated[str | None, _option("A shared folder or an s3:// address for the search.", "URI")]
AsJson = Annotated[bool, _option("Print JSON.", None, "--json")]


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"autoctr {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command(epilog="Example: autoctr search clicks.csv --label clicked --budget 20")
def search(
    data: Annotated[
        str,
        typer.Argument(
            metavar="DATA",
            help="A file, a pattern, a folder with train.*, or demo, avazu, criteo, frappe or movielens-tag.",
        ),
    ],
    budget: Budget = None,
    time: Time = None,
    name: Annotated[
        str | None, _option("The search's name; the default is the data's.", "NAME", "--name")
    ] = None,
    space: Annotated[
        str, _option("default, autofis, crosses, or a YAML file.", "SPACE", "--space")
    ] = "default",
    trainer: Trainer = None,
    metric: Annotated[str, _option("What decides on validation rows.", "logloss|auc")] = "logloss",
    label: Annotated[str | None, _option("The column that says whether a row was clicked.", "COLUMN")] = None,
    drop: Annotated[list[str] | None, _option("Leave this column out. Repeatable.", "COLUMN")] = None,
    schema: Annotated[Path | None, _option("A YAML file that sets columns' roles.", "FILE")] = None,
    seed: Annotated[int, _option("Seeds the split, the sampler and each trial.", "N")] = 0,
    address: Address = None,
    storage: Storage = None,
) -> None:
    """Search for the best model. Repeat the command to go on with it."""
    from autoctr.cli.display import displaying
    from autoctr.cli.results import print_result

    with displaying() as display:
        from autoctr.api import searching

        summary = searching.search(
            data,
            budget=budget,
            time=time,
            name=name,
            space=space,
            trainer=trainer,
            metric=metric,
            label=label,
            drop=drop or (),
            schema=schema,
            seed=seed,
            address=address,
            storage=storage,
            _observer=display,
        )
    print_result(summary)


@app.command(epilog="Example: autoctr resume avazu --budget 70")
def resume(
    name: Name,
    budget: Budget = None,
    time: Time = None,
    trainer: Trainer = None,
    address: Address = None,
    storage: Storage = None,
) -> None:
    """Go on with an interrupted search, or extend a finished one."""
    from autoctr.cli.display import displaying
    from autoctr.cli.results import print_result

    with displaying() as display:
        from autoctr.api import searching

        summary = searching.resume(
            name,
            budget=budget,
            time=time,
            trainer=trainer,
            address=address,
            storage=storage,
            _observer=display,
        )
    print_result(summary)


@app.command("list", epilog="Example: autoctr list")
def list_searches() -> None:
    """List the searches in AUTOCTR_HOME."""
    from autoctr.api.browsing import summarise_all
    from autoctr.cli.results import print_searches

    print_searches(summarise_all())


@app.command(epilog="Example: autoctr show avazu --json")
def show(name: Name, as_json: AsJson = False) -> None:
    """Show a search's trials, interactions and result, also while it runs."""
    from autoctr.api.browsing import summarise
    from autoctr.cli.results import print_search

    summary = summarise(name)
    if as_json:
        print(summary.model_dump_json(indent=2))
    else:
        print_search(summary)


@app.command(epilog="Example: autoctr predict avazu test.csv -o probabilities.csv")
def predict(
    model: ModelName,
    file: File,
    output: Annotated[
        Path | None, _option("The CSV to write; the default is stdout.", "OUT", "-o", "--output")
    ] = None,
    keep: Annotated[
        list[str] | None, _option("Copy this column to the output. Repeatable.", "COLUMN")
    ] = None,
) -> None:
    """Write one probability for each row of a file, in order."""
    from autoctr.api.loading import predict_file

    n_rows = predict_file(model, file, output, keep or ())
    if output:
        print(f"Wrote {n_rows:,} probabilities to {output}", file=sys.stderr)


@app.command(epilog="Example: autoctr evaluate avazu test.csv")
def evaluate(model: ModelName, file: File, as_json: AsJson = False) -> None:
    """Print a model's AUC and log loss on a labelled file."""
    from autoctr.api.loading import evaluate_file

    scores, n_rows = evaluate_file(model, file)
    if as_json:
        print(json.dumps({"rows": n_rows, **dict(scores)}))
    else:
        print(f"rows      {n_rows:,}\nAUC       {scores.auc:.4f}\nlog loss  {scores.logloss:.4f}")


@app.command(epilog="Example: autoctr ui --port 5001")
def ui(
    port: Annotated[int, typer.Option(min=1, max=65535, metavar="N", help="On 127.0.0.1.")] = 5000,
) -> None:
    """Open the MLflow UI on these searches."""
    from autoctr.api.home import home
    from autoctr.tracking.ui import serve_ui

    print("Starting MLflow...", file=sys.stderr)
    serve_ui(home(), port, lambda url: print(f"The MLflow UI is at {url}", flush=True))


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
