import pytest

from autoctr.reporting import charts
from tests.stored import stored_search, with_many_trials


@pytest.mark.parametrize("draw", [charts.progress, charts.frontier])
def test_trials_that_are_off_the_scale_are_drawn_on_its_edge_and_counted(draw, tmp_path):
    axes = draw(with_many_trials(stored_search(tmp_path).summary())).axes[0]
    points = {group.get_label(): group.get_offsets()[:, 1] for group in axes.collections}
    bottom, top = axes.get_ylim()
    assert points["2 off the scale"].tolist() == [top, top]
    assert sum(bottom < value < top for value in points["trial"]) == 48
