"""Decision trees as one `TreeEnsemble`. It serves boosted trees, and the search for a number's bucket."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from autoctr.runtime.compiler.builder import Slot, Symbol, side_by_side
from autoctr.tasks.task import Array

_AT_MOST = 0


class Trees(NamedTuple):
    """As in a `Forest`: a node leads to `lefts`, or to the node after that. A leaf leads to itself."""

    reads: Sequence[Slot]
    """What each node that is no leaf compares."""
    thresholds: Array
    lefts: Array
    values: Array
    roots: Array
    """None is a leaf."""
    target: int
    """The column of the output that they add to."""


def sums_of(forests: Sequence[Trees], n_targets: int) -> Symbol:
    """[rows, targets]. NaN exceeds every threshold."""
    reads = side_by_side([slot for trees in forests for slot in trees.reads])
    inputs = reads[0].matrix
    sizes = np.array([len(trees.lefts) for trees in forests])
    moved = list(zip(forests, sizes.cumsum() - sizes, strict=True))
    lefts = np.concatenate([trees.lefts + start for trees, start in moved])
    is_leaf = lefts == np.arange(len(lefts))
    # No leaf has the number of a split, or ONNX Runtime 1.23 may take their root for a leaf.
    numbers = np.where(is_leaf, len(reads) + is_leaf.cumsum(), (~is_leaf).cumsum()) - 1
    targets, values = (
        np.pad(column[is_leaf], (len(reads), 0))
        for column in (
            np.repeat([trees.target for trees in forests], sizes),
            np.concatenate([trees.values for trees in forests]),
        )
    )
    below, above = lefts[~is_leaf], lefts[~is_leaf] + 1
    return inputs.op(
        "TreeEnsemble",
        n_targets=n_targets,
        tree_roots=numbers[np.concatenate([trees.roots + start for trees, start in moved])].tolist(),
        nodes_featureids=[slot.place for slot in reads],
        nodes_modes=np.full(len(reads), _AT_MOST, np.uint8),
        nodes_splits=np.concatenate([trees.thresholds for trees in forests])[~is_leaf].astype(inputs.dtype),
        nodes_truenodeids=numbers[below].tolist(),
        nodes_trueleafs=is_leaf[below].astype(int).tolist(),
        nodes_falsenodeids=numbers[above].tolist(),
        nodes_falseleafs=is_leaf[above].astype(int).tolist(),
        leaf_targetids=targets.tolist(),
        leaf_weights=values.astype(inputs.dtype),
    )


def search_tree(number: Slot, edges: Array, start: int, target: int) -> Trees:
    """A tree that gives `start`, plus how many of the edges are at most the number."""
    spans, thresholds, lefts = [(0, len(edges))], [], []
    for node, (low, high) in enumerate(spans):
        middle = (low + high) // 2
        lefts.append(node if low == high else len(spans))
        thresholds.append(np.inf if low == high else np.nextafter(edges[middle], -np.inf))
        spans += [] if low == high else [(low, middle), (middle + 1, high)]
    values = start + np.array(spans)[:, 0]
    return Trees(
        [number] * len(edges), np.array(thresholds), np.array(lefts), values, np.zeros(1, int), target
    )
