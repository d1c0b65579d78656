"""Choose a device, and the fastest arithmetic that is safe on it."""

from contextlib import AbstractContextManager
from typing import Any

import torch

from .hub import quiet


def pick_device(name: str, *, fitting: bool = True) -> torch.device:
    """The named device. A model that was fitted on an absent one predicts on the best there is."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    best = accelerator or torch.device("cpu")
    if name == "auto":
        return best
    device = torch.device(name)
    if device.type == "cpu" or (
        device.type == best.type and (device.index or 0) < torch.accelerator.device_count()
    ):
        return device
    if fitting:
        raise ValueError(f"The 'device' {name!r} is not available here. Use 'auto' or 'cpu'.")
    return best


def reduced_dtype(device: torch.device) -> torch.dtype | None:
    """The 16-bit type in which this device is faster, if there is one."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    return torch.bfloat16 if device.type == "cpu" and _cpu_has("avx512_bf16", "amx_bf16") else None


def _cpu_has(*instructions: str) -> bool:
    found: Any = getattr(torch.cpu, "get_capabilities", dict)()  # Older releases cannot say.
    return any(map(found.get, instructions))


def autocast(device: torch.device, dtype: torch.dtype | None) -> AbstractContextManager[Any]:
    """Compute in `dtype`; with None in 32 bits, even inside the caller's own autocast.

    torch clears its cache of cast weights only when the outermost block ends. With that cache,
    every training step inside another block would use the weights of the first step.
    """
    return torch.autocast(device.type, dtype=dtype, enabled=dtype is not None, cache_enabled=False)


def token_budget(device: torch.device) -> int:
    """Padded tokens in one pass: enough to fill the device's matrix units, and no more."""
    return 768 if device.type == "cpu" else 8192


def tune_attention(network: Any, device: torch.device) -> None:
    """On a CPU, plain attention trains faster than torch's fused kernel."""
    if device.type == "cpu":
        with quiet():
            network.set_attn_implementation("eager")


class _OneDnnLinear(torch.nn.Linear):
    """With AVX-512, over twice as fast as torch's default on AMD processors."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return super().forward(input.contiguous().to_mkldnn()).to_dense()


def for_inference(
    network: torch.nn.Module, device: torch.device, dtype: torch.dtype | None
) -> None:
    """Prepare the linear layers once. Autocast would convert their weights at every call."""
    one_dnn = device.type == "cpu" and torch.backends.mkldnn.is_available() and _cpu_has("avx512_f")
    for module in network.modules():
        if type(module) is torch.nn.Linear and dtype is not None:
            module.to(dtype)
        elif type(module) is torch.nn.Linear and one_dnn:
            module.__class__ = _OneDnnLinear
