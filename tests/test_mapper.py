import threading

import pyarrow as pa
import pytest

from autoctr.mapper import IN_PROCESS, MIN_TASK_BYTES


@pytest.fixture(autouse=True)
def _three_cores(monkeypatch):
    monkeypatch.setattr(pa, "cpu_count", lambda: 3)


def test_tasks_run_side_by_side_on_items_that_are_drawn_a_few_ahead_and_end_in_order():
    drawn, together = [], threading.Barrier(3, timeout=60)

    def task(factor, item):
        together.wait()
        return factor * item

    items = (drawn.append(item) or (f"tag {item}", item) for item in range(30))
    pairs = IN_PROCESS.map_tagged(task, 2, items, n_bytes=MIN_TASK_BYTES)
    assert (next(pairs), drawn) == (("tag 0", 0), [0, 1, 2, 3])
    assert list(pairs) == [(f"tag {item}", 2 * item) for item in range(1, 30)]


@pytest.mark.parametrize(
    "needs", [{"n_bytes": 1}, {"n_bytes": 2**60}, {"n_bytes": 2**20, "is_threaded": True}]
)
def test_tasks_that_are_tiny_huge_or_threaded_run_in_the_callers_thread(needs):
    threads = IN_PROCESS.map(lambda shared, item: threading.get_ident(), None, range(5), **needs)
    assert list(threads) == [threading.get_ident()] * 5


@pytest.mark.parametrize("n_bytes", [1, MIN_TASK_BYTES])
@pytest.mark.parametrize(("texts", "error"), [("12x", ValueError), ("120x", ZeroDivisionError)])
def test_results_and_errors_come_as_in_a_plain_loop(n_bytes, texts, error):
    results = IN_PROCESS.map(divmod, 7, map(int, texts), n_bytes=n_bytes)
    assert [next(results), next(results)] == [(7, 0), (3, 1)]
    with pytest.raises(error):
        next(results)
