import pytest

from autoctr.dataset.roles.inference import Roles, infer_schema
from autoctr.errors import InputError
from autoctr.io.readers.formats import open_table

LINES = "1 |ad price:0.73 site4 |user:2 a b os=ios age:45\n-1 2.5 'row7|ad site2 | x:1e-2\n"


@pytest.mark.parametrize("name", ["ads.vw", "ads.txt"])
def test_each_feature_is_read_by_itself(name, tmp_path):
    (tmp_path / name).write_text(LINES)
    table = open_table(tmp_path / name)
    cells = table.head(9).to_pydict()
    columns = infer_schema(table, Roles()).columns
    assert {column.name: (column.role, cells[column.name]) for column in columns} == {
        "label": ("label", ["1", "-1"]),
        "weight": ("weight", ["1", "2.5"]),
        "tag": ("id", [None, "row7"]),
        "ad": ("category", ["site4", "site2"]),
        "ad^price": ("number", ["0.73", None]),
        "user": ("list", [["a", "b"], None]),
        "user|os": ("category", ["ios", None]),
        "user^age": ("number", ["45", None]),
        "features^x": ("number", [None, "1e-2"]),
    }


def test_a_row_to_predict_needs_no_label(tmp_path):
    (tmp_path / "ads.vw").write_text("|ad site4\n |ad site2")
    assert open_table(tmp_path / "ads.vw").head(9).to_pydict() == {"ad": ["site4", "site2"]}


@pytest.mark.parametrize("line", ["1:0.5:0.2 |ad a", "shared |user a", "1 a b"])
def test_other_kinds_of_line_are_refused_by_name(line, tmp_path):
    (tmp_path / "ads.vw").write_text(line)
    with pytest.raises(InputError, match="line 1: not valid Vowpal Wabbit"):
        open_table(tmp_path / "ads.vw").head(9)


@pytest.mark.parametrize("line", ["1|a b|c", "1 | a b | c"])
def test_bars_between_cells_are_not_taken_for_it(line, tmp_path):
    (tmp_path / "log.txt").write_text(f"{line}\n" * 3)
    assert len(open_table(tmp_path / "log.txt").names) == 3
