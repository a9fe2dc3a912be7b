import sys

import pytest

from tests.processes import run

COLLECTS_AS_RAY_ENDS = """
import gc
import ray
from autoctr.cluster.session import ray_session

class CollectingWorker:
    '''Collects garbage at the worst moment, as any other thread of the driver may.'''

    def __init__(self, worker):
        self.worker = worker

    def __getattr__(self, name):
        return getattr(self.worker, name)

    def shutdown_driver(self):
        self.worker.shutdown_driver()
        gc.collect()

gc.disable()
with ray_session():
    cycle = [ray.put(1)]
    cycle.append(cycle)
    del cycle
    driver = ray._private.worker.global_worker
    driver.core_worker = CollectingWorker(driver.core_worker)
print("alive")
"""


@pytest.mark.slow
@pytest.mark.starts_ray
def test_garbage_that_holds_an_object_reference_does_not_end_the_process():
    assert run(program=[sys.executable, "-c", COLLECTS_AS_RAY_ENDS]).stdout == "alive\n"
