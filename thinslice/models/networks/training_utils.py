"""Precision, memory format and error measures that training and test-time adaptation share."""

from typing import Any

import torch
from torch import Tensor


def move_for_training(network: Any, device: torch.device) -> Any:
    """Return `network` on `device`, in the memory format that trains fastest."""
    return network.to(device, memory_format=getattr(network, "memory_format", torch.channels_last))


def create_autocast(device: torch.device, enabled: bool = True) -> torch.autocast:
    """Return a context that computes in bfloat16, if `enabled` and `device` supports it natively."""
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        capabilities: dict[str, object] = getattr(torch.cpu, "get_capabilities", dict)()  # Slicer's torch may be older
        is_native = bool(capabilities.get("avx512_bf16"))
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled and is_native)


def compute_rms(errors: Tensor) -> Tensor:
    """Return the RMS of each example in a four-dimensional batch of `errors`."""
    return (errors.square().mean((1, 2, 3)) + 1e-5).sqrt()


def compute_mean_gain_db(errors: Tensor, baseline_errors: Tensor) -> Tensor:
    """Return the mean over examples of the dB by which `errors` are smaller than `baseline_errors`."""
    return 20 * (compute_rms(baseline_errors) / compute_rms(errors)).log10().mean()
