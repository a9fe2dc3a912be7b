"""The commands that use a finished model."""

import json
import sys

import typer

import autoctr
from autoctr.cli import options
from autoctr.errors import InputError

app = typer.Typer()


def _choice(single: bool, light: bool) -> str | None:
    if single and light:
        raise InputError("choose one of --single and --light")
    if single:
        return "single"
    return "light" if light else None


@app.command(epilog="Example: autoctr predict avazu test.csv -o probabilities.csv")
def predict(
    model: options.Model,
    file: options.File,
    output: options.Output = None,
    keep: options.Keep = None,
    kaggle: options.Kaggle = False,
    single: options.Single = False,
    light: options.Light = False,
    encoding: options.Encoding = None,
    date_order: options.DateOrder = None,
    decimal: options.Decimal = None,
) -> None:
    """Write one probability for each row of a file, in order."""
    from autoctr.api.predict import predict_file
    from autoctr.api.reading import parse_options_of

    parse_options = parse_options_of(encoding, date_order, decimal)
    loaded = autoctr.load(model, _choice(single, light))
    n_rows = predict_file(loaded, file, parse_options, output, keep or [], kaggle)
    if output:
        print(f"Wrote {n_rows:,} probabilities to {output}", file=sys.stderr)


@app.command(epilog="Example: autoctr evaluate avazu test.csv")
def evaluate(
    model: options.Model,
    file: options.File,
    as_json: options.AsJson = False,
    single: options.Single = False,
    light: options.Light = False,
    encoding: options.Encoding = None,
    date_order: options.DateOrder = None,
    decimal: options.Decimal = None,
) -> None:
    """Print a model's scores on a labelled file."""
    from autoctr.api.evaluate import evaluate_file
    from autoctr.api.reading import parse_options_of
    from autoctr.cli.results import print_scores

    parse_options = parse_options_of(encoding, date_order, decimal)
    loaded = autoctr.load(model, _choice(single, light))
    scores, n_rows = evaluate_file(loaded, file, parse_options)
    if as_json:
        print(json.dumps({"rows": n_rows, **scores.model_dump(mode="json")}))
    else:
        print_scores(f"{n_rows:,} rows", {model: scores})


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
    from autoctr.api.export import checked_registry_name, register_model

    register = register and checked_registry_name(register)
    written = autoctr.export(model, folder, choice=_choice(single, light), format=format)
    print(f"Wrote {written}. On the example rows it predicts what the search did.")
    if register:
        print(f"Registered it as {register_model(written, register)}")


@app.command(epilog="Example: autoctr refit avazu this-week.csv --warm")
def refit(
    model: options.Model,
    data: options.RefitData = None,
    warm: options.Warm = False,
    name: options.RefitName = None,
    single: options.Single = False,
    seed: options.Seed = 0,
    encoding: options.Encoding = None,
) -> None:
    """Train a model's recipe on new data, with no search. The old model stays."""
    from autoctr.cli.display import displaying
    from autoctr.cli.results import print_refit

    with displaying() as display:
        choice = _choice(single, light=False)
        result = autoctr.refit(
            model, data, warm=warm, name=name, choice=choice, seed=seed, encoding=encoding, _observer=display
        )
    print_refit(result)
