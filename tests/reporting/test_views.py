"""What a search found, as bars, as MLflow's picture and tables, and in words."""

import html
import re

import pandas as pd
import pytest
from markdown_it import MarkdownIt

from autoctr.dataset.facts import FoundFeature
from autoctr.reporting import bars, charts, markdown, notebook
from autoctr.reporting.exhibits import write_exhibits
from autoctr.reporting.page import PairSavings
from autoctr.tuning.record.findings import (
    AutoFisFindings,
    CrossFindings,
    Findings,
    FoundTuple,
    GateCurve,
    Saving,
)
from autoctr.tuning.record.summary import Member
from tests.stored import with_trial

A, B = r"=$\oops$", "点击"
ODD_NAME = "<b>a|b</b> *c* _d_ [e](f) `g` ~~h~~ &amp; \\\n# i"


def found(*tuples):
    return [
        FoundTuple(fields=fields, saving=Saving(loss_saved=saved, standard_error=error))
        for fields, saved, error in tuples
    ]


FINDINGS = Findings(
    field_names=[A, B, "c", "d"],
    autofis=AutoFisFindings(
        tuples=found(((0, 1), 0.02, 0.001), ((0, 2, 3), 0.005, 0.001), ((1, 2), 0.001, 0.001)),
        curves=[GateCurve(fields=(0, 1), gates=(0.6, 0.9))],
    ),
    crosses=CrossFindings(
        crosses=found(
            ((0, 1, 2, 3), 0.02, 0.001), ((0, 1), 0.03, 0.001), ((2, 3), 0.01, 0.01), ((1, 3), 0.001, 0.01)
        ),
    ),
)
FEATURES = tuple(
    FoundFeature(name=name, loss_saved=saved, standard_error=0.001)
    for name, saved in (("weak", 0.001), (ODD_NAME, 0.02), ("strong", 0.03))
)


def won_by(summary, **params):
    member = Member(trial=0, model="mlp", weight=1)
    return with_trial(summary, 0, params={"model": "mlp", **params}).replace(
        winner=(member,),
        choices=summary.choices | {"single": summary.choices["single"].replace(members=(member,))},
        interactions=tuple(FINDINGS.interactions),
        rows=summary.rows.replace(features=FEATURES),
    )


def test_the_heat_map_holds_only_pairs_with_a_sure_saving():
    pairs = PairSavings.of(FINDINGS, max_fields=10)
    assert (pairs.names, pairs.savings.tolist()) == ([A, B], [[0, 0.03], [0.03, 0]])


def test_bars_are_longest_first_and_say_what_the_winner_reads(summary):
    summary = won_by(summary, n_crosses=3, n_features=2)
    assert [(bar.value, bar.remark) for bar in bars.interactions(summary, FINDINGS)] == [
        (0.03, "pair, cross in the winner"),
        (0.02, "cross in the winner"),
        (0.01, "cross in the winner, may be chance"),
        (0.005, "triple"),
    ]
    assert [(bar.value, bar.margin, bar.remark) for bar in bars.features(summary)] == [
        (0.03, 0.00196, "not in the winner"),
        (0.02, 0.00196, ""),
        (0.001, 0.00196, "may be chance"),
    ]
    assert notebook.features(summary)["logloss_saved"].tolist() == [0.03, 0.02, 0.001]
    assert notebook.as_text(summary).index("strong") < notebook.as_text(summary).index("weak")


def test_a_cross_of_the_winner_that_has_no_saving_is_named_without_a_bar(summary):
    findings = FINDINGS.replace(crosses=FINDINGS.crosses.replace(pinned=((0, 3),)))
    summary = won_by(summary, n_crosses=2)
    assert bars.unmeasured_crosses(summary, findings) == [(A, "d")]
    assert [bar.value for bar in bars.interactions(summary, findings)] == [0.03, 0.02, 0.005]


