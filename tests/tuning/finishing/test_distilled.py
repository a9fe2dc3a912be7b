import pytest

from autoctr.tuning.finishing.distilled import distilled_parameters


@pytest.mark.parametrize(
    ("of_best", "of_members", "expected"), [(0, [0], 0), (0, [0, 2], 2), (3, [0], 3), (0, [13], 4)]
)
def test_the_distilled_net_gets_crosses_that_the_best_model_did_without(data, of_best, of_members, expected):
    members = [{"n_crosses": n_crosses} for n_crosses in of_members]
    assert distilled_parameters(data, {"n_crosses": of_best}, members)["n_crosses"] == expected
