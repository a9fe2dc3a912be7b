"""Settles whether a search's networks train on cards or on cores."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager

from autoctr.cluster.cards import BusyCardsError, CardWait, probe_card, sharing_cards
from autoctr.cluster.pool import CardPool
from autoctr.cluster.resources import fit_trainer, live_nodes
from autoctr.rows import Dataset
from autoctr.training.card import on_cores_instead
from autoctr.tuning.record.manifest import Manifest, Trainer
from autoctr.tuning.sizing import card_bytes, table_bytes, trial_bytes
from autoctr.tuning.workers import MOST_TASKS

_WAITING_SHARE = 0.25
"""Under `device: auto`, this share of a time limit may go to waiting for a card. The cores get the rest."""
_HOST_BYTES = 1e9
"""What a process of the pool adds to the memory of the trial that it works for."""


@contextmanager
def settled_trainer(
    manifest: Manifest, data: Dataset, deadline: float, warn: Callable[[str], None]
) -> Iterator[tuple[Trainer, CardPool | None]]:
    """The trainer with its device, and the pool if that is the GPU."""
    trainer = fit_trainer(manifest.trainer, live_nodes())
    with ExitStack() as stack:
        pool = None
        try:
            if trainer.device == "gpu":
                pool = stack.enter_context(_pool_if_usable(manifest, data, deadline, warn))
        except BusyCardsError as error:
            if manifest.trainer.device == "gpu":
                raise
            warn(f"The search uses the CPU cores, since {error}.")
        yield (trainer if pool else trainer.replace(device="cpu")), pool


@contextmanager
def _pool_if_usable(
    manifest: Manifest, data: Dataset, deadline: float, warn: Callable[[str], None]
) -> Iterator[CardPool | None]:
    trainer = manifest.trainer.replace(device="gpu")
    is_required = manifest.trainer.device == "gpu"
    now = time.time()
    first_wait = CardWait(
        trainer.wait, deadline if is_required else now + _WAITING_SHARE * (deadline - now), warn
    )
    found = probe_card(trainer, first_wait)
    if isinstance(found, str):
        warn(on_cores_instead(found, is_required))
        yield None
        return
    host_bytes = trial_bytes(table_bytes(data)) + _HOST_BYTES
    n_fitting = int(found // card_bytes(data, holds_table=trainer.tables != "cpu"))
    sharing = sharing_cards(trainer, live_nodes(), n_fitting, max(manifest.budget, MOST_TASKS), host_bytes)
    with closing(CardPool(sharing, host_bytes, CardWait(trainer.wait, deadline, warn), warn)) as pool:
        pool.wait_for_cards(first_wait)
        yield pool
