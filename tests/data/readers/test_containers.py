"""Archives, compression and table formats give all current rows, or an error that names the form."""

import gzip
import json
import zipfile

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from autoctr.data.readers.formats import open_table
from autoctr.errors import InputError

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


@pytest.fixture
def delta(tmp_path):
    """Version 1 replaces the file of day 1, and a failed writer has left another."""
    commits = [
        [{"add": {"path": "day=1/old.parquet"}}, {"add": {"path": "day=2/a%20b.parquet"}}],
        [{"remove": {"path": "day=1/old.parquet"}}, {"add": {"path": "day=1/new.parquet"}}],
    ]
    for name in ("day=1/old", "day=1/new", "day=2/a b", "day=2/stray", "_delta_log/x"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        pq.write_table(pa.table({"ad": [name[6:]]}), tmp_path / f"{name}.parquet")
    for version, actions in enumerate(commits):
        (tmp_path / f"_delta_log/{version:020}.json").write_text("\n".join(map(json.dumps, actions)))
    return tmp_path


def test_a_delta_table_gives_its_current_rows(delta):
    assert (column(delta), column(delta, "day")) == (["new", "a b"], ["1", "2"])
    assert column(delta / "*" / "*.parquet") == ["new", "a b"]
    assert column(delta / "day=1") == ["new"]

    (delta / f"_delta_log/{0:020}.json").unlink()
    with pytest.raises(InputError, match="lacks version 0"):
        column(delta)
    checkpoint = pa.table({"add": [{"path": "day=1/old.parquet"}, {"path": "day=2/a%20b.parquet"}, None]})
    pq.write_table(checkpoint, delta / f"_delta_log/{0:020}.checkpoint.parquet")
    assert column(delta) == ["new", "a b"]


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        ({"add": {"path": "day=1/new.parquet", "deletionVector": {"cardinality": 1}}}, "deletion vectors"),
        ({"metaData": {"configuration": {"delta.columnMapping.mode": "name"}}}, "column mapping"),
        ({"add": {"path": "day=3/absent.parquet"}}, "lacks its file"),
    ],
)
def test_a_delta_table_that_would_be_misread_is_refused(delta, action, cause):
    (delta / f"_delta_log/{2:020}.json").write_text(json.dumps(action))
    with pytest.raises(InputError, match=cause):
        column(delta)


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
