"""The nodes that are up, and whether more may come."""

from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from autoctr.cluster import ray_internals
from autoctr.cluster.session import is_embedded

Node = dict[str, float]
"""A node's resources."""


def live_nodes() -> list[Node]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def may_grow() -> bool:
    """Whether pending work might bring more nodes. A cluster that does not say is given the chance."""
    return not is_embedded() and not ray_internals.is_fixed_size()


def on_this_node() -> Any:
    return NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
