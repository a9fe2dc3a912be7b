"""Boosted trees in a graph. All members' forests are one node, with their weights in the leaves."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from autoctr.models.trees import Forest, TreesPredictor
from autoctr.runtime.compiler.builder import Slot, Symbol, slots_of
from autoctr.runtime.compiler.encoding import Encoding
from autoctr.runtime.compiler.forests import Trees, sums_of
from autoctr.tasks.task import Array


def _split_columns(forest: Forest) -> Array:
    """The column of each node that is no leaf."""
    lefts = forest.lefts.numpy()
    return forest.columns.numpy()[lefts != np.arange(len(lefts))]


def fields_split_by(trees: TreesPredictor) -> set[int]:
    owners = [field for field, _ in (*trees.inputs.signals, *trees.inputs.tokens)]
    columns = np.unique(np.concatenate(list(map(_split_columns, trees.forests))))
    return {owners[column] for column in columns if column < len(owners)}


def tree_logits(
    members: Sequence[tuple[Array, TreesPredictor]], encoding: Encoding
) -> tuple[Symbol | None, Array]:
    """Given each member's weights: the sums of the trees that split, and of those that do not."""
    forests, constants = [], np.zeros(len(members[0][0]))
    for weights, trees in members:
        slots = _columns(trees, encoding)
        for target, forest in enumerate(trees.forests):
            lefts, roots, thresholds = (
                tensor.numpy() for tensor in (forest.lefts, forest.roots, forest.thresholds)
            )
            values = weights[target] * forest.values.double().numpy()
            is_leaf = lefts[roots] == roots
            constants[target] += values[roots[is_leaf]].sum()
            if reads := [slots[column] for column in _split_columns(forest)]:
                forests.append(Trees(reads, thresholds, lefts, values, roots[~is_leaf], target))
    return sums_of(forests, len(constants)) if forests else None, constants


def _columns(trees: TreesPredictor, encoding: Encoding) -> list[Slot]:
    """As `TreeInputs.columns`, with zeros for the fields that no tree splits by."""
    inputs, read = trees.inputs, fields_split_by(trees)
    slots = [
        encoding.signal(field, signal) if field in read else encoding.zero for field, signal in inputs.signals
    ]
    for field, pairs in groupby(inputs.tokens, lambda pair: pair[0]):
        tokens = [token for _, token in pairs]
        if field in read:
            marks = np.eye(max(tokens) + 1, dtype=np.float32)[:, tokens]
            slots += slots_of(encoding.pooled(field, marks, is_mean=False).op("Flatten"), len(tokens))
        else:
            slots += [encoding.zero] * len(tokens)
    return slots + [slot for signals in encoding.past.values() for slot in signals]
