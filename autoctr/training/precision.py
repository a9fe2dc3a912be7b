"""The precision in which dense layers train. Weights, the loss and every score stay in fp32."""

import torch

from autoctr.models.spec import NetworkSpec
from autoctr.training.recipe import Runtime

_BF16_INSTRUCTIONS = ("avx512_bf16", "amx_bf16")


def has_bf16(device: torch.device) -> bool:
    """Whether the hardware multiplies in bf16 itself. An emulation is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    found = torch.cpu.get_capabilities()
    return (
        device.type == "cpu"
        and torch.backends.mkldnn.is_available()
        and any(map(found.get, _BF16_INSTRUCTIONS))
    )


def trains_in_bf16(runtime: Runtime, spec: NetworkSpec, device: torch.device) -> bool:
    """Each run settles `auto` for its own hardware.

    A user's block may have been written for fp32 alone. Histories, and so retrieval, gain nothing: their
    products are small, and have other shapes in each batch.
    """
    if runtime.precision != "auto":
        return runtime.precision == "bf16"
    return has_bf16(device) and spec.history is None and not any(block.plugin for block in spec.blocks)
