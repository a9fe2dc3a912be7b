import json

import pytest

from autoctr.errors import AutoCTRError, InputError
from autoctr.storage import Store
from autoctr.tuning.record.lease import Lease
from tests.processes import wait_until


def dead_drivers_lease(store, holder, seconds):
    store.write("lease.json", json.dumps({"holder": holder, "host": "elsewhere", "seconds": seconds}))


def test_a_live_driver_keeps_others_out_until_it_lets_go(tmp_path):
    first, second = Lease(Store(tmp_path), "a", seconds=12), Lease(Store(tmp_path), "b", seconds=12)
    first.acquire(print)
    with pytest.raises(InputError, match="already running"):
        second.acquire(print)
    first.release()
    second.acquire(pytest.fail)
    second.release()


@pytest.mark.parametrize(("holder", "waits"), [("a", True), ("b", False)])
def test_a_dead_drivers_lease_is_taken_at_once_only_from_its_own_folder(holder, waits, tmp_path):
    dead_drivers_lease(Store(tmp_path), holder, seconds=0.2)
    lease, messages = Lease(Store(tmp_path), "b", seconds=1), []
    lease.acquire(messages.append)
    assert bool(messages) == waits
    assert json.loads((tmp_path / "lease.json").read_text())["holder"] == "b"
    lease.release()


def test_a_driver_that_was_replaced_stops_writing(tmp_path):
    lease = Lease(Store(tmp_path), "a", seconds=1)
    lease.acquire(print)

    def has_noticed():
        dead_drivers_lease(Store(tmp_path), "b", seconds=60)
        try:
            lease.check()
        except AutoCTRError as error:
            return str(error)

    assert "another driver" in wait_until(has_noticed, "the loss of the lease")
    lease.release()
    assert (tmp_path / "lease.json").exists()
