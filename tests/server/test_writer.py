"""What was acknowledged counts once, whatever becomes of the server and of its folder."""

import errno
import shutil

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import autoctr
from autoctr.api.observe import observe_in_folder
from autoctr.api.serve import source_of
from autoctr.runtime.folder import OBSERVED_FILE
from autoctr.runtime.plan import load_encoder
from autoctr.server import journal
from autoctr.server.contract import Position
from autoctr.server.journal import Journal
from autoctr.server.plan_model import PlanModel
from autoctr.server.snapshot import map_snapshot, write_snapshot
from autoctr.server.stamps import FolderWatch, model_stamp
from autoctr.values.table import as_table
from tests.server.serving import (
    ASKED,
    ASKED_LISTS,
    COUNTING,
    COUPONS,
    FED_LISTS,
    GROCER,
    LOG,
    NEXT,
    PURCHASES,
    InProcess,
    records,
    scores_after,
)
from tests.support import command
from tests.trained import stored_model

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
FIRST, SECOND, THIRD = (NEXT.iloc[rows] for rows in np.array_split(np.arange(len(NEXT)), 3))


def assert_knows(scores, folder, *batches):
    np.testing.assert_allclose(scores, scores_after(folder, *batches), atol=1e-6)
    assert np.abs(scores - scores_after(folder, *batches[:-1])).max() > 1e-4


def observe_file(folder, rows):
    rows.to_csv(folder.parent / "rows.csv", index=False)
    return command("observe", folder, folder.parent / "rows.csv")


def test_a_server_that_never_saved_starts_with_all_that_it_acknowledged(live, stored_live):
    client = InProcess(live)
    assert client.observe(FIRST) == {"new": len(FIRST), "repeated": 0, "too_old": 0, "ahead": 0}
    assert client.observe(pd.concat([FIRST, SECOND]))["repeated"] == len(FIRST)
    bad = records(THIRD) + records(THIRD[:1].assign(click="maybe"))
    assert "'maybe'" in client.post("/observe", json={"rows": bad}).json()["error"]
    assert_knows(client.scores(), stored_live, FIRST, SECOND)
    [segment] = live.with_name("news.journal").glob("*.jsonl")
    with segment.open("ab") as file:
        file.write(b'{"rows": [{"ti')
    again = InProcess(live)
    assert_knows(again.scores(), stored_live, FIRST, SECOND)
    again.answer("/observe", rows=pd.DataFrame(records(THIRD)).to_dict("list"))
    assert_knows(InProcess(live).scores(), stored_live, NEXT)


def test_freed_memory_is_returned_only_after_something_was_saved(live, monkeypatch):
    calls = []
    monkeypatch.setattr("autoctr.server.publisher.return_freed_memory", lambda: calls.append(1))
    client = InProcess(live)
    client.observe(FIRST)
    for _ in range(3):
        client.publisher.save()
    assert len(calls) == 1


def test_servers_and_the_command_share_a_folder(live, stored_live):
    one, other = InProcess(live), InProcess(live)
    one.observe(FIRST)
    observe_file(live, SECOND)
    assert other.observe(pd.concat([FIRST, SECOND, THIRD]))["new"] == len(THIRD)
    for client in (one, other):
        client.publisher.save()
        assert_knows(client.scores(), stored_live, NEXT)
    assert_knows(autoctr.load(live).predict(ASKED), stored_live, NEXT)
    assert "has taken in 0 rows" in observe_file(live, NEXT)
    (live / OBSERVED_FILE).write_bytes(b"cut")
    assert_knows(one.scores(), stored_live, NEXT)


def test_another_export_gets_what_was_observed_and_none_of_the_old_counters(live, stored_live, tmp_path):
    rows = LOG.loc[: FIRST.index[-1]]
    newer = stored_model(
        rows, tmp_path / "b" / "newer", COUNTING, request="request_id", given={"feedback_delay": "1h"}
    )
    old = InProcess(live)
    old.observe(FIRST)
    old.publisher.save()
    shutil.rmtree(live)
    old.observe(SECOND)
    old.publisher.save()
    shutil.copytree(newer, live)
    old.observe(THIRD)
    old.publisher.save()
    assert not (live / OBSERVED_FILE).exists()
    client = InProcess(live)
    assert_knows(client.scores(), newer, NEXT)
    client.publisher.save()
    shutil.copytree(stored_live, live, dirs_exist_ok=True)
    assert_knows(InProcess(live).scores(), stored_live, NEXT)

    shutil.copytree(newer, other := tmp_path / "other")
    observe_file(other, SECOND)
    shutil.copytree(stored_live, other, dirs_exist_ok=True)
    for scores in (autoctr.load(other).predict(ASKED), InProcess(other).scores()):
        np.testing.assert_allclose(scores, scores_after(stored_live), atol=1e-6)


