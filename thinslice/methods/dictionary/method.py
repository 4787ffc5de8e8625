"""The joint sparse dictionary as a method."""

from dataclasses import replace

import numpy as np

from ...models.cards import DictionaryCard
from ...models.model_file import Model, load_dictionary
from ...models.runtime import Device
from ...settings import UpsampleOptions
from ..method import Method, MethodInput, MethodOutput
from . import through_plane
from .validation import choose_solver


class SparseCodingMethod(Method):
    """Through-plane upsampling by sparse coding of patches with a joint dictionary."""

    supported_options = ("model", "solver")
    is_learned = True
    supports_uncertainty = True
    model: Model[DictionaryCard]

    def __init__(self, options: UpsampleOptions) -> None:
        super().__init__(options)
        self.model = load_dictionary(options.model)
        self._solver = choose_solver(self.model, "slices", options.solver)

    def upsample(self, voxels: np.ndarray, method_input: MethodInput) -> MethodOutput:
        """Return the slices at `method_input.positions`, computed on the CPU."""
        device = Device(f"CPU ({self._solver} solver)", "dictionaries always run there")
        return replace(
            through_plane.upsample_through_plane(voxels, method_input, self.model, self._solver), device=device
        )
