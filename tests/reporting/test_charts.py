import numpy as np
import pytest

from autoctr.reporting import charts
from autoctr.reporting.calibration import CalibrationBin
from tests.stored import with_many_trials


@pytest.mark.parametrize("draw", [charts.progress, charts.frontier])
def test_trials_that_are_off_the_scale_are_drawn_on_its_edge_and_counted(draw, summary):
    axes = draw(with_many_trials(summary)).axes[0]
    points = {group.get_label(): group.get_offsets()[:, 1] for group in axes.collections}
    bottom, top = axes.get_ylim()
    assert points["2 off the scale"].tolist() == [top, top]
    assert sum(bottom < value < top for value in points["trial"]) == 48


def test_the_tenths_of_rare_clicks_are_drawn_apart_with_their_intervals():
    rates = [0.0005, 0.002, 0.004, 0.01, 0.15]
    axes = charts.calibration(
        [CalibrationBin(rate, rate, 0, 0, 1.2 * rate) for rate in rates], "binary"
    ).axes[0]
    intervals, dots = axes.collections
    assert [line[:, 1].tolist() for line in intervals.get_segments()] == [[0, 1.2 * rate] for rate in rates]
    axes.autoscale_view()
    assert np.diff(axes.transData.transform(dots.get_offsets())[:, 0]).min() > 8
