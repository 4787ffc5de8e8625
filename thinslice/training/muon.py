"""The Muon optimiser. torch's own takes no convolution kernels and works in bfloat16, which is slow on most CPUs."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from .orthogonal import orthogonalize_matrices

_MOMENTUM = 0.95


class Muon(torch.optim.Optimizer):
    """Updates are scaled to the size of Adam's, so one learning rate serves both. `lr` may be a tensor."""

    def __init__(self, matrices: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Update every matrix from its gradient."""
        for group in self.param_groups:
            by_shape = defaultdict(list)  # a GPU takes longer to launch a small product than to compute it
            for weight in group["params"]:
                by_shape[len(weight), weight[0].numel()].append(weight)
            for weights in by_shape.values():
                self._update_weights(weights, group["lr"], group["weight_decay"])

    def _update_weights(self, weights: list[Any], learning_rate: float | Tensor, weight_decay: float) -> None:
        directions = []
        for weight in weights:
            if not self.state[weight]:
                self.state[weight]["momentum"] = torch.zeros_like(weight)
            momentum = self.state[weight]["momentum"].lerp_(weight.grad, 1 - _MOMENTUM)
            directions.append(weight.grad.lerp(momentum, _MOMENTUM).flatten(1))
        updates = orthogonalize_matrices(torch.stack(directions))
        updates *= 0.2 * max(updates.shape[1:]) ** 0.5 * learning_rate
        retained_fraction = 1 - learning_rate * weight_decay
        for weight, update in zip(weights, updates, strict=True):
            weight.mul_(retained_fraction).sub_(update.reshape_as(weight))
