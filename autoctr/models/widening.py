"""Starts a network from the weights of a narrower one with fewer ids (Net2Net, Chen et al., 2016)."""

import torch

from autoctr.models.network import Network
from autoctr.rows import UNKNOWN_ID

_TABLE = "embedding.table"


@torch.no_grad()
def widened(old: Network, new: Network) -> Network:
    """`new`, with the old weights in the first corner of each tensor.

    A new unit keeps its random inputs and has no say yet, so a plain stack of layers computes what it did.
    A new id starts as the unseen values that it was among.
    """
    weights = new.state_dict()
    for name, before in old.state_dict().items():
        if name == _TABLE:
            before = torch.cat(
                [_rows(old, section, size) for section, size in enumerate(new.embedding.sizes.tolist())]
            )
        if name not in weights:
            continue
        after = weights[name]
        if after.ndim == 2 and name != _TABLE:
            after[: len(before)] = 0
        corner = tuple(slice(min(sizes)) for sizes in zip(before.shape, after.shape, strict=True))
        after[corner] = before[corner]
    return new.eval()


def _rows(old: Network, section: int, n_ids: int) -> torch.Tensor:
    ids = torch.arange(n_ids)
    ids[ids >= old.embedding.sizes[section]] = UNKNOWN_ID
    return old.embedding.table[old.embedding.offsets[section] + ids]
