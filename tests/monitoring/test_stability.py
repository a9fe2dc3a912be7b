import numpy as np
import pytest

import autoctr

pytestmark = pytest.mark.filterwarnings("ignore::autoctr.DriftWarning")


def drift_of(model, rows, importances=None):
    plan = model.plan.copy()
    plan.importances = importances or {}
    return {found.column: found for found in autoctr.evaluate(plan, rows).drift}


def test_rows_like_the_training_rows_are_stable_in_every_column(model, visits):
    drift = drift_of(model, visits(3000, seed=1))
    assert max(found.psi for found in drift.values()) < 0.06
    assert drift["user_id"].unseen == pytest.approx(drift["user_id"].unseen_in_training, abs=0.02)
    assert drift["age"].missing == pytest.approx(drift["age"].missing_in_training, abs=0.03)


def test_each_kind_of_change_shows_in_its_own_column_and_importance_sets_the_order(model, visits):
    rows = visits(3000, seed=1)
    rows["device"] = np.where(rows.index % 10, "Mobile", "Desktop")
    rows["age"] *= 12
    rows["city"] = rows["city"].where(rows.index % 4 > 0)
    drift = drift_of(model, rows, {"device": 0.09, "age": 0.001, "city": -0.001, "zip": 0.009})
    assert drift["device"].psi == pytest.approx(0.4 * np.log(9), abs=0.08)
    assert drift["age"].psi > 2
    assert (drift["city"].missing, drift["city"].unseen) == (0.25, 0)
    assert drift["zip"].psi < 0.06
    assert next(iter(drift)) == "device"
    assert drift["device"].weighted == pytest.approx(0.9 * drift["device"].psi)
