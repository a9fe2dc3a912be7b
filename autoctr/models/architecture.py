"""How blocks are composed, and the notation for it: `linear + flat & inner > mlp`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Self

import torch
from torch import Tensor, nn

from autoctr.config import Config, Value
from autoctr.discovery import import_modules_of
from autoctr.errors import InputError, suggest
from autoctr.models.batch import Features, Shape
from autoctr.models.block import BLOCKS, Block, BlockSpec

import_modules_of("autoctr.models.blocks")

MODELS = {
    "lr": "linear",
    "fm": "linear + fm",
    "ffm": "linear + aware",
    "fwfm": "linear + weighted",
    "kfm": "linear + kernel",
    "nifm": "linear + pair_mlp",
    "afm": "linear + pair_attention",
    "mlp": "mlp",
    "ccpm": "convolution > mlp",
    "wide_deep": "linear + mlp",
    "deepfm": "linear + fm + mlp",
    "ipnn": "flat & inner > mlp",
    "kpnn": "flat & kernel > mlp",
    "pin": "product_nets > mlp",
    "dcnv2": "cross + mlp",
    "xdeepfm": "linear + cin + mlp",
    "autoint": "attention",
    "fibinet": "linear + bilinear > mlp",
    "masknet": "mask",
    "finalmlp": "streams",
    "autofm": "linear + gates",
    "autodeepfm": "linear + gates + mlp",
}


class TowerSpec(Config):
    """A tower is a stack of stages, from the bottom up. A stage's outputs are the next one's flat input."""

    stages: tuple[tuple[BlockSpec, ...], ...]

    @classmethod
    def parse(cls, text: str, settings: Mapping[str, Mapping[str, Value]]) -> Self:
        stages = [[kind.strip() for kind in stage.split("&")] for stage in text.split(">")]
        for level, stage in enumerate(stages):
            for kind in stage:
                if kind not in BLOCKS:
                    raise InputError(f"unknown model or block {kind!r}; {suggest(kind, [*MODELS, *BLOCKS])}")
                if level > 0 and "flat" not in BLOCKS[kind].reads:
                    raise InputError(
                        f"{kind!r} reads the embeddings, so it cannot be stacked on another block"
                    )
        return cls(
            stages=[[BlockSpec.of(kind, **settings.get(kind, {})) for kind in stage] for stage in stages]
        )

    @property
    def blocks(self) -> list[BlockSpec]:
        return [block for stage in self.stages for block in stage]

    def __str__(self) -> str:
        return " > ".join(" & ".join(block.kind for block in stage) for stage in self.stages)


def towers_of(model: str, settings: Mapping[str, Mapping[str, Value]] | None = None) -> tuple[TowerSpec, ...]:
    """Parse a model, in which `+` sets towers side by side, `>` stacks, and `&` joins outputs."""
    parts = [MODELS.get(part.strip(), part) for part in model.lower().split("+")]
    towers = [TowerSpec.parse(text, settings or {}) for text in "+".join(parts).split("+")]
    return tuple({str(tower): tower for tower in towers}.values())


class Tower(nn.Module):
    def __init__(self, spec: TowerSpec, shape: Shape) -> None:
        super().__init__()
        self._stages: list[list[Block]] = []
        for stage in spec.stages:
            self._stages.append([block.build(shape) for block in stage])
            shape = replace(shape, width=sum(block.width for block in self._stages[-1]))
        self.blocks = nn.ModuleList(block for stage in self._stages for block in stage)
        self.width = shape.width
        self.adds_up = all(block.adds_up for block in self._stages[-1])
        has_head = not self.adds_up and shape.n_outputs == 1
        self.head = nn.Linear(shape.width, 1, bias=False) if has_head else None

    def forward(self, features: Features, own: Mapping[Block, Tensor]) -> Tensor:
        """Return the logit's term as [rows, 1] or, for several outputs, the numbers that their heads read.

        `own` has the table columns of the blocks that keep any.
        """
        outputs = features.flat
        for stage in self._stages:
            parts = [
                block(replace(features, flat=outputs, own=own.get(block, features.own))) for block in stage
            ]
            outputs = torch.cat(parts, dim=1) if len(parts) > 1 else parts[0]
        if self.head is not None:
            return self.head(outputs)
        is_one_term = len(stage) == 1 and stage[0].width == 1
        return outputs if is_one_term or not self.adds_up else outputs.sum(dim=1, keepdim=True)
