"""The commands that show, use and delete what searches have made. Each imports what it needs when it runs."""

import json
import sys
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import autoctr
from autoctr.cli import options
from autoctr.errors import InputError

app = typer.Typer()

ShowAll = Annotated[
    bool, typer.Option("--all", help="Print all: the split, and every feature, trial and interaction.")
]

_STATUS_OF_VERDICT = {"better": 0, "tie": 3, "worse": 4}

Yes = Annotated[bool, typer.Option("--yes", help="Do not ask first.")]
Clear = Annotated[
    bool, typer.Option("--clear", help="Remove all but the rows of unfinished searches, and those in use.")
]


@app.command("list", epilog="Example: autoctr list")
def list_searches(as_json: options.AsJson = False) -> None:
    """List the searches and refits in AUTOCTR_HOME."""
    from autoctr.api import show as reading
    from autoctr.cli.results import print_searches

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
    from autoctr.cli.judging import print_refit
    from autoctr.cli.results import print_search

    summary = reading.show(name)
    if as_json:
        print(summary.model_dump_json(indent=2))
    elif summary.refit:
        print_refit(summary.refit, show_all)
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


def _choice(single: bool, light: bool) -> str | None:
    if single and light:
        raise InputError("choose one of --single and --light")
    if single:
        return "single"
    return "light" if light else None


def _output_file(output: str | None, file: str) -> AbstractContextManager[Path | None]:
    from autoctr.storage import delivered

    if output == file:
        raise InputError(f"the output would overwrite the input {file}")
    return nullcontext() if output is None else delivered(output)


@app.command(epilog="Example: autoctr predict avazu test.csv -o probabilities.csv")
def predict(
    model: options.Model,
    file: options.File,
    output: options.Output = None,
    keep: options.Keep = None,
    kaggle: options.Kaggle = False,
    replay: options.Replay = False,
    explain: options.Explain = False,
    join: options.NewerJoin = None,
    join_many: options.NewerJoinMany = None,
    single: options.Single = False,
    light: options.Light = False,
    encoding: options.Encoding = None,
    date_order: options.DateOrder = None,
    decimal: options.Decimal = None,
    address: options.Address = None,
) -> None:
    """Write the predictions for each row of a file, in order."""
    from autoctr.api.load import plan_of, with_newer_tables
    from autoctr.api.predict import predict_file
    from autoctr.api.reading import parse_options_of

    parse_options = parse_options_of(encoding, date_order, decimal)
    loaded = autoctr.load(model, _choice(single, light))
    if join or join_many or not isinstance(loaded, autoctr.Model):
        loaded = autoctr.Model(
            with_newer_tables(plan_of(loaded).require_scorer(), join, join_many, parse_options)
        )
    note = partial(print, file=sys.stderr)
    with _output_file(output, file) as path:
        n_rows = predict_file(
            loaded, file, parse_options, path, keep or [], kaggle, replay, explain, note, address
        )
    if output:
        kind = "probabilities" if loaded.dispatcher.outputs.is_click else "predictions"
        note(f"Wrote {n_rows:,} {kind} to {output}")


@app.command(epilog="Example: autoctr recommend shop events.csv -k 10 -o top.csv")
def recommend(
    model: options.Model,
    file: options.Events,
    k: options.K = 10,
    output: options.Output = None,
    keep_seen: options.KeepSeen = False,
    rank_with: options.RankWith = None,
    single: options.Single = False,
    encoding: options.Encoding = None,
    date_order: options.DateOrder = None,
    decimal: options.Decimal = None,
) -> None:
    """Write the next items for each user in a file of events: user, rank, item and score."""
    from autoctr.api.reading import parse_options_of
    from autoctr.api.recommend import recommend_file

    parse_options = parse_options_of(encoding, date_order, decimal)
    loaded = autoctr.load(model, _choice(single, light=False))
    note = partial(print, file=sys.stderr)
    with _output_file(output, file) as path:
        n_users = recommend_file(loaded, file, parse_options, path, k, keep_seen, rank_with, note)
    if output:
        note(f"Wrote the items of {n_users:,} users to {output}")


@app.command(epilog="Example: autoctr evaluate avazu test.csv")
def evaluate(
    model: options.Model,
    file: options.File,
    by: options.By = None,
    replay: options.Replay = False,
    request: options.Request = None,
    propensity: options.Propensity = None,
    was_shown: options.WasShown = None,
    negative_rate: options.NegativeRate = None,
    join: options.NewerJoin = None,
    join_many: options.NewerJoinMany = None,
    as_json: options.AsJson = False,
    single: options.Single = False,
    light: options.Light = False,
    encoding: options.Encoding = None,
    date_order: options.DateOrder = None,
    decimal: options.Decimal = None,
) -> None:
    """Print a model's scores on a labelled file, and how far its columns have drifted."""
    from autoctr.api.load import plan_of, with_lineage, with_newer_tables
    from autoctr.api.reading import parse_options_of
    from autoctr.cli.judging import print_evaluation

    parse_options = parse_options_of(encoding, date_order, decimal)
    loaded = with_newer_tables(
        plan_of(model, _choice(single, light)).require_scorer(), join, join_many, parse_options
    )
    evaluation = autoctr.evaluate(
        with_lineage(loaded, model),
        file,
        by=by,
        replay=replay,
        request=request,
        propensity=propensity,
        was_shown=was_shown,
        negative_rate=negative_rate,
        encoding=encoding,
        date_order=date_order,
        decimal=decimal,
    )
    if as_json:
        print(evaluation.model_dump_json())
    else:
        print_evaluation(model, evaluation, by, replay)


