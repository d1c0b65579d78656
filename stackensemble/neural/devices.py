"""Choose a device, and the fastest arithmetic that is safe on it."""

from contextlib import AbstractContextManager
from typing import Any

import torch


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


def training_dtype(device: torch.device) -> torch.dtype | None:
    """The reduced precision in which this device trains faster, if there is one."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    if device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16"):
        return torch.bfloat16
    return None


def autocast(device: torch.device, dtype: torch.dtype | None) -> AbstractContextManager[Any]:
    return torch.autocast(device.type, dtype=dtype, enabled=dtype is not None)


def token_budget(device: torch.device) -> int:
    """Padded tokens in one pass: enough to fill the device's matrix units, and no more."""
    return 768 if device.type == "cpu" else 8192


def tune_attention(network: Any, device: torch.device) -> None:
    """On a CPU, plain attention trains faster than torch's fused kernel."""
    if device.type == "cpu":
        network.set_attn_implementation("eager")


class _OneDnnLinear(torch.nn.Linear):
    """A linear layer whose rows come out the same, bit for bit, in a batch of any size.

    It is over twice as fast as torch's default on recent AMD processors, and can be a quarter
    slower on older ones.
    """

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return super().forward(input.contiguous().to_mkldnn()).to_dense()


def for_inference(network: torch.nn.Module, device: torch.device) -> torch.nn.Module:
    if device.type == "cpu" and torch.backends.mkldnn.is_available():
        for module in network.modules():
            if type(module) is torch.nn.Linear:
                module.__class__ = _OneDnnLinear
    return network.to(device).eval().requires_grad_(False)
