import re

import pandas as pd

from tests.support import click_log, command


def test_inspect_explains_each_column_and_writes_a_schema_that_it_takes_back(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = click_log(500).assign(row=range(500), app="ours", **{"[bold]007": lambda rows: rows["click"]})
    frame["price"] = frame["price"].clip(0.5, 3).where(frame.index >= 50)
    frame["hour"] = pd.date_range("2024-03-01", periods=500, freq="h").strftime("%Y%m%d%H")
    frame.to_csv(tmp_path / "log.csv", index=False)
    first = command("inspect", "log.csv", "-o", "schema.yaml")
    text = "\n".join(" ".join(line.split()) for line in first.splitlines())
    assert "row dropped row id 500 0.0% a different value in every row 0, 1, 2, ..." in text
    assert "app dropped 1 0.0% constant in training rows ours" in text
    assert re.search(r"price number \d+ 10.0% fractions 0\.\d{3} 0.5 to 3\n", text)
    assert re.search(r"hour time 500 .* 2024-03-01 to 2024-03-21 19:00\n", text)
    assert "A search will stop until this is settled:\nLeak: column '[bold]007'" in first

    schema = tmp_path / "schema.yaml"
    schema.write_text(schema.read_text().replace("name: ad\n  role: category", "name: ad\n  role: Number"))
    second = command("inspect", "log.csv", "--schema", schema)
    changed = set(second.splitlines()) - set(first.splitlines())
    assert ["ad", "number", "0", "to", "5"] in [line.split()[:2] + line.split()[-3:] for line in changed]
    assert "will stop" not in second
    assert re.search(r"\[bold\]007 +dropped", second)
