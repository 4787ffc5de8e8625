"""The sliding generator: residual mixers with 3 x 3 windows in the through-plane images. Every voxel is a token."""

from itertools import product

import torch
from torch import Tensor, nn
from torch.nn import functional

from .generator_base import build_conditioning, compute_second_differences, zero_parameters
from .streaming_base import PlaneBlock, StreamingGenerator, compute_gate, convolve_across_planes

_NEIGHBOUR_INDICES = [index for index in product(range(3), repeat=2) if index != (1, 1)]


class WindowLinear(nn.Conv3d):
    """A linear layer that slides over (slice, pixel, plane), and spans one of the last two axes at most."""

    def __init__(
        self, input_channels: int, output_channels: int, size: tuple[int, int, int] = (1, 1, 1), dilation: int = 1
    ) -> None:
        padding = size[0] // 2, size[1] // 2 * dilation, size[2] // 2 * dilation
        super().__init__(input_channels, output_channels, size, padding=padding, dilation=(1, dilation, dilation))
        self.row_radius = padding[2]
        self._plane_padding = padding[:2]

    def apply_to_planes(self, planes: list[Tensor]) -> list[Tensor]:
        """Apply the layer to consecutive `planes`. There is no output within `row_radius` of either end."""
        weights = self.weight.unbind(4)
        if self.row_radius:
            return convolve_across_planes(planes, weights, self.bias, self.row_radius)
        return [
            functional.conv2d(plane, weights[0], self.bias, padding=self._plane_padding, dilation=self.dilation[:2])
            for plane in planes
        ]

    def forward(self, tokens: Tensor) -> Tensor:
        """Apply the layer to `tokens`, shaped (example, channel, slice, pixel, plane)."""
        if self.kernel_size == (1, 1, 1):  # torch takes three times as long to convolve with it
            return functional.linear(tokens.movedim(1, -1), self.weight.flatten(1), self.bias).movedim(-1, 1)
        # One of torch's kernels drops the memory format, which would slow all that follows.
        return super().forward(tokens).contiguous(memory_format=torch.channels_last_3d)


class ResidualMLP(nn.Module):
    """A window of `size`, a ReLU and a pointwise layer, added to the input."""

    def __init__(
        self, channels: int, hidden_channels: int, size: tuple[int, int, int] = (1, 1, 1), dilation: int = 1
    ) -> None:
        super().__init__()
        self.first = WindowLinear(channels, hidden_channels, size, dilation)
        self.second = WindowLinear(hidden_channels, channels)

    def forward(self, tokens: Tensor) -> Tensor:
        """Add the block's output to `tokens`."""
        return tokens + self.second(functional.relu(self.first(tokens)))


def _build_mixer(channels: int, dilation: int) -> list[ResidualMLP]:
    """Mix each token with those around it in one through-plane image, then in the other, then mix its channels."""
    across_tokens = [ResidualMLP(channels, channels, size, dilation) for size in ((3, 3, 1), (3, 1, 3))]
    return [*across_tokens, ResidualMLP(channels, 2 * channels)]


class SlidingGenerator(StreamingGenerator):
    """`blocks` has a digit for each residual mixer: its in-plane dilation."""

    memory_format = torch.channels_last_3d
    stem: WindowLinear
    head: WindowLinear

    def __init__(self, terms: int, channels: int, blocks: str) -> None:
        super().__init__()
        dilations = [int(digit) for digit in blocks]
        self.terms = terms
        self.halos = 2 + 2 * len(dilations), 1 + sum(dilations)
        self.stem = WindowLinear(2 + len(_NEIGHBOUR_INDICES), channels, (3, 1, 1))
        self.condition = build_conditioning(channels)
        trunk = [layer for dilation in dilations for layer in _build_mixer(channels, dilation)]
        self.trunk = nn.ModuleList(trunk)
        self.head = zero_parameters(WindowLinear(channels, terms))
        self.configure_streaming([PlaneBlock(block.first, block.second) for block in trunk], _compute_features)

    def forward_block(self, voxels: Tensor, geometry: Tensor) -> Tensor:
        """Map (example, slice, row, column) of any size to coefficients (example, slice, term, row, column)."""
        features = torch.cat(_compute_features(voxels[:, None]), 1).mT.contiguous(memory_format=self.memory_format)
        first_gain, shift, last_gain = self.condition(geometry)[:, :, None, None, None].chunk(3, 1)
        tokens = self.stem(features) * (1 + first_gain) + shift
        for layer in self.trunk:
            tokens = layer(tokens)
        return (self.head(tokens * (1 + last_gain)).mT * compute_gate(voxels[:, None])).transpose(1, 2)


def _compute_features(voxels: Tensor) -> list[Tensor]:
    """Return the input channels of (example, 1, slice, row, column)."""
    padded = functional.pad(voxels, (1, 1, 1, 1, 0, 0), "replicate")
    differences = [
        5 * (padded[..., row : row - 2 or None, column : column - 2 or None] - voxels)
        for column, row in _NEIGHBOUR_INDICES
    ]
    return [2 * voxels - 1.4, 2 * compute_second_differences(voxels), *differences]
