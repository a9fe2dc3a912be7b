"""Puts items at the leaves of a balanced binary tree, so that those with like vectors are near each other."""

import numpy as np

from autoctr.jit import kernel
from autoctr.tasks.task import Array

_ROUNDS = 6


def depth_for(n_items: int) -> int:
    return max(1, (n_items - 1).bit_length())


def clustered_leaves(vectors: Array, seed: int) -> Array:
    """Each item's leaf, from 0 to `2 ** depth`, by halving with 2-means again and again."""
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12
    order = np.random.default_rng(seed).permutation(len(vectors))
    return _halved((vectors / lengths).astype(np.float32), order, depth_for(len(vectors)))


@kernel(nogil=True, fastmath=True)
def _halved(vectors: Array, order: Array, depth: int) -> Array:
    leaves = np.zeros(len(order), np.int64)
    spans = [(0, len(order), 0)]
    while spans:
        start, end, level = spans.pop()
        if level == depth or start == end:
            continue
        half = (end - start + 1) // 2
        members = order[start:end]
        if len(members) > 2:
            _sort_by_side(vectors, members, half)
        for place, item in enumerate(members):
            leaves[item] = 2 * leaves[item] + (place >= half)
        spans.append((start, start + half, level + 1))
        spans.append((start + half, end, level + 1))
    return leaves


@kernel(nogil=True, fastmath=True)
def _sort_by_side(vectors: Array, members: Array, half: int) -> None:
    """Sorted by how much nearer they are to one centre, and cut at the median, the halves stay even."""
    direction = vectors[members[-1]] - vectors[members[0]]
    sides = np.empty(len(members), np.float32)
    for _ in range(_ROUNDS):
        for place, item in enumerate(members):
            side = np.float32(0)
            for column in range(len(direction)):
                side += vectors[item, column] * direction[column]
            sides[place] = side
        members[:] = members[np.argsort(sides, kind="mergesort")]
        direction[:] = 0
        for place, item in enumerate(members):
            share = -1 / half if place < half else 1 / (len(members) - half)
            for column in range(len(direction)):
                direction[column] += share * vectors[item, column]
