"""Columns of text, with and without a sentence encoder, wherever a model goes."""

import json
import shutil
from collections import Counter

import numpy as np
import pandas as pd
import pytest

import autoctr
from autoctr.dataset.prepared import Prepared
from autoctr.errors import InputError
from autoctr.features import sentence_encoder
from autoctr.features.sentence_encoder import SentenceEncoder
from autoctr.runtime.onnx_graph import run_onnx
from autoctr.tasks.ranking_metrics import auc
from autoctr.values.table import as_table
from tests.headlines import experiments, feed, sentences, write_encoder
from tests.support import assert_same_rows, command, prepare_data

LOG, LATER = feed(), feed(600, seed=1)
SPACE = {
    "parameters": {"model": ["trees", "mlp"], "trees.max_trees": 30, "epochs": 3, "learning_rate": 0.01},
    "start": [{"model": "trees"}, {"model": "mlp"}],
}


@pytest.fixture(scope="module")
def encoder_folder(tmp_path_factory):
    pytest.importorskip("sentence_transformers")
    return write_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="module", params=["words", "encoder"])
def searched(request, tmp_path_factory):
    """The encoder's folder is gone once the search is over."""
    folder, options, encoded = tmp_path_factory.mktemp("feed"), {}, Counter()
    if request.param == "encoder":
        options["text_encoder"] = shutil.copytree(request.getfixturevalue("encoder_folder"), folder / "bert")
    vectors = sentence_encoder._Loaded._vectors
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AUTOCTR_HOME", str(folder / "home"))
        patch.setattr(
            sentence_encoder._Loaded, "_vectors", lambda self, new: encoded.update(new) or vectors(self, new)
        )
        result = autoctr.search(LOG, name="feed", space=SPACE, budget=2, **options)
    shutil.rmtree(folder / "bert", ignore_errors=True)
    sentence_encoder._loaded.clear()
    return folder / "home", result, encoded


@pytest.fixture
def model(searched, home):
    shutil.copytree(searched[0], home)
    return autoctr.load("feed")


def test_trees_and_networks_both_learn_from_headlines_that_they_never_saw(searched, model):
    assert all(trial.scores.auc > 0.7 for trial in searched[1].trials)
    assert searched[1].rows.features[0].name.startswith("score of the words")
    assert auc(LATER["click"].to_numpy(), model.predict(LATER)) > 0.75


def test_each_text_is_encoded_once_in_a_search(searched):
    _, result, encoded = searched
    if "meaning" in result.rows.features[0].name:
        assert {encoded[text] for text in LOG["headline"]} == {1}
    else:
        assert not encoded


def test_a_row_scores_the_same_in_a_frame_a_file_a_ranking_and_an_export(model, tmp_path):
    rows = LATER[:40].assign(site="a")
    rows.loc[:2, "headline"] = [None, '新闻, "quoted"\nand broken', "<b>42</b>"]
    expected = model.predict(rows)
    rows.to_csv(tmp_path / "rows.csv", index=False)
    sentence_encoder._loaded.clear()
    copy = autoctr.load(autoctr.export("feed", tmp_path / "copy"))
    alone = [copy.predict(rows[row : row + 1])[0] for row in range(len(rows))]
    for found in (alone, copy.predict(tmp_path / "rows.csv"), copy.rank({"site": "a"}, rows[["headline"]])):
        np.testing.assert_allclose(found, expected, atol=1e-4)
    one_text = model.rank(rows[["headline"]][5:6], pd.DataFrame({"site": ["a", "b"]}))
    assert one_text[0] == pytest.approx(expected[5], abs=1e-4)


def test_an_explanation_sums_to_the_logit_and_credits_the_text(model):
    parts, chances = model.explain(LATER[:20]), model.predict(LATER[:20])
    np.testing.assert_allclose(parts.sum(axis=1), np.log(chances / (1 - chances)), atol=1e-3)
    assert "headline" in parts.drop(columns="(base)").abs().mean().idxmax()


