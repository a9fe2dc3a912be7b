from autoctr.reporting.charts import PairSavings, draw_interactions
from autoctr.reporting.page import listed_interactions
from autoctr.tuning.record.findings import CrossFindings, Findings, FoundTuple, Saving
from autoctr.tuning.record.summary import Member
from tests.stored import stored_search, with_trial

CROSSES = [((0, 1, 2, 3), 0.02, 0.001), ((0, 1), 0.03, 0.001), ((2, 3), 0.01, 0.01), ((1, 3), 0.001, 0.01)]
FINDINGS = Findings(
    field_names=[r"$\oops$", "点击", "c", "d"],
    crosses=CrossFindings(
        crosses=[
            FoundTuple(fields=fields, saving=Saving(loss_saved=saved, standard_error=error))
            for fields, saved, error in CROSSES
        ],
        n_evaluations=4,
    ),
)


def test_the_heat_map_holds_only_pairs_with_a_sure_saving_and_takes_any_name(tmp_path):
    pairs = PairSavings.of(FINDINGS, max_fields=10)
    assert (pairs.names, pairs.savings.tolist()) == ([r"$\oops$", "点击"], [[0, 0.03], [0.03, 0]])
    draw_interactions(FINDINGS, tmp_path)
    assert (tmp_path / "interactions.png").read_bytes().startswith(b"\x89PNG")


def test_the_list_has_every_cross_of_the_winner_even_a_doubtful_one(tmp_path):
    summary = with_trial(stored_search(tmp_path).summary(), 0, params={"model": "lr", "n_crosses": 3})
    summary = summary.replace(winner=(Member(trial=0, model="lr", weight=1),))
    listed = listed_interactions(FINDINGS, summary)
    assert [(found.loss_saved, found.is_sure, found.is_shipped_cross) for found in listed] == [
        (0.03, True, True),
        (0.02, True, True),
        (0.01, False, True),
    ]
