import gzip
import json
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoctr.errors import InputError
from autoctr.io.inner_columns import MAX_FIELDS, find_fields
from autoctr.io.readers.formats import open_rows, open_table
from autoctr.io.readers.tfrecord import example_class, masked_checksum
from autoctr.values.nested import FieldsTable
from tests.support import assert_same_rows, click_log, prepare_data, real_data

FRAME = click_log(300)
LISTED = FRAME.assign(tags=FRAME["tags"].str.split("|"))


@pytest.fixture(scope="module")
def write(tmp_path_factory):
    folder = tmp_path_factory.mktemp("formats")

    def written(name, content):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return folder / name

    return written


def rows_of(table):
    return [row for batch in table.batches() for row in batch.to_pylist()]


def framed(content):
    length = struct.pack("<Q", len(content))
    return (
        length
        + struct.pack("<I", masked_checksum(length))
        + content
        + struct.pack("<I", masked_checksum(content))
    )


def tfrecord(rows):
    records = []
    for row in rows:
        example = example_class()()
        for name, values in row.items():
            feature = example.features.entries.add(name=name).feature
            for value in values if isinstance(values, list) else [values]:
                kind = {int: feature.integers, float: feature.floats, str: feature.bytes}[type(value)]
                kind.value.append(value.encode() if isinstance(value, str) else value)
        records.append(framed(example.SerializeToString()))
    return b"".join(records)


def test_tfrecord_bytes_as_tensorflow_writes_them(write):
    known = bytes.fromhex("0e00000000000000 c5e5693f 0a0c0a0a0a016112051a030a0101 39e87850")
    unpacked = framed(bytes.fromhex("0a0b0a090a016112041a020802"))
    assert rows_of(open_table(write("part-0", known + unpacked))) == [{"a": "1"}, {"a": "2"}]


def test_a_sequence_example_keeps_its_sequences(write):
    context = "0a0c0a0a0a016112051a030a0101"
    sequences = "1215 0a13 0a0168 120e 0a051a030a0107 0a051a030a0109"
    rows = rows_of(open_table(write("x.tfrecord", framed(bytes.fromhex(context + sequences)))))
    assert rows == [{"a": "1", "h": ["7", "9"]}]


@given(
    st.lists(
        st.tuples(st.integers(-(2**63), 2**63 - 1), st.floats(width=32, allow_nan=False), st.text()),
        min_size=1,
    )
)
def test_tfrecord_round_trip(write, rows):
    read = rows_of(
        open_table(write("x.tfrecord", tfrecord([dict(zip("ift", row, strict=True)) for row in rows])))
    )
    assert [(int(row["i"]), np.float32(row["f"]), row["t"]) for row in read] == rows


