"""Choose a device, and the fastest arithmetic that is safe on it."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch

from .hub import quiet

#: Padded tokens in one pass: enough to fill the device's matrix units, and no more.
_CPU_TOKENS, _GPU_TOKENS = 768, 8192

if hasattr(os, "register_at_fork"):
    # OpenMP's threads do not survive a fork, and the child would wait for them for ever.
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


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
    return any(map(torch.cpu.get_capabilities().get, instructions))


def autocast(device: torch.device, dtype: torch.dtype | None) -> AbstractContextManager[Any]:
    """Compute in `dtype`; with None in 32 bits, even inside the caller's own autocast.

    torch clears its cache of cast weights only when the outermost block ends. With that cache,
    every training step inside another block would use the weights of the first step.
    """
    return torch.autocast(device.type, dtype=dtype, enabled=dtype is not None, cache_enabled=False)


def compute_in(
    device: torch.device, dtype: torch.dtype | None, compute: Callable[[], torch.Tensor]
) -> torch.Tensor:
    """Call `compute` under `autocast`; and again in 32 bits, if float16's range is too small."""
    with autocast(device, dtype):
        result = compute()
    if dtype == torch.float16 and not result.isfinite().all():
        return compute_in(device, None, compute)
    return result


def is_out_of_memory(error: RuntimeError) -> bool:
    """On Apple's GPUs, torch has no class for that error."""
    return isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)


def token_budget(device: torch.device) -> int:
    return _CPU_TOKENS if device.type == "cpu" else _GPU_TOKENS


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
    """Prepare the linear layers once. Autocast would convert their weights at every call.

    For float16 they stay in 32 bits, which `compute_in` may need.
    """
    one_dnn = device.type == "cpu" and torch.backends.mkldnn.is_available() and _cpu_has("avx512_f")
    for module in network.modules():
        if type(module) is torch.nn.Linear and dtype == torch.bfloat16:
            module.to(dtype)
        elif type(module) is torch.nn.Linear and dtype is None and one_dnn:
            module.__class__ = _OneDnnLinear
