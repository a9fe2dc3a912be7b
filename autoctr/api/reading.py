"""What `search` and `inspect` do first: find the data, and settle what its columns mean."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from autoctr.api.home import data_folder
from autoctr.api.observer import Observer
from autoctr.data.inference.roles import Roles, infer_schema
from autoctr.data.schema import ParseOptions, Schema
from autoctr.data.sources.finding import Source, find_source, store_frame

PathName = str | PathLike[str]


@dataclass(frozen=True)
class Reading:
    place: str
    source: Source
    schema: Schema


def read_data(
    data: pd.DataFrame | PathName,
    observer: Observer,
    *,
    label: str | int | None = None,
    positive: str | Sequence[Any] = (),
    drop: str | Sequence[str] = (),
    weight: str | None = None,
    group: str | None = None,
    negative_rate: float | None = None,
    schema: PathName | None = None,
    encoding: str | None = None,
    date_order: str | None = None,
    decimal: str | None = None,
) -> Reading:
    observer.stage("Reading the data")
    given = Schema.read(Path(schema)) if schema else Schema()
    values = positive.split(",") if isinstance(positive, str) else positive
    roles = Roles(
        label=None if label is None else str(label),
        positive=[str(value) for value in (values if isinstance(values, Sequence) else [values])],
        drop=[drop] if isinstance(drop, str) else list(map(str, drop)),
        weight=weight,
        group=group,
        negative_rate=negative_rate,
        given=given,
    )
    parse_options = parse_options_of(encoding or given.encoding, date_order, decimal)
    place, source = source_of(data, parse_options, observer)
    return Reading(place, source, infer_schema(source.splits["train"], roles))


def source_of(
    data: pd.DataFrame | PathName, parse_options: ParseOptions, observer: Observer
) -> tuple[str, Source]:
    place = str(store_frame(data, data_folder()) if isinstance(data, pd.DataFrame) else data)
    return place, find_source(place, data_folder(), parse_options, observer.progress_bar)


def parse_options_of(encoding: str | None, date_order: str | None, decimal: str | None) -> ParseOptions:
    options = {"encoding": encoding, "date_order": date_order and date_order.lower(), "decimal": decimal}
    return ParseOptions.from_user(options, "bad option")