@given(st.data())
def test_any_damage_to_a_tfrecord_is_noticed(write, draw):
    content = bytearray(tfrecord([{"label": 1, "user": "abc"}] * 2))
    place = draw.draw(st.integers(1, len(content) - 1).filter(lambda place: place != len(content) // 2))
    cut, content[place] = content[:place], content[place] ^ draw.draw(st.integers(1, 255))
    for damaged in (cut, content):
        with pytest.raises(InputError, match=r"x\.tfrecord, record [12]"):
            rows_of(open_table(write("x.tfrecord", bytes(damaged))))


@given(
    st.lists(st.dictionaries(st.integers(0, 10**12), st.floats(-1e9, 1e9, allow_subnormal=False)), min_size=1)
)
def test_libsvm_round_trip(write, rows):
    text = "# made up\n" + "".join(
        f"+1 {' '.join(f'{i}:{v!r}' for i, v in row.items())} # why\r\n\n" for row in rows
    )
    read = rows_of(open_table(write("x.libsvm", text)))
    assert [dict(zip(map(int, row["ids"]), map(float, row["values"]), strict=True)) for row in read] == rows


slots = st.dictionaries(st.integers(1, 12), st.lists(st.integers(0, 10**9).map(str), min_size=1, max_size=3))


@pytest.mark.parametrize(
    ("name", "label", "entry", "column"),
    [("x.slots", "click:1", "{}:{}", "slot {}"), ("x.ffm", "1", "{}:{}:0.5", "field {}")],
)
@given(rows=st.lists(slots, min_size=1))
def test_slots_and_libffm_round_trip(write, name, label, entry, column, rows):
    lines = [
        " ".join([label, *(entry.format(slot, v) for slot, values in row.items() for v in values)])
        for row in rows
    ]
    for row, read in zip(rows, rows_of(open_table(write(name, "\n".join(lines)))), strict=True):
        found = {slot: read.get(column.format(slot)) for slot in range(1, 13)}
        assert {slot: [v] if isinstance(v, str) else v for slot, v in found.items() if v} == row


@given(st.lists(st.tuples(st.integers(-(10**30), 10**30), st.text()), min_size=1))
def test_json_lines_keep_every_digit_and_flatten_objects(write, rows):
    text = "".join(json.dumps({"id": number, "user": {"name": name}}) + "\n" for number, name in rows)
    assert [(int(row["id"]), row["user.name"]) for row in rows_of(open_table(write("x.jsonl", text)))] == rows


@given(st.lists(st.integers(1, 9), min_size=1, max_size=6), st.integers(0, 99), st.booleans())
def test_sparse_fields_lose_no_index_however_they_are_numbered(write, sizes, seed, is_scattered):
    random = np.random.default_rng(seed)
    numbering = random.permutation(sum(sizes)) if is_scattered else np.arange(sum(sizes))
    full = numbering[random.integers(sizes, size=(200, len(sizes))) + np.cumsum(sizes) - sizes]
    rows = [sorted(row[random.random(len(row)) > 0.1].tolist()) for row in full]
    table = open_table(write("x.libsvm", "".join(f"1 {' '.join(f'{i}:1' for i in row)}\n" for row in rows)))
    fields = find_fields(table.head(200), "x")
    seen = rows_of(FieldsTable(table, fields))
    assert [sorted(row[f.name] for f in fields if row[f.name] is not None) for row in seen] == rows
    assert is_scattered or len(fields) == len(sizes)


def test_sparse_numbers_unseen_indices_and_rows_with_no_label(write, tmp_path):
    lines = [f"{row % 2} {1 + row % 3}:1 {10 + row % 4}:1 20:{row / 7}" for row in range(200)]
    prepared = prepare_data(write("train.txt", "\n".join(lines)), tmp_path)
    roles = [(column.name, column.role) for column in prepared.encoder.schema.features]
    assert roles == [("indices 1-3", "category"), ("indices 10-13", "category"), ("index 20", "number")]
    rows = next(prepared.encoder.encode(open_table(write("new.txt", "2:1 7:1 15:1 99:5")), labelled=False))
    assert [field.ids[0] > 0 for field in rows.fields] == [True, False, True]


def test_a_bag_of_words_overflows_into_a_list(write):
    random = np.random.default_rng(0)
    lines = [
        "1 " + " ".join(f"{i}:1" for i in sorted(random.choice(400, 150, replace=False))) for _ in range(50)
    ]
    roles = [
        field.role for field in find_fields(open_table(write("x.libsvm", "\n".join(lines))).head(50), "x")
    ]
    assert (roles.count("category"), roles.count("list")) == (MAX_FIELDS, 1)


def test_json_lines_and_tfrecords_give_the_rows_of_the_frame(write, tmp_path):
    clean = prepare_data(FRAME, tmp_path)
    as_json = write("log.json.gz", gzip.compress(LISTED.to_json(orient="records", lines=True).encode()))
    assert_same_rows(prepare_data(as_json, tmp_path).rows, clean.rows)
    tables = [
        open_table(path) for path in (as_json, write("log.tfrecords", tfrecord(LISTED.to_dict("records"))))
    ]
    assert_same_rows(*(next(clean.encoder.encode(table, labelled=True)) for table in tables))


def test_a_slot_that_a_file_never_has_is_missing_there(write, tmp_path):
    lines = [
        f"click:{row % 2} price:{row / 3:.2f} price:{row / 9:.2f} 1:{row % 5} 2:{row % 3}"
        for row in range(99)
    ]
    encoder = prepare_data(write("slots.txt", "\n".join(lines)), tmp_path).encoder
    assert [(c.name, c.role) for c in encoder.schema.features][1:3] == [
        ("price.2", "number"),
        ("slot 1", "category"),
    ]
    rows = next(encoder.encode(open_table(write("new.slots", "price:1.5 price:2 1:3")), labelled=False))
    assert [field.ids[0] > 0 for field in rows.fields] == [True, True, True, False]


def test_recbole_headers_give_the_types(write, tmp_path):
    lines = [f"{row % 7}\t{row % 5 + 1}\t{row % 9}\t{row % 3} {row % 4 + 3}" for row in range(200)]
    path = write("shop.inter", "\n".join(["age:token\trating:float\tcode:float\tseen:token_seq", *lines]))
    prepared = prepare_data(path, tmp_path, label="rating", positive=["4", "5.0"])
    assert [column.role for column in prepared.encoder.schema.columns] == [
        "category",
        "label",
        "number",
        "list",
    ]
    assert prepared.rows.labels.mean() == 0.4


def test_a_partitioned_folder_is_one_table_with_its_partitions_as_columns(tmp_path):
    frame = FRAME.sort_values("user", kind="stable")
    frame.to_parquet(tmp_path / "log", partition_cols=["user"], index=False)
    (tmp_path / "log" / "_SUCCESS").touch()
    clean = prepare_data(frame[[*frame.columns.drop("user"), "user"]], tmp_path)
    for place in (tmp_path / "log", tmp_path / "log" / "*" / "*.parquet"):
        assert_same_rows(prepare_data(place, tmp_path).rows, clean.rows)


def test_shards_may_differ_in_format_and_column_order_but_not_in_columns(tmp_path):
    (folder := tmp_path / "set").mkdir()
    FRAME[:100].to_csv(folder / "train-9.csv", index=False)
    LISTED[100:][FRAME.columns[::-1]].to_parquet(folder / "train-10.parquet")
    whole = tmp_path / "whole"
    (whole / "train").mkdir(parents=True)
    FRAME.to_csv(whole / "train" / "all.csv", index=False)
    assert_same_rows(prepare_data(folder, tmp_path).rows, prepare_data(whole, tmp_path).rows)
    FRAME.drop(columns="ad").to_csv(folder / "train-11.csv", index=False)
    with pytest.raises(InputError, match=r"train-11\.csv has no column 'ad'"):
        prepare_data(folder, tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("x.libsvm", "1 1:1\n0 2:x", "line 2: not valid libsvm: '2:x' is not index:value"),
        ("x.libffm", "1 1:1:1\n0 2:1", "line 2: not valid libffm"),
        ("x.slots", "click:1 1:2\nclick:0 3", "line 2: not valid slot text"),
        ("x.jsonl", '{"click": 1}\n{"click":', "line 2: not valid JSON Lines"),
        ("x.json", '[{"click": 1}]', "each line must be one object"),
        ("x.jsonl", b'{"click": 1}\n{"a": "\xfc"}', r"it is not UTF-8 text \(line 2\)"),
        ("x.jsonl", "\n", "is empty"),
        ("x.jsonl", json.dumps({"click": 1, "a": "x" * (5 << 20)}), "over the limit of 4 MB"),
        ("x.jsonl", json.dumps(dict.fromkeys(range(6000), 1)), "the limit is 5,000"),
        ("x.tfrecord", struct.pack("<QI", 1 << 40, masked_checksum(struct.pack("<Q", 1 << 40))), "4 MB"),
        ("x.tfrecord", tfrecord([{"label": 1, "ids": [1, 2], "values": [1.0]}]), "differ in length"),
        ("x.csv", "click,a\n1," + "x" * (2 << 20), "over the limit of 1 MB"),
        (
            "x.csv",
            "click,a\n" + "1,b\n" * 300 + "1," + "x" * (2 << 20),
            "column 'a': a cell is over the limit",
        ),
        ("x.csv", "click,a\n" + "1,b\n" * 300 + "1," + "x" * (9 << 20), "over the limit of 4 MB"),
        ("x.csv", ",".join(f"c{n}" for n in range(6000)) + "\n", "the limit is 5,000"),
        ("x.xlsx", "PK", "save it as CSV"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 and "\n" not in value else "",
)
def test_malformed_and_oversized_input_is_refused_with_its_place(name, content, message, write, tmp_path):
    with pytest.raises(InputError, match=message) as error:
        prepare_data(write(name, content), tmp_path)
    assert name in str(error.value)


@pytest.mark.parametrize(
    ("name", "options", "n_rows", "n_columns"),
    [
        ("criteo.libffm.gz", {}, 200, 16),
        ("criteo.slots.gz", {}, 80, 39),
        ("criteo.tfrecords", {}, 160, 39),
        ("frappe.libfm.gz", {}, 28_860, 10),
        ("ml-100k.inter.gz", {"label": "rating", "positive": ["4", "5"]}, 100_000, 3),
        ("taobao.csv.gz", {}, 100, 17),
        ("taobao.parquet", {}, 100, 14),
    ],
)
def test_real_formats_are_prepared_and_predicted(name, options, n_rows, n_columns, tmp_path):
    prepared = prepare_data(path := real_data(f"formats/{name}"), tmp_path, **options)
    assert (len(prepared.rows), len(prepared.encoder.schema.features)) == (n_rows, n_columns)
    assert sum(map(len, prepared.encoder.encode(open_table(path), labelled=False))) == n_rows


@pytest.mark.parametrize(
    ("name", "label", "twin"),
    [("a8a.libsvm.gz", None, "a8a.tfrecords"), ("cancer.csv.gz", "10", "cancer.tfrecords")],
)
def test_the_same_rows_in_two_formats(name, label, twin, tmp_path):
    first = prepare_data(real_data(f"formats/{name}"), tmp_path, label=label)
    assert_same_rows(first.rows, prepare_data(real_data(f"formats/{twin}"), tmp_path).rows)


def test_libsvm_labels_may_have_weights(write, tmp_path):
    lines = [f"{row % 2}:{10 - 9 * (row % 2)} {2 + row % 3}:1 {10 + row % 5}:1" for row in range(200)]
    prepared = prepare_data(write("weighted.libsvm", "\n".join(lines)), tmp_path)
    labels, weights = prepared.rows.labels, prepared.rows.weights
    assert weights[labels == 0].min() == pytest.approx(10 * weights[labels == 1].max())
    schema = prepared.encoder.schema
    for line in ("1:1 2:1 10:1", "2:1 10:1", "-1:2 2:1 10:1"):
        assert rows_of(open_rows(write("new.libsvm", line), schema))[0]["ids"] == ["2", "10"]


def test_libsvm_rows_with_no_label_may_start_at_index_0_or_1(write):
    assert "label" not in open_table(write("new.libsvm", "0:1 5:1\n1:1 6:1")).names


def test_libsvm_queries_are_requests(write, tmp_path):
    lines = [f"{row % 2} qid:{row // 4} {2 + row % 3}:1" for row in range(200)]
    prepared = prepare_data(write("queries.libsvm", "\n".join(lines)), tmp_path)
    assert (prepared.encoder.schema.named("qid").role, prepared.facts.ranked_within) == ("request", "qid")