@pytest.mark.parametrize("warm", [False, True])
def test_a_refit_needs_only_the_model(model, warm):
    result = autoctr.refit("feed", feed(seed=2), warm=warm)
    assert auc(LATER["click"].to_numpy(), autoctr.load(result.name).predict(LATER)) > 0.75


def test_a_search_goes_on(searched, model):
    assert autoctr.resume("feed", budget=3).rows.features == searched[1].rows.features


def test_the_onnx_graph_takes_the_words_and_the_score(model, tmp_path):
    folder = autoctr.export("feed", tmp_path / "graph", format="onnx")
    expected = model.plan.predict_table(as_table(LATER))
    np.testing.assert_allclose(run_onnx(folder, model.onnx_inputs(LATER)), expected, atol=1e-5)
    np.testing.assert_allclose(model.predict(LATER), expected, atol=1e-5)
    assert (folder / "scorer-winner.onnx").exists()


@pytest.mark.slow
def test_an_mlflow_model_lists_what_it_needs(searched, model, tmp_path):
    listed = (autoctr.export("feed", tmp_path / "mlflow", format="mlflow") / "requirements.txt").read_text()
    assert "scipy==" in listed
    assert ("sentence-transformers==" in listed) == bool(searched[2])


@pytest.mark.filterwarnings("error::autoctr.DriftWarning")
def test_new_headlines_are_no_drift_and_missing_ones_are(model):
    model.predict(feed(3000, seed=3))
    with pytest.warns(autoctr.DriftWarning, match="'headline' has drifted: it is missing"):
        model.predict(LATER.assign(headline=None))


def test_prepared_rows_load_without_the_encoder(searched):
    sentence_encoder._loaded.clear()
    [folder] = searched[0].glob("cache/*/data")
    assert Prepared.load(folder).dataset.built
    assert not sentence_encoder._loaded


def test_a_title_from_a_side_table_keeps_all_that_it_has_as_a_category(tmp_path):
    titles = pd.DataFrame({"item": range(150), "title": sentences(150)[0]})
    log = LOG[["click"]].assign(item=np.random.default_rng(7).integers(150, size=len(LOG)))
    roles = {
        profile.column.name: profile.column.role for profile in autoctr.inspect(log, join=titles).columns
    }
    assert roles["title"] == "text"
    as_text, as_category = (
        prepare_data(log.merge(titles), tmp_path / role, others={"title": role})
        for role in ("text", "category")
    )
    assert [counts.name for counts in as_text.dataset.counts[:3]] == ["item", "title", "title.words"]
    np.testing.assert_equal(as_text.rows.fields[1].ids, as_category.rows.fields[1].ids)
    np.testing.assert_equal(as_text.rows.fields[1].signals, as_category.rows.fields[1].signals)


def test_a_spreadsheets_files_read_in_many_batches_give_the_same_rows(tmp_path):
    expected = prepare_data(LOG, tmp_path / "frame")
    (tmp_path / "parts").mkdir()
    for start in range(0, len(LOG), 500):
        part = LOG[start : start + 500].assign(headline=LOG["headline"] + "  ")
        part.to_csv(tmp_path / "parts" / f"{start:04}.csv", index=False, sep=";", encoding="utf-8-sig")
    assert_same_rows(prepare_data(tmp_path / "parts", tmp_path / "files").rows, expected.rows)


def test_a_live_model_counts_a_titles_outcomes():
    random = np.random.default_rng(7)
    items = np.arange(4000) // 25 + random.integers(8, size=4000)
    log = pd.DataFrame({"at": pd.date_range("2024-01-01", periods=4000, freq="min")})
    log["title"] = np.array(sentences(170)[0])[items]
    log["click"] = (random.logistic(size=4000) < random.normal(0, 2, 170)[items]) * 1
    model = autoctr.load(autoctr.search(log, space=SPACE, budget=1, feedback_delay="1m").name)
    later = log[-30:].assign(at=log["at"][-30:] + pd.Timedelta("30min"), title="A wholly new story is here")
    model.observe(
        pd.concat([log[3200:], later.assign(click=1), later.assign(click=0, title="And so is this")])
    )
    rows = pd.DataFrame(
        {"at": later["at"].max() + pd.Timedelta("2min"), "title": ["And so is this", later["title"].iloc[0]]}
    )
    unclicked, clicked = model.predict(rows)
    assert clicked > unclicked + 0.2


