import numpy as np
import pytest

from autoctr.errors import InputError
from autoctr.tuning.record.findings import Findings
from autoctr.tuning.space.growth import Growth, grown
from autoctr.tuning.space.settings import TrialSettings
from autoctr.tuning.space.space import Space


def test_a_value_moves_towards_its_limit_and_keeps_its_kind():
    random = np.random.default_rng(0)
    for _ in range(500):
        growth = Growth(power=random.uniform(-3, 1), limit=16 * int(random.integers(1, 64)))
        ratio = float(np.exp(random.uniform(0, 6)))
        for value in (
            int(random.integers(1, 2000)),
            16 * int(random.integers(1, 99)),
            random.uniform(0, 999),
        ):
            found = growth.applied(value, ratio)
            assert growth.applied(value, 1) == value
            assert type(found) is type(value)
            assert min(value, growth.limit) <= found <= max(value, growth.limit)
            assert (found - value) * growth.power >= 0
            assert value % 16 or not found % 16


def test_the_default_space_reaches_the_sizes_of_the_leaderboards():
    space = Space.read("default")
    widest = grown(space.start[1] | {"mlp.width": 256, "l2": 0.0}, space.growth | space.data_growth, 128)
    settings = TrialSettings.from_parameters(widest)
    assert (settings.blocks["mlp"]["width"], settings.epochs, settings.l2) == (864, 1, 0)


def test_the_first_trials_suit_the_size_of_the_data(prepared, monkeypatch):
    space = Space.read("default")
    assert space.fitted(prepared.dataset, Findings()).start[1]["l2"] == space.start[1]["l2"]
    monkeypatch.setattr("autoctr.tuning.sizing.FIRST_RUNG_ROWS", 32)
    first = space.fitted(prepared.dataset, Findings()).start[1]
    assert (first["l2"], first["weight_decay"], first["batch_size"]) == (1e-5, 0.1, 2048)


def test_what_a_users_space_sets_does_not_grow():
    space = Space.read({"extends": "default", "parameters": {"epochs": 3}, "large_data": {"batch_size": 64}})
    assert not {"epochs", "batch_size"} & {*space.growth, *space.data_growth}
    assert "mlp.width" in space.growth
    assert "l2" not in Space.read({"extends": "default", "start": [{"l2": 0.01}]}).data_growth


@pytest.mark.parametrize(
    ("name", "limit", "message"),
    [("epoch", 1, "epochs"), ("rates", 1, "no number"), ("input_dropout", 2, "less")],
)
def test_a_bad_growth_is_refused(name, limit, message):
    with pytest.raises(InputError, match=message):
        Space.read({"parameters": {}, "growth": {name: {"power": 1, "limit": limit}}})
