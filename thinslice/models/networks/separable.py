"""The separable generator: residual mixers whose windows each span one axis. Every voxel is a token.

Nothing in it has a stride, so it is equivariant to translation. A block is spelled FIRST DILATION SECOND [*EXPANSION]
[g], as in "x2y" or "o1o*2g": two linear layers around a ReLU, or with g a tanh gate, added to the block's input. A
letter names a layer's window: three slices (z), rows (y) or columns (x), or one voxel (o). The dilation is in-plane.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..network_interface import FEATURE_RADIUS
from .generator_base import build_conditioning, compute_second_differences, zero_parameters
from .streaming_base import PlaneBlock, StreamingGenerator, activate_hidden, compute_gate, convolve_across_planes

_KERNEL_SIZES = {"o": (1, 1), "z": (3, 1), "y": (3, 1), "x": (1, 3)}
_NEAR_OFFSETS = [(row, column) for row in (-1, 0, 1) for column in (-1, 0, 1) if row or column]
_FAR_OFFSETS = [(-2, 0), (2, 0), (0, -2), (0, 2)]
_FEATURE_COUNT = 4 + len(_NEAR_OFFSETS) + len(_FAR_OFFSETS)


class AxisLinear(nn.Conv2d):
    """A linear layer over a window along one axis."""

    def __init__(self, input_channels: int, output_channels: int, axis: str = "o", dilation: int = 1) -> None:
        super().__init__(input_channels, output_channels, _KERNEL_SIZES[axis])
        self.axis = axis
        self.radii = {name: (1 if name == "z" else dilation) * (name == axis) for name in "zyx"}
        self.row_radius = self.radii["y"]

    def forward(self, tokens: Tensor) -> Tensor:
        """Apply the layer to `tokens`, shaped (example, slice, row, column, channel)."""
        if self.axis == "o":
            return functional.linear(tokens, self.weight.flatten(1), self.bias)
        images = tokens.flatten(2, 3) if self.axis == "z" else tokens.flatten(0, 1)
        return self.convolve(images.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).reshape(*tokens.shape[:-1], -1)

    def convolve(self, images: Tensor) -> Tensor:
        """Apply the layer to `images`, whose last axis is x, and whose last but one is y or z."""
        padding = self.radii["z"] + self.radii["y"], self.radii["x"]
        return functional.conv2d(images, self.weight, self.bias, 1, padding, (max(padding[0], 1), max(padding[1], 1)))

    def apply_to_planes(self, planes: list[Tensor]) -> list[Tensor]:
        """Apply the layer to consecutive `planes`. There is no output within `row_radius` of either end."""
        if self.row_radius:
            return convolve_across_planes(planes, self.weight.split(1, 2), self.bias, self.row_radius)
        return [self.convolve(plane) for plane in planes]


class ResidualBlock(nn.Module):
    """One block, built from its `spelling`."""

    def __init__(self, channels: int, spelling: str) -> None:
        super().__init__()
        first_axis, dilation, second_axis = spelling[0], int(spelling[1]), spelling[2]
        is_gated = spelling.endswith("g")
        hidden_channels = channels * int(spelling[4] if "*" in spelling else 1) // (2 if is_gated else 1)
        self.first = AxisLinear(channels, hidden_channels, first_axis, dilation)
        self.gate = AxisLinear(channels, hidden_channels, first_axis, dilation) if is_gated else None
        self.second = AxisLinear(hidden_channels, channels, second_axis, dilation)
        with torch.no_grad():
            self.second.weight *= 0.5

    def forward(self, tokens: Tensor) -> Tensor:
        """Add the block's output to `tokens`, shaped (example, slice, row, column, channel)."""
        return tokens + self.second(activate_hidden(self.first(tokens), self.gate(tokens) if self.gate else None))


class SeparableGenerator(StreamingGenerator):
    """`blocks` spells the trunk, with spaces between blocks."""

    stem: AxisLinear
    head: AxisLinear

    def __init__(self, terms: int, channels: int, blocks: str) -> None:
        super().__init__()
        self.terms = terms
        trunk = [ResidualBlock(channels, spelling) for spelling in blocks.split()]
        self.stem = AxisLinear(_FEATURE_COUNT, channels, "z")
        self.condition = build_conditioning(channels)
        self.trunk = nn.ModuleList(trunk)
        self.head = zero_parameters(AxisLinear(channels, terms))
        layers = [layer for block in trunk for layer in (block.first, block.second)]
        radii = {axis: FEATURE_RADIUS + sum(layer.radii[axis] for layer in layers) for axis in "zx"}
        self.halos = radii["z"], radii["x"]
        self.configure_streaming(
            [PlaneBlock(block.first, block.second, block.gate) for block in trunk], _compute_features
        )

    def forward_block(self, voxels: Tensor, geometry: Tensor) -> Tensor:
        """Map (example, slice, row, column) of any size to coefficients (example, slice, term, row, column)."""
        features = torch.stack([feature[:, 0] for feature in _compute_features(voxels[:, None])], -1)
        first_gain, shift, last_gain = self.condition(geometry)[:, None, None, None].chunk(3, -1)
        tokens = self.stem(features) * (1 + first_gain) + shift
        for block in self.trunk:
            tokens = block(tokens)
        return self.head(tokens * (1 + last_gain)).movedim(-1, 2) * compute_gate(voxels[:, None]).transpose(1, 2)


def _compute_features(voxels: Tensor) -> list[Tensor]:
    """Return the input channels of (example, 1, slice, row, column). Differences precede any reduced precision."""
    padded = functional.pad(voxels, (2, 2, 2, 2, 1, 1), "replicate")
    slope = padded[:, :, 2:, 2:-2, 2:-2] - padded[:, :, :-2, 2:-2, 2:-2]
    features = [2 * voxels - 1.4, 2 * compute_second_differences(voxels), 1.5 * slope, torch.ones_like(voxels)]
    for scale, offsets in ((5, _NEAR_OFFSETS), (3, _FAR_OFFSETS)):
        for row, column in offsets:
            neighbour = padded[:, :, 1:-1, 2 + row : row - 2 or None, 2 + column : column - 2 or None]
            features.append(scale * (neighbour - voxels))
    return features
