from autoctr.report.figures import draw_interactions, pair_savings
from autoctr.tuning.record.findings import Candidate, CrossFindings, Findings, Saving


def test_the_heat_map_holds_sure_savings_and_takes_any_name(tmp_path):
    crosses = [((0, 1, 2), 0.02, 0.001), ((0, 1), 0.03, 0.001), ((2, 3), 0.01, 0.01)]
    found = [Candidate(fields=f, saving=Saving(loss_saved=s, standard_error=e)) for f, s, e in crosses]
    findings = Findings(
        field_names=[r"$\oops$", "点击", "c", "d"], crosses=CrossFindings(crosses=found, n_evaluations=3)
    )
    assert pair_savings(findings).tolist() == [
        [0, 0.03, 0.02, 0],
        [0.03, 0, 0.02, 0],
        [0.02, 0.02, 0, 0],
        [0] * 4,
    ]
    draw_interactions(findings, tmp_path)
    assert (tmp_path / "interactions.png").read_bytes().startswith(b"\x89PNG")
