"""The JSON documents of a search: one for what was asked, and one for each finished stage."""

import json
from pathlib import Path
from typing import TypeVar

from autoctr.config import Config, check_format
from autoctr.dataset.facts import DataFacts
from autoctr.errors import DamagedFileError, InputError
from autoctr.schema import Schema
from autoctr.storage import Store, file_checksum
from autoctr.tuning.record.findings import AutoFisFindings, CrossFindings, RangeTest
from autoctr.tuning.record.manifest import FORMAT, Manifest
from autoctr.tuning.record.summary import Baseline, Result


class DataRecord(Config):
    facts: DataFacts
    columns: Schema
    field_names: tuple[str, ...]


Document = TypeVar("Document", bound=Config)
FILES: dict[type[Config], str] = {
    Manifest: "search.json",
    DataRecord: "data.json",
    Baseline: "baseline.json",
    RangeTest: "range-test.json",
    AutoFisFindings: "autofis.json",
    CrossFindings: "crosses.json",
    Result: "result.json",
}


def read_document(store: Store, kind: type[Document]) -> Document | None:
    content = store.read(FILES[kind])
    return None if content is None else parse_document(kind, content, store.place_of(FILES[kind]))


def parse_document(kind: type[Document], content: bytes, place: str) -> Document:
    try:
        if kind is Manifest:
            check_format(json.loads(content), FORMAT, f"the search in {place}")
        return kind.model_validate_json(content)
    except InputError:
        raise
    except (ValueError, LookupError, TypeError):
        raise DamagedFileError.unreadable(place) from None


def check_model(folder: Path) -> None:
    """Raise unless a model's files have their checksums. Unlike loading it, this needs no torch."""
    path = folder / "model.json"
    try:
        for name, checksum in json.loads(path.read_bytes())["checksums"].items():
            if file_checksum(folder / name) != checksum:
                raise DamagedFileError.unreadable(folder / name)
    except FileNotFoundError as error:
        raise DamagedFileError.missing(error.filename) from None
    except DamagedFileError:
        raise
    except (ValueError, LookupError, TypeError):
        raise DamagedFileError.unreadable(path) from None
