"""Archives, compression and table formats give all current rows, or an error that names the form."""

import gzip
import zipfile

import pandas as pd
import pyarrow as pa
import pytest

from autoctr.errors import InputError
from autoctr.io.readers.formats import open_table

FRAME = pd.DataFrame({"click": ["1", "0"], "ad": ["a", "b"]})
CSV = FRAME.to_csv(index=False).encode()


def column(place, name="ad"):
    return open_table(place).head(99)[name].to_pylist()


def zipped(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize(("name", "content"), [("a/log.csv", CSV), ("log.parquet", FRAME.to_parquet())])
def test_a_zip_is_read_by_its_one_data_file(tmp_path, name, content):
    members = {"README.txt": "Clicks", "a/": "", "__MACOSX/._log.csv": "x", name: content}
    assert column(zipped(tmp_path / "log.zip", members)) == ["a", "b"]


def test_a_zip_of_several_files_is_not_half_read(tmp_path):
    with pytest.raises(InputError, match=r"holds 2 files \(1\.csv, 2\.csv\); unzip it and pass the folder"):
        column(zipped(tmp_path / "log.zip", {"1.csv": CSV, "2.csv": CSV}))


@pytest.mark.parametrize(("suffix", "codec"), [("zst", "zstd"), ("lz4", "lz4"), ("gz", "gzip")])
def test_compressed_parquet_and_joined_streams(tmp_path, suffix, codec):
    (tmp_path / f"log.parquet.{suffix}").write_bytes(pa.compress(FRAME.to_parquet(), codec, asbytes=True))
    assert column(tmp_path / f"log.parquet.{suffix}") == ["a", "b"]
    streams = [pa.compress(part, codec, asbytes=True) for part in (CSV, b"1,c\n")]
    (tmp_path / f"log.csv.{suffix}").write_bytes(b"".join(streams))
    assert column(tmp_path / f"log.csv.{suffix}") == ["a", "b", "c"]


def test_parquet_that_is_named_for_its_inner_compression(tmp_path):
    FRAME.to_parquet(tmp_path / "log.parquet.gz", compression="gzip")
    assert column(tmp_path / "log.parquet.gz") == ["a", "b"]


@pytest.mark.parametrize(
    ("name", "content", "advice"),
    [
        ("log.csv.tar.gz", b"", "unpack it"),
        ("log.csv", gzip.compress(CSV, mtime=0), r"add \.gz"),
        ("000000_0", b"ORC\x11\x00", "ORC file; save it as Parquet"),
        ("log.csv.gz", gzip.compress(CSV, mtime=0)[:10] + b"\xff" * 20, "cannot read"),
    ],
    ids=["tar", "gzip", "orc", "damaged"],
)
def test_other_forms_are_named(tmp_path, name, content, advice):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=advice):
        column(tmp_path / name)


def test_an_iceberg_table_is_refused(tmp_path):
    for name in ("data/1.csv", "metadata/v1.metadata.json"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_bytes(CSV)
    with pytest.raises(InputError, match="Iceberg"):
        column(tmp_path / "data")


def test_a_json_part_may_lack_a_key(tmp_path):
    (tmp_path / "1.json").write_text('{"click": 1}')
    (tmp_path / "2.json").write_text('{"click": 1, "ad": ["a", "b"]}')
    assert column(tmp_path) == [None, ["a", "b"]]