@app.command(epilog="Example: autoctr compare clicks clicks-refit-1 --on last-day.csv")
def compare(
    old: options.Old,
    new: options.New,
    on: options.On,
    metric: options.Verdict = None,
    request: options.Request = None,
    propensity: options.Propensity = None,
    was_shown: options.WasShown = None,
    negative_rate: options.NegativeRate = None,
    as_json: options.AsJson = False,
    encoding: options.Encoding = None,
    date_order: options.DateOrder = None,
    decimal: options.Decimal = None,
) -> None:
    """Say whether NEW should replace OLD. The exit status is 0 if it is better, 3 for a tie, 4 if worse."""
    from autoctr.cli.judging import print_comparison

    comparison = autoctr.compare(
        old,
        new,
        on,
        metric=metric,
        request=request,
        propensity=propensity,
        was_shown=was_shown,
        negative_rate=negative_rate,
        encoding=encoding,
        date_order=date_order,
        decimal=decimal,
    )
    if as_json:
        print(comparison.model_dump_json())
    else:
        print_comparison(comparison)
    raise typer.Exit(_STATUS_OF_VERDICT[comparison.verdict])


@app.command(epilog="Example: autoctr observe news last-hour.csv")
def observe(
    model: options.Model,
    file: options.File,
    encoding: options.Encoding = None,
    date_order: options.DateOrder = None,
    decimal: options.Decimal = None,
) -> None:
    """Give a stored model the outcomes, showings or events in a file, without training."""
    from autoctr.api.observe import observe_and_describe
    from autoctr.api.reading import parse_options_of

    print(observe_and_describe(model, file, parse_options_of(encoding, date_order, decimal)))


@app.command(epilog="Example: autoctr serve avazu-model --workers 4")
def serve(
    model: options.Model,
    host: options.Host = "127.0.0.1",
    port: options.ServedPort = 8000,
    workers: options.Workers = 1,
    single: options.Single = False,
    light: options.Light = False,
) -> None:
    """Answer HTTP requests with a model, and take up each new export of it."""
    from autoctr.api.serve import serve as run_server

    run_server(model, _choice(single, light), host, port, workers)


@app.command(epilog="Example: autoctr export avazu avazu-model --single --format onnx")
def export(
    model: options.Model,
    folder: options.Folder,
    single: options.Single = False,
    light: options.Light = False,
    format: options.Format = "folder",
    register: options.Register = None,
) -> None:
    """Write a model to a folder that can be moved, and check its predictions."""
    from autoctr.api.export import register_model
    from autoctr.storage import delivered
    from autoctr.tracking.registry import checked_registry_name

    register = register and checked_registry_name(register)
    with delivered(folder, is_folder=True) as path:
        written = autoctr.export(model, path, choice=_choice(single, light), format=format)
    print(f"Wrote {folder if '://' in folder else written}. On made-up rows it predicts what the search did.")
    if register:
        source, choice = (model, _choice(single, light)) if "://" in folder else (written, None)
        print(f"Registered it as {register_model(source, register, choice)}")


@app.command(epilog="Example: autoctr refit avazu this-week.csv --warm")
def refit(
    model: options.Model,
    data: options.RefitData = None,
    warm: options.Warm = False,
    drop: options.RefitDrop = None,
    join: options.NewerJoin = None,
    join_many: options.NewerJoinMany = None,
    name: options.RefitName = None,
    single: options.Single = False,
    seed: options.Seed = 0,
    negative_rate: options.NegativeRate = None,
    split_gap: options.SplitGap = None,
    trust_rate: options.TrustRate = False,
    encoding: options.Encoding = None,
    trainer: options.Trainer = None,
) -> None:
    """Train a model's recipe on new data, with no search, and compare it with the old model."""
    from autoctr.cli.display import displaying
    from autoctr.cli.judging import print_refit

    with displaying() as display:
        choice = _choice(single, light=False)
        result = autoctr.refit(
            model,
            data,
            warm=warm,
            drop=drop or (),
            join=join,
            join_many=join_many,
            name=name,
            choice=choice,
            seed=seed,
            negative_rate=negative_rate,
            split_gap=split_gap,
            trust_rate=trust_rate,
            encoding=encoding,
            trainer=trainer,
            _observer=display,
        )
    print_refit(result)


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