def test_the_best_single_model_s_pairs_triples_and_crosses_are_named(summary):
    assert bars.read_by_single(won_by(summary, n_pairs=8, n_triples=4, n_crosses=1), FINDINGS) == {
        "pairs": [(A, B), (B, "c")],
        "triples": [(A, "c", "d")],
        "crosses": [(A, B, "c", "d")],
    }
    own_gates = summary.diagnostics.replace(diagram=summary.diagnostics.diagram.replace(tuples=(("c", "d"),)))
    assert bars.read_by_single(won_by(summary).replace(diagnostics=own_gates), FINDINGS) == {
        "pairs": [("c", "d")]
    }


def test_the_picture_has_every_kind_of_finding(summary):
    summary = won_by(summary)
    panels = {"Interactions": bars.interactions(summary, FINDINGS), "Built features": bars.features(summary)}
    interactions, features = charts.savings(panels).axes
    assert [bar.get_width() for bar in interactions.patches] == [0.03, 0.02, 0.005]
    assert [text.get_text().strip() for text in interactions.texts] == ["pair, cross", "cross", "triple"]
    assert features.get_yticklabels()[0].get_text() == "strong"


def test_a_cross_of_four_fields_alone_is_drawn_and_all_is_in_tables(summary, tmp_path):
    findings = Findings(
        field_names=FINDINGS.field_names, crosses=CrossFindings(crosses=FINDINGS.crosses.crosses[:1])
    )
    alone = won_by(summary).replace(rows=summary.rows, interactions=tuple(findings.interactions))
    write_exhibits(alone, findings.replace(autofis=AutoFisFindings(curves=FINDINGS.autofis.curves)), tmp_path)
    assert (tmp_path / "interactions.png").read_bytes().startswith(b"\x89PNG")
    tables = {path.stem: pd.read_csv(path).to_numpy().tolist() for path in tmp_path.glob("*.csv")}
    assert tables.keys() == {"interactions", "gates", "importances", "calibration"}
    assert tables["interactions"] == [[f"'{A} x {B} x c x d", 0.02, "crosses", 0.001]]
    assert tables["gates"] == [[f"'{A} x {B}", 0.6, 0.9]]


def test_a_search_that_found_nothing_has_no_blank_picture(kinds, tmp_path):
    write_exhibits(kinds["retrieval"].summary(), Findings(), tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_the_description_gives_the_gain_and_keeps_names_as_text(summary):
    summary = won_by(summary)
    summary = summary.replace(rows=summary.rows.replace(warnings=(ODD_NAME, "点" * 2000)))
    description = markdown.of_search(summary)
    page = MarkdownIt().enable(["table", "strikethrough"]).render(description)
    assert set(re.findall(r"<(\w+)", page)) == {
        "p",
        "strong",
        "code",
        "table",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
    }
    assert html.unescape(page).count(" ".join(ODD_NAME.split())) == 2
    assert f">{summary.comparison.auc}\N{EM SPACE}</td>" in page
    assert summary.comparison.sentence in description.splitlines()[0]
    assert len(description.encode()) <= 5000


@pytest.mark.parametrize("name", ["several", "amount", "class", "retrieval"])
def test_every_view_lists_the_members_and_has_the_interval_beside_the_gain(kinds, name):
    summary = kinds[name].summary()
    gain = summary.comparison.gains[summary.metric]
    for text in (notebook.as_text(summary), markdown.of_search(summary)):
        assert f"{gain.gain:+.4f} (95% interval: {gain.low:+.4f} to {gain.high:+.4f})" in text
    for text in (notebook.as_html(summary), markdown.of_search(summary)):
        assert all(bar.names[0] in html.unescape(text) for bar in bars.members(summary))
        assert all(label in text for label in summary.test.labels)


def test_no_calibration_interval_is_empty_or_leaves_its_range(summary, kinds):
    assert summary.diagnostics.calibration[0][1:] == (0, 0)
    assert notebook.calibration(summary).loc[0, ["low", "high"]].tolist() == pytest.approx(
        [0, 3.8416 / 18.8416]
    )
    for search in (summary, *(kinds[name].summary() for name in ("several", "amount", "class"))):
        bins = notebook.calibration(search)
        assert bins.eval("0 <= low <= click_rate <= high + 1e-12 and low < high").all()
        assert search.rows.task == "amount" or bins["high"].max() <= 1
