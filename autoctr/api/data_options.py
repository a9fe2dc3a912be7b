"""What a user may say about the data: the keywords of `search` and `inspect`, and their commands' flags.

`autoctr --help` imports this, so it must not import pandas or torch.
"""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ParamSpec, TypedDict, TypeVar

if TYPE_CHECKING:
    from autoctr.io.sources.side_tables import Joins
    from autoctr.values.table import Frame

PathName = str | PathLike[str]
Settings = PathName | Mapping[str, Any]
"""A built-in name, a YAML file, or what such a file holds."""

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Flag:
    """An option's form on the command line, and its default."""

    metavar: str | None
    help: str
    takes: Any = str
    """The type that the flag is parsed as. A list makes it repeatable."""
    default: Any = None
    name: str | None = None
    """The flag, if it is not the keyword with dashes."""


class DataOptions(TypedDict, total=False):
    valid: "Frame | None"
    test: "Frame | None"
    label: Annotated[
        str | int | Sequence[str | int] | None,
        Flag("COLUMN", "The label's name or number. Repeatable: the first chooses the winner.", list[str]),
    ]
    task: Annotated[
        str | Sequence[str],
        Flag("KIND", "binary, amount or class, in the labels' order; or retrieval.", list[str], default=()),
    ]
    positive: Annotated[
        str | Sequence[Any], Flag("A,B", "The label values that count as a click.", default=())
    ]
    user: Annotated[str | None, Flag("COLUMN", "For retrieval: whose event a row is.")]
    item: Annotated[str | None, Flag("COLUMN", "For retrieval: what the user chose.")]
    order: Annotated[str | None, Flag("COLUMN", "For retrieval: the events' time, or their number.")]
    keep_seen: Annotated[bool, Flag(None, "Also recommend items that the user has had.", bool, default=False)]
    drop: Annotated[
        str | Sequence[str], Flag("A,B", "Leave these columns out. Repeatable.", list[str], default=())
    ]
    join: Annotated[
        "Joins",
        Flag(
            "FILE[:COLUMNS]",
            "A side table, joined on the shared or the named columns. Repeatable.",
            list[str],
        ),
    ]
    join_many: Annotated[
        "Joins",
        Flag(
            "FILE[:COLUMNS][@DELAY]",
            "A table with many rows a key, such as events or sets, to build features from. Repeatable.",
            list[str],
        ),
    ]
    shown: Annotated[str | int | None, Flag("COLUMN", "A row is a request, and this column lists its items.")]
    whole_requests: Annotated[
        bool,
        Flag(
            None,
            "The model will score whole requests, so a row may be ranked within its own.",
            bool,
            default=False,
        ),
    ]
    text_encoder: Annotated[
        PathName | None, Flag("NAME_OR_FOLDER", "A pretrained sentence encoder for the columns of text.")
    ]
    roles: Annotated[
        Mapping[str, str] | None,
        Flag("COLUMN=ROLE", "Settle a role, such as price=number. Repeatable.", list[str], name="--role"),
    ]
    weight: Annotated[str | None, Flag("COLUMN", "Each row's weight.")]
    impressions: Annotated[
        str | None, Flag("COLUMN", "The label counts clicks out of this many impressions.")
    ]
    request: Annotated[str | None, Flag("COLUMN", "Marks rows that were shown together.")]
    group: Annotated[str | None, Flag("COLUMN", "Also score ranking within each of its values.")]
    position: Annotated[str | None, Flag("COLUMN", "Where a row was shown. `predict` does not need it.")]
    split_by: Annotated[
        str | None,
        Flag("COLUMN", "Hold out a time's newest rows, another column's whole values, or `random`."),
    ]
    split_at: Annotated[Any, Flag("DATE,DATE", "When the validation rows and the test rows begin.")]
    split_gap: Annotated[
        str | float | None,
        Flag(
            "DURATION", "Labels arrive up to this late: leave out the newest rows, and those before each cut."
        ),
    ]
    negative_rate: Annotated[float | None, Flag("SHARE", "The share of non-clicks that the log kept.", float)]
    trust_rate: Annotated[
        bool,
        Flag(None, "A step in the label's rate, or a huge amount or weight, is real.", bool, default=False),
    ]
    feedback_delay: Annotated[
        str | float | None, Flag("DURATION", "Outcomes reach the served model this long after an event.")
    ]
    schema: Annotated[Settings | None, Flag("FILE", "Columns' roles, as `inspect -o` writes them.", Path)]
    encoding: Annotated[str | None, Flag("NAME", "For text that is not UTF-8.")]
    date_order: Annotated[str | None, Flag("dmy|mdy", "Settles dates such as 01/02/2024.")]
    decimal: Annotated[str | None, Flag(",|.", "Settles numbers such as 1,234.")]


FLAGS: dict[str, Flag] = {
    name: hint.__metadata__[0]
    for name, hint in DataOptions.__annotations__.items()
    if hasattr(hint, "__metadata__")
}
"""Each option that the commands have too."""
DEFAULTS = {name: FLAGS[name].default if name in FLAGS else None for name in DataOptions.__annotations__}


def spelling_out_options(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Give a function that ends in `**options` the signature of one that names each data option."""
    *named, _ = inspect.signature(function).parameters.values()
    options = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)
        for name, default in DEFAULTS.items()
    ]
    signature = inspect.signature(function).replace(parameters=[*named, *options])

    @functools.wraps(function)
    def checked(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        for name in keywords.keys() - signature.parameters.keys():
            raise TypeError(f"{function.__name__}() got an unexpected keyword argument {name!r}")
        return function(*arguments, **keywords)

    vars(checked)["__signature__"] = signature
    return checked
