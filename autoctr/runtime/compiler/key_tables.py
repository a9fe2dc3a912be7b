"""Keys in a graph: how they are mixed, and a perfect hash table, which finds one in three reads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from autoctr.errors import AutoCTRError
from autoctr.jit import kernel
from autoctr.runtime.compiler.builder import Builder, Symbol
from autoctr.tasks.task import Array
from autoctr.values.keys import cross_keys, scramble, scramble_one

UNSEEN = -1
"""The key that no table holds."""
_MULTIPLIERS = (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
_SHIFTS = (30, 27, 31)
_KEYS_PER_BUCKET = 2
_SLOTS_PER_KEY = 1.3
_MAX_TRIES = 1_000_000


def scrambled(keys: Symbol) -> Symbol:
    """As `scramble`. Only unsigned numbers can be shifted, so it gives those."""
    keys = keys.cast(np.uint64)
    for shift, multiplier in zip(_SHIFTS, _MULTIPLIERS, strict=False):
        keys = (keys ^ (keys >> shift)) * multiplier
    return keys ^ (keys >> _SHIFTS[-1])


def unscrambled(keys: Array) -> Array:
    """The inverse of `scramble`. A table of these spares the graph a step."""
    for shift, multiplier in zip(_SHIFTS[::-1], (*_MULTIPLIERS[::-1], 1), strict=True):
        keys = keys ^ (keys >> np.uint64(shift)) ^ (keys >> np.uint64(2 * shift))
        keys = keys * np.uint64(pow(multiplier, -1, 2**64))
    return keys


def cross_sums(parts: Sequence[Symbol]) -> Symbol:
    """`cross_keys` but for its last scrambling."""
    sums = parts[0].cast(np.uint64) + unscrambled(cross_keys([np.zeros(1, np.uint64)]))
    for part in parts[1:]:
        sums = scrambled(sums) + part.cast(np.uint64)
    return sums.cast(np.int64)


def crossed(parts: Sequence[Symbol]) -> Symbol:
    """As `cross_keys`."""
    return scrambled(cross_sums(parts)).cast(np.int64)


def any_missing(parts: Sequence[Symbol]) -> Symbol:
    is_missing = parts[0].equals(0)
    for part in parts[1:]:
        is_missing = is_missing | part.equals(0)
    return is_missing


def joint(parts: Sequence[Symbol]) -> Symbol:
    """As `joint_keys`."""
    return parts[0] if len(parts) == 1 else any_missing(parts).where(0, crossed(parts))


def salts_of(sections: Sequence[int] | Array) -> Array:
    """What sets the keys of each section of a table apart from the same keys in others."""
    return scramble(np.asarray(sections, np.uint64)).view(np.int64)


def table_arrays(name: str, sections: Sequence[Array]) -> dict[str, Array]:
    """A table of several sections. Each has a first line for unseen keys, and then a line for each key."""
    parts = [np.append(UNSEEN, keys.astype(np.uint64, copy=False).view(np.int64)) for keys in sections]
    sizes = np.array(list(map(len, parts)))
    keys = np.concatenate(parts) + salts_of(np.arange(len(parts))).repeat(sizes)
    moduli = np.array([len(keys) // _KEYS_PER_BUCKET | 1, int(2 + _SLOTS_PER_KEY * len(keys)) | 1])
    pilots, lines = np.zeros(moduli[0], np.int64), np.full(moduli[1], -1, np.int32)
    if not _place(keys, pilots, lines):
        raise AutoCTRError(f"two keys of the {name} collide")
    arrays = {"keys": keys, "pilots": pilots, "lines": lines.clip(min=0), "n_pilots": moduli[:1]}
    arrays |= {"n_slots": moduli[1:], "starts": (sizes.cumsum() - sizes).astype(np.int32)}
    return {f"{name}.{part}": array for part, array in arrays.items()}


@dataclass(frozen=True)
class KeyTable:
    """A key's bucket has a pilot, under which none of its keys shares a slot (Pibiri and Trani, 2021)."""

    name: str
    symbols: Mapping[str, Symbol]

    @classmethod
    def constant(cls, builder: Builder, name: str, sections: Sequence[Array]) -> Self:
        return cls(
            name, {key: builder.constant(array) for key, array in table_arrays(name, sections).items()}
        )

    def __getitem__(self, part: str) -> Symbol:
        return self.symbols[f"{self.name}.{part}"]

    def starts(self, sections: Sequence[int]) -> Symbol:
        return self["starts"].op("Gather", sections)

    def find(self, keys: Symbol, sections: Sequence[int] = (0,)) -> Symbol:
        """The line of each key, as int32. `sections` go with the keys' last axis."""
        keys = keys + salts_of(sections) if any(sections) else keys
        flat = keys.reshape(-1)
        pilots = self["pilots"].op("GatherElements", flat % self["n_pilots"])
        lines = self["lines"].op("GatherElements", (flat ^ pilots) % self["n_slots"])
        is_found = self["keys"].op("GatherElements", lines).equals(flat)
        # An unseen key gets line 0, which is before the start of every section.
        lines = (lines * is_found.cast(np.int32)).shaped_like(keys)
        return lines.at_least(self.starts(sections)) if any(sections) else lines

    def keys_at(self, lines: Symbol, sections: Sequence[int]) -> Symbol:
        return lines.pick_numbers(self["keys"]) - salts_of(sections)


@kernel(nogil=True)
def _place(keys: Array, pilots: Array, lines: Array) -> bool:
    """Find each bucket's pilot, the fullest buckets first. It fails only if two keys are equal."""
    sizes, lasts, before = (
        np.zeros(len(pilots), np.int32),
        np.full(len(pilots), -1),
        np.empty(len(keys), np.int32),
    )
    for line in range(len(keys)):
        bucket = keys[line] % len(pilots)
        before[line], lasts[bucket] = lasts[bucket], line
        sizes[bucket] += 1
    slots = np.empty(sizes.max(), np.int64)
    for size in range(sizes.max(), 0, -1):
        for bucket in range(len(pilots)):
            n_tries = 0
            while sizes[bucket] == size:
                n_tries += 1
                if n_tries > _MAX_TRIES:
                    return False
                pilots[bucket] = np.int64(scramble_one(np.uint64(n_tries)))
                line, n_placed = lasts[bucket], 0
                while line >= 0:
                    slots[n_placed] = (keys[line] ^ pilots[bucket]) % len(lines)
                    if lines[slots[n_placed]] >= 0:
                        break
                    lines[slots[n_placed]] = line
                    line, n_placed = before[line], n_placed + 1
                if line < 0:
                    break
                for placed in range(n_placed):
                    lines[slots[placed]] = -1
    return True
