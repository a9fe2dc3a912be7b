"""The arguments and options of the commands, each described once."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from autoctr.api.data_options import FLAGS


def _argument(metavar: str, text: str) -> Any:
    return typer.Argument(metavar=metavar, help=text)


def _option(names: str, metavar: str | None, text: str) -> Any:
    return typer.Option(*names.split(), metavar=metavar, help=text)


def _data_option(keyword: str) -> Any:
    flag = FLAGS[keyword]
    return _option(flag.name or "--" + keyword.replace("_", "-"), flag.metavar, flag.help)


def with_data_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Have Typer fill a command's `**data_options` from flags, which its help lists after `--seed`."""
    *named, _ = inspect.signature(command).parameters.values()
    flags = [
        inspect.Parameter(
            keyword,
            inspect.Parameter.POSITIONAL_OR_KEYWORD,
            default=False if flag.takes is bool else None,
            annotation=Annotated[flag.takes | None, _data_option(keyword)],
        )
        for keyword, flag in FLAGS.items()
    ]
    place = 1 + [parameter.name for parameter in named].index("seed")
    vars(command)["__signature__"] = inspect.Signature([*named[:place], *flags, *named[place:]])
    return command


Data = Annotated[
    str,
    _argument(
        "DATA",
        "A file, a pattern, a folder, a bucket's address, or demo, avazu, criteo, frappe or movielens-tag.",
    ),
]
Name = Annotated[str, _argument("NAME", "A search's or a refit's name.")]
Model = Annotated[str, _argument("MODEL", "A search's or a refit's name, or an exported folder.")]
RefitData = Annotated[
    str | None,
    _argument("[DATA]", "As for `search`. Without it: all of MODEL's own rows, held-out ones included."),
]
File = Annotated[str, _argument("FILE", "Raw rows, in any format that `search` reads.")]

Events = Annotated[str, _argument("FILE", "The users' events so far, with the columns of the search's log.")]
K = Annotated[int, _option("-k", "N", "How many items each user gets.")]
RankWith = Annotated[str | None, _option("--rank-with", "MODEL", "Order 100 candidates by this click model.")]
NewerJoin = Annotated[
    list[str] | None,
    _option("--join", "FILE", "Newer rows for one of the model's side tables. Repeatable."),
]
NewerJoinMany = Annotated[
    list[str] | None,
    _option("--join-many", "FILE", "Newer events or sets for one of the model's tables. Repeatable."),
]
Explain = Annotated[bool, _option("--explain", None, "Add what each column adds to the logit. It is slow.")]

KeepSeen = Annotated[bool, _data_option("keep_seen")]
SplitGap = Annotated[str | None, _data_option("split_gap")]
NegativeRate = Annotated[float | None, _data_option("negative_rate")]
TrustRate = Annotated[bool, _data_option("trust_rate")]
Encoding = Annotated[str | None, _data_option("encoding")]
DateOrder = Annotated[str | None, _data_option("date_order")]
Decimal = Annotated[str | None, _data_option("decimal")]

Budget = Annotated[
    int | None,
    _option("--budget", "N", "Trials in all, pruned ones too. A new search has 50, or fills its --time."),
]
Time = Annotated[str | None, _option("--time", "LIMIT", "A limit for the whole command, such as 90m or 2h.")]
NewName = Annotated[str | None, _option("--name", "NAME", "The search's name; the default is the data's.")]
Space = Annotated[str, _option("--space", "SPACE", "default, autofis, crosses, or a YAML file.")]
Metric = Annotated[
    str,
    _option(
        "--metric", "METRIC", "What decides: logloss, auc, group_auc, mrr, ndcg, rmse, accuracy or recall."
    ),
]
Seed = Annotated[int, typer.Option(min=0, metavar="N", help="Seeds the split, the sampler and each trial.")]
MaxLatency = Annotated[
    float | None, _option("--max-latency", "MS", "The most time for 100 raw rows on one core.")
]
MaxSize = Annotated[float | None, _option("--max-size", "MB", "The largest model, with its vocabulary.")]
Register = Annotated[str | None, _option("--register", "NAME", "Add the model to MLflow's registry.")]
Trainer = Annotated[
    str | None, _option("--trainer", "PROFILE", "auto, cpu, gpu, multi-gpu, cpu-tables, or a YAML file.")
]
Address = Annotated[
    str | None, _option("--address", "HOST:PORT", "Join this Ray cluster. A search also reads RAY_ADDRESS.")
]
Storage = Annotated[
    str | None, _option("--storage", "URI", "A shared folder, or a bucket's address, for the search.")
]

AsJson = Annotated[bool, _option("--json", None, "Print JSON.")]
SchemaOutput = Annotated[Path | None, _option("-o --output", "FILE", "Write the schema here, as YAML.")]
Output = Annotated[
    str | None,
    _option("-o --output", "OUT", "A .csv, .tsv, .jsonl or .parquet file, perhaps .gz; or else stdout."),
]
Keep = Annotated[list[str] | None, _option("--keep", "A,B", "Copy these columns to the output. Repeatable.")]
Replay = Annotated[
    bool, _option("--replay", None, "Let each row know the file's own outcomes, after the feedback delay.")
]
By = Annotated[str | None, _option("--by", "COLUMN", "Also score each of its values, or each day of a time.")]
Old = Annotated[str, _argument("OLD", "The model in use, or the column of FILE that holds its scores.")]
New = Annotated[str, _argument("NEW", "The model that would replace it, or such a column.")]
On = Annotated[str, _option("--on", "FILE", "Labelled rows that neither has learned from.")]
Verdict = Annotated[
    str | None, _option("--metric", "METRIC", "What decides; by default, the metric that chose NEW.")
]
Request = Annotated[
    str | None, _option("--request", "COLUMN", "Marks a request's candidates; by default, as in training.")
]
Propensity = Annotated[
    str | None, _option("--propensity", "COLUMN", "The logged chance that the row was shown, from 0 to 1.")
]
WasShown = Annotated[
    str | None, _option("--was-shown", "COLUMN", "Whether the row was shown, in a log of all candidates.")
]
Port = Annotated[int, typer.Option(min=1, max=65535, metavar="N", help="On 127.0.0.1.")]
Host = Annotated[
    str, _option("--host", "ADDRESS", "Where to listen. Off loopback, observing needs AUTOCTR_TOKEN.")
]
ServedPort = Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 takes any free one.")]
Workers = Annotated[int, typer.Option(min=1, max=128, metavar="N", help="Processes that score, a core each.")]
Kaggle = Annotated[bool, _option("--kaggle", None, "Write a submission, with the columns id and click.")]
Single = Annotated[bool, _option("--single", None, "Take the best single model, not the ensemble.")]
Light = Annotated[
    bool, _option("--light", None, "Take the distilled net, or the single model if that is faster.")
]
Folder = Annotated[str, _argument("DIR", "A new or empty folder.")]
Format = Annotated[str, _option("--format", "FORMAT", "folder, onnx or mlflow.")]
Warm = Annotated[bool, _option("--warm", None, "Go on from the old weights, and add the new values.")]
RefitDrop = Annotated[
    list[str] | None,
    _option("--drop", "A,B", "Leave out these columns or built features, and say what is lost. Repeatable."),
]
RefitName = Annotated[str | None, _option("--name", "NAME", "The new model's; the default is MODEL-refit-1.")]
ReportOutput = Annotated[
    Path | None, _option("-o --output", "FILE", "The default is in the search's folder.")
]
