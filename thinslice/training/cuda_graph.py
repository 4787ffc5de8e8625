"""Replays a training step as one CUDA graph. A small network's kernels take longer to launch than to run."""

from collections.abc import Callable

import torch
from torch import Tensor

_WARM_UP_CALLS = 3  # compile the kernels, choose cuDNN's algorithms and allocate the optimisers' state


class GraphedStep:
    """Wraps `step`, whose inputs keep their shapes and which never waits for the GPU."""

    def __init__(self, step: Callable[..., dict[str, Tensor]]) -> None:
        self._step = step
        self._stream = torch.cuda.Stream()
        self._graph = torch.cuda.CUDAGraph()
        self._call_count = 0
        self._inputs: list[Tensor] = []
        self._outputs: dict[str, Tensor] = {}

    def __call__(self, *inputs: Tensor) -> dict[str, Tensor]:
        """Run the step on `inputs`."""
        self._call_count += 1
        if self._call_count <= _WARM_UP_CALLS:
            torch.cuda.synchronize()
            with torch.cuda.stream(self._stream):
                outputs = self._step(*inputs)
            torch.cuda.synchronize()
            return outputs
        if not self._inputs:
            self._inputs = [tensor.clone() for tensor in inputs]
            # The data loader's thread pins memory meanwhile, which the global mode forbids.
            with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
                self._outputs = self._step(*self._inputs)
        for static_input, tensor in zip(self._inputs, inputs, strict=True):
            static_input.copy_(tensor)
        self._graph.replay()
        return {name: output.clone() for name, output in self._outputs.items()}
