import numpy as np
import pandas as pd
import pytest

from autoctr.training.run import RunOptions
from autoctr.tuning.interactions import stage
from autoctr.tuning.interactions.sample import draw_sample
from autoctr.tuning.interactions.settings import CrossSettings, InteractionSettings
from autoctr.tuning.interactions.tree_pairs import tree_pairs
from tests.support import prepare_data
from tests.tuning.interactions.test_interactions import first_stage

USER, ITEM, COPY = range(3)
SETTINGS = InteractionSettings(
    crosses=CrossSettings(max_crosses=1, max_fields=2, evaluations=4, tree_pairs=2)
)


def visits(n_rows=8000):
    """A clicked item is one of the user's few, and any other is drawn by chance. `copy` repeats the user."""
    random = np.random.default_rng(0)
    users, clicks = random.integers(100, size=n_rows), random.integers(2, size=n_rows)
    items = np.where(
        clicks, (users + random.integers(8, size=n_rows)) % 100, random.integers(100, size=n_rows)
    )
    columns = {"user": users, "item": items, "copy": 99 - users}
    columns |= {f"idle{n}": random.integers(6, size=n_rows) for n in range(3)}
    return pd.DataFrame(
        {name: [f"v{v}" for v in values] for name, values in columns.items()} | {"click": clicks}
    )


@pytest.fixture(scope="module")
def visited(tmp_path_factory):
    return prepare_data(visits(), tmp_path_factory.mktemp("visits")).dataset


def pairs_in(data, crosses=(), left_out=()):
    return tree_pairs(draw_sample(data, 0), crosses, left_out, RunOptions())


def test_fields_that_say_nothing_alone_are_paired_but_not_with_their_copies(visited):
    pairs = pairs_in(visited)
    assert set(pairs[:2]) == {(USER, ITEM), (ITEM, COPY)}
    assert (USER, COPY) not in pairs


def test_a_found_cross_and_a_field_that_is_left_out_are_in_no_pair(visited):
    pairs = pairs_in(visited, [(USER, ITEM)], left_out=[COPY])
    assert not [pair for pair in pairs if pair == (USER, ITEM) or COPY in pair]
    assert pairs_in(visited, left_out=range(1, 6)) == []


def test_trials_are_offered_the_pairs_after_the_crosses(visited, tmp_path):
    found = first_stage(visited, SETTINGS, tmp_path).crosses
    assert 1 <= len(found.pairs) <= 2
    assert found.offered == [*(cross.fields for cross in found.crosses), *found.pairs]
    assert len(set(found.offered)) == len(found.offered)


def test_many_rows_get_no_pairs(visited, tmp_path, monkeypatch):
    monkeypatch.setattr(stage, "_ROWS_FOR_ALL_PAIRS", len(visited.train) // 3)
    assert first_stage(visited, SETTINGS, tmp_path).crosses.pairs == ()


@pytest.mark.parametrize(
    "roles",
    [
        {"label": "spent"},
        {"label": "kind"},
        {"label": "click", "other_labels": ["spent"]},
        {"label": "click", "weight": "size"},
    ],
    ids=["amount", "classes", "several", "weighted"],
)
def test_any_kind_of_label_is_judged(roles, tmp_path):
    frame = visits(4000)
    sizes = np.random.default_rng(1).uniform(1, 3, len(frame))
    columns = {
        "click": frame["click"],
        "spent": frame["click"] * sizes,
        "kind": np.where(frame["click"], "bought", np.where(sizes > 2, "left", "stayed")),
        "size": sizes,
    }
    named = np.hstack(list(roles.values()))
    frame = frame.drop(columns="click").assign(**{name: columns[name] for name in named})
    assert pairs_in(prepare_data(frame, tmp_path, **roles).dataset)[0] in [(USER, ITEM), (ITEM, COPY)]
