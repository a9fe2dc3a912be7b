"""Fetches a known set's archive and checks each file in it."""

import shutil
import zipfile
from pathlib import Path
from typing import Any

import pooch
import requests

from autoctr.errors import AutoCTRError, InputError
from autoctr.io.sources.catalog import KnownSet
from autoctr.storage import staged

_CONNECT_SECONDS = 4
_READ_SECONDS = 30


def download(known: KnownSet, folder: Path, progress_bar: Any = False) -> None:
    """Put the set's three files in `folder`, or nothing. `progress_bar` has tqdm's interface."""
    downloader = pooch.HTTPDownloader(progressbar=progress_bar, timeout=(_CONNECT_SECONDS, _READ_SECONDS))
    with staged(folder) as draft:
        draft.mkdir()
        archive = draft / "archive.zip"
        try:
            downloader(known.url, str(archive), None)
        except requests.RequestException as error:
            cause = "no connection" if error.response is None else f"HTTP {error.response.status_code}"
            raise InputError(
                f"{folder.name} is not in {folder.parent}, and the download failed ({cause}).\n"
                f"  Get the files from {known.url}\n"
                f"  Put train.csv, valid.csv and test.csv in {folder}, or set AUTOCTR_DATA to a folder "
                f"that holds {folder.name}/\n"
                "  To try autoctr with no download: autoctr search demo"
            ) from None
        _unpack(archive, known, draft)
        archive.unlink()


def _unpack(archive: Path, known: KnownSet, folder: Path) -> None:
    try:
        with zipfile.ZipFile(archive) as content:
            members = {Path(member).name: member for member in content.namelist()}
            for name, md5_sum in known.md5_sums.items():
                with content.open(members[name]) as source, (folder / name).open("wb") as target:
                    shutil.copyfileobj(source, target)
                if pooch.file_hash(str(folder / name), "md5") != md5_sum:
                    raise zipfile.BadZipFile(f"{name} does not have its published checksum")
    except (zipfile.BadZipFile, KeyError) as error:
        cause = f"it holds no {error}" if isinstance(error, KeyError) else error
        raise AutoCTRError(f"the download from {known.url} is damaged: {cause}; try again") from None