def test_a_server_counts_the_crosses_of_later_winners_as_the_command_does(live, stored_live, tmp_path):
    encoder = load_encoder(live)
    crosses, other = [tuple(encoder.counters)[:2]], shutil.copytree(stored_live, tmp_path / "other")
    observe_in_folder(other, encoder, as_table(records(FIRST)), crosses)
    model = PlanModel(live, None, crosses)
    model.restore()
    model.observe(records(FIRST))
    assert model.save(Position())
    served, expected = (safetensors.numpy.load_file(folder / OBSERVED_FILE) for folder in (live, other))
    del expected["checksum"], expected["server.note"]
    assert any(" x " in name for name in expected)
    np.testing.assert_equal({name: served[name] for name in expected}, expected)


def test_rows_that_a_full_disk_refused_last_once_they_are_sent_again(live, stored_live, monkeypatch):
    def fail(*details):
        raise OSError(errno.ENOSPC, "No space left on device")

    client = InProcess(live)
    with monkeypatch.context() as patch:
        patch.setattr(Journal, "append", fail)
        response = client.post("/observe", json={"rows": records(FIRST)})
    assert response.status_code == 503
    assert "No space left" in response.json()["error"]
    client.observe(FIRST)
    assert_knows(InProcess(live).scores(), stored_live, FIRST)


def test_the_journal_forgets_only_what_the_folder_holds(live, stored_live, monkeypatch):
    monkeypatch.setattr(journal, "SEGMENT_BYTES", 1)
    monkeypatch.setattr(journal, "N_KEPT_SEGMENTS", 1)
    client, kept = InProcess(live), Journal(live.with_name("news.journal"))
    for rows in (FIRST, SECOND):
        client.observe(rows)
    assert len(list(kept.after(Position()))) == 2
    client.publisher.save()
    assert len(list(kept.after(Position()))) == 1
    client.observe(THIRD)
    assert_knows(InProcess(live).scores(), stored_live, NEXT)


def test_events_last_and_a_copy_over_a_side_table_changes_no_score(with_events, tmp_path, monkeypatch):
    folder, newer, asked = shutil.copytree(with_events, tmp_path / "shop-model"), PURCHASES, COUPONS
    expected = scores_after(folder, newer, rows=asked)
    assert (expected != scores_after(folder, rows=asked)).any()
    assert InProcess(folder).observe(newer)["new"] == len(newer)
    client = InProcess(folder)
    for path in folder.glob("table-*"):
        path.write_bytes(bytes(path.stat().st_size))
    np.testing.assert_allclose(client.scores(asked), expected, atol=1e-6)
    assert client.observe(newer)["repeated"] == len(newer)
    assert list(client.get("/ready").json()["latest_observed"]) == ["purchases.csv"]
    assert "older than" in client.post("/predict", json={"rows": records(GROCER.log[:5])}).json()["error"]
    monkeypatch.setenv("AUTOCTR_HOME", str(home := with_events.parent / "home"))
    assert source_of("shop").journal == home / "searches" / "shop" / "model.journal"


def test_lists_of_shown_items_are_scored_and_observed_as_showings_and_as_outcomes(with_shown, tmp_path):
    folder, fed, asked = shutil.copytree(with_shown, tmp_path / "offers"), FED_LISTS, ASKED_LISTS
    client = InProcess(folder)
    for rows in (fed.drop(columns="click"), fed):
        assert client.observe(rows)["new"] == fed["item_id"].map(len).sum()
    expected = scores_after(folder, fed, rows=asked)
    for one in (client, InProcess(folder)):
        np.testing.assert_allclose(one.scores(asked), expected, atol=1e-6)
        assert set(one.get("/ready").json()["latest_observed"]) == {"outcomes", "showings"}
    request = records(asked)[0]
    ranked = client.answer("/rank", context=request, candidates=[request])["predictions"]["probability"]
    np.testing.assert_allclose(ranked, expected[: len(request["item_id"])], atol=1e-6)


@given(
    st.dictionaries(
        st.text(), arrays.arrays(arrays.unsigned_integer_dtypes(), arrays.array_shapes(min_side=0))
    )
)
def test_a_snapshot_gives_back_its_arrays(state):
    with write_snapshot(state) as file:
        np.testing.assert_equal(map_snapshot(file.fileno()), state)


def test_a_folder_is_tried_once_it_rests_and_again_once_it_changes(live, stored_live):
    served, watch = model_stamp(live), FolderWatch(live)

    def polls():
        return [watch.has_other_than(served) for _ in range(3)]

    (live / OBSERVED_FILE).touch()
    assert not any(polls())
    live.rename(live.with_name("old"))
    assert not any(polls())
    shutil.copytree(stored_live, live)
    assert polls() == [False, True, False]
    (live / "encoder.json").write_text("{}")
    assert polls() == [False, True, False]
    (live / "model.json").unlink()
    assert polls() == [False, True, False]
    shutil.rmtree(live)
    live.symlink_to("misspelt")
    assert polls() == [False, True, False]
