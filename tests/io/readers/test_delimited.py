import bz2
import gzip

import pytest

from autoctr.dataset.roles.inference import Roles, infer_schema
from autoctr.errors import InputError
from autoctr.io.readers.formats import open_table
from autoctr.schema import ParseOptions
from autoctr.values.parsing import parse_table
from tests.support import assert_same_rows, click_log, prepare_data

FRAME = click_log(300)
CLEAN = FRAME.to_csv(index=False)
HEADER, BODY = CLEAN.split("\n", 1)

VARIANTS = {
    "tabs.tsv": FRAME.to_csv(index=False, sep="\t").encode(),
    "decimal-commas.csv": FRAME.to_csv(index=False, sep=";", decimal=",").encode(),
    "quoted.csv": FRAME.to_csv(index=False, quoting=1).encode(),
    "windows.csv": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "mixed-line-ends.csv": f"{HEADER}\r\n{BODY}".encode(),
    "title.csv": f"Clicks, by day\n\n{CLEAN}".encode(),
    "padded-title.csv": f"Clicks,,,,,\n,,,,,\n{CLEAN}".encode(),
    "blank-rows.csv": f"{HEADER}\n\n,,,,,\n  \n{BODY}\n\n".encode(),
    "shouting.csv": f"{HEADER.upper().replace(',', ' , ')}\n{BODY}".encode(),
    "spaces.csv": CLEAN.replace(",", ", ").encode(),
    "packed.csv.gz": gzip.compress(CLEAN.encode()),
    "packed.csv.bz2": bz2.compress(CLEAN.encode()),
    "typed.parquet": FRAME.assign(tags=FRAME["tags"].str.split("|")).to_parquet(),
    "packed.parquet.gz": gzip.compress(FRAME.to_parquet()),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_file_as_users_save_it_gives_the_clean_result(name, tmp_path):
    (tmp_path / name).write_bytes(VARIANTS[name])
    clean = prepare_data(FRAME, tmp_path)
    assert_same_rows(prepare_data(tmp_path / name, tmp_path).rows, clean.rows)
    (tmp_path / "clean.csv").write_text(CLEAN)
    encoded = [
        next(clean.encoder.encode(open_table(tmp_path / n), labelled=True)) for n in (name, "clean.csv")
    ]
    assert_same_rows(*encoded)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_refused_until_it_is_named(encoding, tmp_path):
    (tmp_path / "log.csv").write_bytes(CLEAN.replace("u3", "ü").encode(encoding))
    with pytest.raises(InputError, match=r"log\.csv: it is not UTF-8 text \(line \d+\).*--encoding"):
        prepare_data(tmp_path / "log.csv", tmp_path)
    prepared = prepare_data(tmp_path / "log.csv", tmp_path, parse_options=ParseOptions(encoding=encoding))
    assert_same_rows(prepared.rows, prepare_data(FRAME, tmp_path).rows)


@pytest.mark.parametrize(
    ("cells", "option", "parse_options", "largest"),
    [
        (["01/02/1970", "02/01/1970"], "--date-order", ParseOptions(date_order="mdy"), 31 * 86_400),
        (["980", "1.234"], "--decimal", ParseOptions(decimal=","), 1234),
        (["980", "1.234"], "--decimal", ParseOptions(decimal="."), 980),
    ],
)
def test_an_ambiguous_column_is_named_with_the_option_that_settles_it(
    cells, option, parse_options, largest, tmp_path
):
    FRAME[["click", "user"]].assign(total=cells * 150).to_csv(tmp_path / "log.csv", index=False, sep=";")
    with pytest.raises(InputError, match=rf"log\.csv, data row \d, column 'total'.*{option}"):
        prepare_data(tmp_path / "log.csv", tmp_path)
    table = open_table(tmp_path / "log.csv", parse_options)
    schema = infer_schema(table, Roles())
    [batch] = parse_table(table, schema, [schema.named("total")])
    assert batch["total"].max() == largest


def test_a_file_with_no_header_keeps_its_first_row(tmp_path):
    (tmp_path / "bare.csv").write_text(BODY)
    with pytest.raises(InputError, match="column number with --label"):
        prepare_data(tmp_path / "bare.csv", tmp_path)
    assert len(prepare_data(tmp_path / "bare.csv", tmp_path, label="1").rows) == len(FRAME)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("empty.csv", b"", "is empty"),
        ("header.csv", HEADER.encode(), "has no rows"),
        ("cut.csv", f"{CLEAN}1,u3".encode(), "line 302: found 2 cells"),
        ("wide.csv", f"{CLEAN}1,u3,2,s1,1.5,a,extra\n{BODY}".encode(), "line 302: found 7 cells"),
        ("quote.csv", f'{CLEAN}1,u3,2,s1,1.5,"a\n{BODY}'.encode(), "is never closed"),
        ("cut.csv.gz", gzip.compress(CLEAN.encode())[:-99], "cannot read"),
        ("latin.csv", CLEAN.replace("u3", "ü").encode("latin-1"), "not UTF-8"),
        ("twice.csv", CLEAN.replace("site", "User", 1).encode(), "2 columns named 'user'"),
        ("text.parquet", CLEAN.encode(), "cannot read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_file_is_refused_with_the_cause(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message) as error:
        prepare_data(tmp_path / name, tmp_path)
    assert name in str(error.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
def test_a_byte_order_mark_and_a_wide_title_are_passed_over(encoding, tmp_path):
    (tmp_path / "log.csv").write_bytes(f"\N{BYTE ORDER MARK}点击\n\n{CLEAN}".encode(encoding))
    (tmp_path / "bare.csv").write_bytes(f"\N{BYTE ORDER MARK}{CLEAN}".encode(encoding))
    titled, bare = (
        open_table(tmp_path / n, ParseOptions(encoding=encoding)) for n in ("log.csv", "bare.csv")
    )
    assert bare.names == list(FRAME)
    assert titled.head(999) == bare.head(999)


@pytest.mark.parametrize("name", ["log.csv", "log.csv.gz", "log"])
def test_the_line_that_is_not_utf_8_is_named(name, tmp_path):
    content = f"{CLEAN}{BODY * 9}1,ü,2,s1,1.5,a\n".encode("cp1252")
    (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith("gz") else content)
    with pytest.raises(InputError, match=r"not UTF-8 text \(line 3002\)"):
        open_table(tmp_path / name)