def test_a_query_is_looked_for_in_the_title(tmp_path):
    random = np.random.default_rng(7)
    titles = sentences(1500)[0]
    clicks = random.integers(2, size=len(titles))
    sources = np.where(clicks, titles, np.roll(titles, 1))
    log = pd.DataFrame({"title": titles, "query": [" ".join(cell.split()[:2]) for cell in sources]})
    features = prepare_data(log.assign(click=clicks), tmp_path).facts.features
    assert features[0].name == "share of the words of query in title"


@pytest.mark.parametrize("seed", range(3))
def test_counted_rows_find_their_experiments_and_keep_a_score_that_helps_only_within_them(seed, tmp_path):
    prepared = prepare_data(experiments(seed=seed), tmp_path, impressions="impressions")
    assert prepared.encoder.schema.single("request").name == "experiment"
    assert len(prepared.rows) < 25_000
    assert "score of the words of headline" in [feature.name for feature in prepared.facts.features]


def test_the_cache_of_vectors_is_bounded(encoder_folder, monkeypatch):
    monkeypatch.setattr(sentence_encoder, "MAX_CACHED_TEXTS", 5)
    encoder, texts = SentenceEncoder.open(str(encoder_folder)), [*sentences(20)[0], ""]
    vectors = encoder.encode(texts)
    assert list(sentence_encoder._loaded[encoder.digest]._cache) == texts[15:20]
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), [1] * 20 + [0], atol=1e-5)
    np.testing.assert_allclose(encoder.encode(texts[::-1]), vectors[::-1], atol=1e-5)


def test_mistakes_with_the_encoder_name_their_cause(encoder_folder, tmp_path, monkeypatch):
    LOG.to_csv(tmp_path / "feed.csv", index=False)
    (tmp_path / "empty").mkdir()

    def refusal(*words):
        with pytest.raises(InputError) as raised:
            command("inspect", tmp_path / "feed.csv", "--text-encoder", *words)
        return str(raised.value)

    assert "--role COLUMN=text" in refusal(encoder_folder, "--drop", "headline")
    assert "is not a folder" in refusal(tmp_path / "absent")
    assert "cannot load the text encoder" in refusal(tmp_path / "empty")
    assert "cannot load the text encoder" in refusal("no such/model/name")
    monkeypatch.setattr(sentence_encoder, "find_spec", lambda name: None)
    assert "its extra, `.[text]`" in refusal(encoder_folder)


def test_an_encoders_own_code_is_never_run(encoder_folder, tmp_path):
    folder = shutil.copytree(encoder_folder, tmp_path / "custom")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    modules = json.loads((folder / "modules.json").read_text())
    (folder / "modules.json").write_text(json.dumps([modules[0], modules[1] | {"type": "own.Pooling"}]))
    with pytest.raises(InputError, match="cannot load the text encoder"):
        SentenceEncoder.open(str(folder))
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_a_pretrained_encoder_is_found_by_its_name():
    pytest.importorskip("sentence_transformers")
    try:
        encoder = SentenceEncoder.open("sentence-transformers/all-MiniLM-L6-v2")
    except InputError as error:
        if "connect" not in str(error):
            raise
        pytest.skip("the hub is out of reach, and the model is not in its cache")
    cat, kitten, tax = encoder.encode(["A cat sleeps", "The kitten naps", "Taxes rise again"])
    assert cat @ kitten > 0.5 > 0.2 > cat @ tax
