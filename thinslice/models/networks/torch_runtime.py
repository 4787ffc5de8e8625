"""Running a model in torch, for a GPU that onnxruntime cannot use."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ..cards import GeneratorCard, NetworkCard
from ..model_file import Model
from ..runtime import Device, Runtime
from .factory import load_network
from .streaming_base import StreamingGenerator


def create_torch_runtime(model: Model[NetworkCard], device: str) -> Runtime:
    """Return a runtime that evaluates `model` in float32 on the torch `device`."""
    network = load_network(model).to(device).eval()

    forward: Callable[..., Tensor | tuple[Tensor, ...]] = network
    if (
        isinstance(network, StreamingGenerator)
        and isinstance(model.card, GeneratorCard)
        and not model.card.sizes.states
    ):
        forward = partial(_run_on_tile, network, model.card.sizes.neighbours)

    def run_tile(*inputs: np.ndarray) -> list[np.ndarray]:
        with torch.inference_mode(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):  # as exact as a CPU
            outputs = forward(*(torch.tensor(array, device=device) for array in inputs))
        return [output.cpu().numpy() for output in (outputs if isinstance(outputs, tuple) else [outputs])]

    return Runtime(run_tile, Device("GPU (torch, CUDA)" if device == "cuda" else "CPU (torch)"))


def _run_on_tile(network: StreamingGenerator, neighbours: int, planes: Tensor, geometry: Tensor) -> Tensor:
    """Evaluate `network` without states, for a model whose card and graph take independent tiles."""
    return network.forward_block(planes.transpose(1, 2), geometry).permute(0, 3, 1, 2, 4)[:, neighbours:-neighbours]


def create_cuda_runtime(model: Model[NetworkCard]) -> Runtime | None:
    """Return a torch runtime for `model` on CUDA, or None if torch has no GPU."""
    return create_torch_runtime(model, "cuda") if torch.cuda.is_available() else None
