"""Knowledge distillation. A teacher's output lacks the unpredictable part of the ground truth, so it is less noisy."""

import torch
from torch import Tensor

from ..errors import ThinSliceError
from ..models.model_file import load_generator
from ..models.networks.factory import load_network
from ..models.networks.generator_base import AnyRatioGenerator
from ..models.networks.training_utils import move_for_training


class Teacher:
    """The generator `name`, which must have the student's `term_count`."""

    def __init__(self, name: str, term_count: int, device: torch.device) -> None:
        network = load_network(load_generator(name))
        if not isinstance(network, AnyRatioGenerator) or network.terms != term_count:
            raise ThinSliceError(f"teacher must be a generator for any ratio with {term_count} terms, not {name}.")
        self._network = move_for_training(network, device).eval()

    @torch.no_grad()
    def predict_coefficients(self, voxels: Tensor, geometry: Tensor) -> Tensor:
        """Run `forward_block`, on every second example transposed, so the student learns the mean of both views."""
        views = voxels.clone()
        views[1::2] = voxels[1::2].mT
        coefficients = self._network.forward_block(views, geometry)
        coefficients[1::2] = coefficients[1::2].mT.clone()
        return coefficients
