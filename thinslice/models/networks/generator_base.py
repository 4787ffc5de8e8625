"""What the any-ratio generators share: their interface, their conditioning and the gate on their output."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import torch
from torch import Tensor, nn

from ..network_interface import GEOMETRY_FEATURE_COUNT

_DATA_CONSISTENCY_WEIGHT = 0.6
_HALF_GATE_CURVATURE = 0.004  # normalized intensity at which half of the residual is let through


class AnyRatioGenerator(nn.Module):
    """`forward` follows `models.network_interface`, and is what is exported. Training calls `forward_block`."""

    free_axes: Mapping[str, Any] = MappingProxyType({"planes": [0, 2, 3], "geometry": [0], "output": [0, 2, 4]})
    planes: int
    neighbours: int
    terms: int
    halos: tuple[int, int]
    multiples = (1, 1)
    memory_format = torch.channels_last  # that trains fastest

    def get_input_spec(self) -> dict[str, Any]:
        """Return the card's `input` table: what a runtime must know to feed this network."""
        return {
            "planes": self.planes,
            "neighbours": self.neighbours,
            "terms": self.terms,
            "multiples": list(self.multiples),
            "halos": list(self.halos),
            "agreement": _DATA_CONSISTENCY_WEIGHT,
        }

    def make_example_inputs(self) -> dict[str, Tensor]:
        """Return inputs with which to trace `forward`."""
        planes = torch.zeros(2, self.planes + 2 * self.neighbours, 5 * self.multiples[0], 7 * self.multiples[1])
        return {"planes": planes, "geometry": torch.zeros(2, GEOMETRY_FEATURE_COUNT)}

    def forward_block(self, voxels: Tensor, geometry: Tensor) -> Tensor:
        """Map (example, slice, row, column) of any size to coefficients (example, slice, term, row, column)."""
        raise NotImplementedError


def build_conditioning(channels: int) -> nn.Sequential:
    """Return the layers from the geometry features to a first gain, a shift and a last gain for each channel."""
    return nn.Sequential(nn.Linear(GEOMETRY_FEATURE_COUNT, 64), nn.SiLU(), nn.Linear(64, 3 * channels))


def zero_parameters[Layer: nn.Module](layer: Layer) -> Layer:
    """Return `layer` with zero weights, so that an untrained generator equals interpolation."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def compute_second_differences(voxels: Tensor) -> Tensor:
    """Return second differences along axis 2. The end slices repeat their neighbours'."""
    differences = voxels[:, :, 2:] + voxels[:, :, :-2] - 2 * voxels[:, :, 1:-1]
    return torch.cat([differences[:, :, :1], differences, differences[:, :, -1:]], 2)


def compute_output_gain(curvature: Tensor) -> Tensor:
    """Return 0 where the slices lie on a straight line: interpolation is exact there, for constants and masks too."""
    return 0.2 * curvature / (curvature + _HALF_GATE_CURVATURE)
