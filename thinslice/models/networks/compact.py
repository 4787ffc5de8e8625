"""The compact generator: MLP-SRGAN's residual mixers and convolutions, for one axis and any plane size."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from .generator_base import (
    AnyRatioGenerator,
    build_conditioning,
    compute_output_gain,
    compute_second_differences,
    zero_parameters,
)

_CELL = 2  # pixels along one slice that share a feature vector
_TOKEN = 2  # a mixer's patch token is this many slices by this many cells
_WINDOW = (2, 4)  # tokens across and along the slices: about square in mm
_RESIDUAL_SCALE = 0.2


def _build_mlp(width: int, hidden: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, width))


class ResidualMixer(nn.Module):
    """Mixes the tokens of each window, then the channels of each token."""

    def __init__(self, tokens: int, width: int) -> None:
        super().__init__()
        self.shape = tokens, width
        self.across_tokens = _build_mlp(tokens, 2 * tokens)
        self.across_channels = _build_mlp(width, 2 * width)

    def forward(self, windows: Tensor) -> Tensor:
        """Mix `windows`, shaped (window, token, channel)."""
        # On plain matrices onnxruntime fuses each layer with its bias and activation.
        tokens, width = self.shape
        mixed = self.across_tokens(windows.transpose(1, 2).reshape(-1, tokens)).reshape(-1, width, tokens)
        rows = (windows + mixed.transpose(1, 2)).reshape(-1, width)
        return (rows + self.across_channels(rows)).reshape(-1, tokens, width)


class RMRDB(nn.Module):
    """Three residual mixers inside one more residual connection, on windows of patch tokens."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.width = width
        self.embed = nn.Conv2d(channels, width, _TOKEN, _TOKEN)
        self.mixers = nn.Sequential(*(ResidualMixer(math.prod(_WINDOW), width) for _ in range(3)))
        self.restore = nn.Conv2d(width, channels * _TOKEN**2, 1)

    def forward(self, cells: Tensor) -> Tensor:
        """Add the mixers' residual to `cells`, shaped (batch, channel, slice, cell)."""
        tokens = self.embed(cells)
        (window_height, window_width) = _WINDOW
        width = self.width
        rows = tokens.shape[2]
        columns = tokens.shape[3]
        windows = (
            tokens.permute(0, 2, 3, 1)
            .reshape(-1, window_height, columns // window_width, window_width * width)
            .transpose(1, 2)
        )
        windows = self.mixers(windows.reshape(-1, window_height * window_width, width))
        tokens = windows.reshape(-1, columns // window_width, window_height, window_width * width).transpose(1, 2)
        tokens = tokens.reshape(-1, rows, columns, width).permute(0, 3, 1, 2)
        return cells + functional.pixel_shuffle(_RESIDUAL_SCALE * self.restore(tokens), _TOKEN)


class ResidualConvolutions(nn.Module):
    """A residual block: a convolution of size `kernel` to `hidden` channels, a ReLU and a pointwise convolution."""

    def __init__(self, channels: int, hidden: int, kernel: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(channels, hidden, kernel, padding=kernel // 2)
        self.second = nn.Conv2d(hidden, channels, 1)

    def forward(self, cells: Tensor) -> Tensor:
        """Add the block's residual to `cells`, shaped (batch, channel, slice, cell)."""
        return cells + self.second(functional.relu(self.first(cells)))


class CompactGenerator(AnyRatioGenerator):
    """`blocks` spells the trunk: "c" is a 3 x 3 residual block, "p" a pointwise one and "m" an RMRDB."""

    multiples = _TOKEN * _WINDOW[0], _TOKEN * _WINDOW[1] * _CELL

    def __init__(self, planes: int, neighbours: int, terms: int, channels: int, blocks: str, mixer_width: int) -> None:
        super().__init__()
        self.planes = planes
        self.neighbours = neighbours
        self.terms = terms
        builders = {
            "c": lambda: ResidualConvolutions(channels, channels, 3),
            "p": lambda: ResidualConvolutions(channels, 2 * channels, 1),
            "m": lambda: RMRDB(channels, mixer_width),
        }
        self.stem = nn.Conv2d(2 * (planes + neighbours), channels, (3, 2 * _CELL + 2), (1, _CELL), (1, _CELL))
        self.condition = build_conditioning(channels)
        self.trunk = nn.Sequential(*(builders[block]() for block in blocks))
        self.head = zero_parameters(nn.Conv2d(channels, planes * terms * _CELL, 1))
        self.halos = self._compute_halo(self.multiples[0], 1), self._compute_halo(self.multiples[1], _CELL)

    def _compute_halo(self, window: int, stride: int) -> int:
        """Return how far the receptive field extends past a window's edge, rounded up to whole windows."""
        radius = 0
        for block in reversed(self.trunk):
            if isinstance(block, ResidualConvolutions):
                radius += stride * (block.first.kernel_size[0] // 2)
            else:
                radius += -radius % window
        return window * math.ceil((radius + 2 * stride) / window)  # the stem, and the differences that it reads

    def forward(self, planes: Tensor, geometry: Tensor) -> Tensor:
        """Return the coefficients of all but the neighbouring planes, in the layout of `network_interface`."""
        central = planes[:, self.neighbours : self.neighbours + self.planes]
        second_differences = compute_second_differences(central)
        features = torch.cat([2 * central[:, :1] - 1, 6 * (planes[:, 1:] - planes[:, :-1]), 2 * second_differences], 1)
        first_gain, shift, last_gain = self.condition(geometry)[:, :, None, None].chunk(3, 1)
        cells = self.stem(features.contiguous(memory_format=torch.channels_last)) * (1 + first_gain) + shift
        packed = self.head(self.trunk(cells) * (1 + last_gain))
        slice_count, pixel_count = central.shape[2:]
        output = packed.reshape(-1, self.planes, self.terms, _CELL, slice_count, pixel_count // _CELL)
        output = output.permute(0, 1, 4, 2, 5, 3).reshape(-1, self.planes, slice_count, self.terms, pixel_count)
        return output * compute_output_gain(functional.max_pool2d(second_differences.abs(), 3, 1, 1))[:, :, :, None]

    def forward_block(self, voxels: Tensor, geometry: Tensor) -> Tensor:
        """Map (example, slice, row, column) of any size to coefficients (example, slice, term, row, column)."""
        example_count, slice_count, row_count, column_count = voxels.shape
        row_padding = self.neighbours, self.neighbours + -row_count % self.planes
        padding = 0, -column_count % self.multiples[1], 0, -slice_count % self.multiples[0], *row_padding
        planes = functional.pad(voxels.transpose(1, 2)[:, None], padding, "replicate")[:, 0]
        stacks = planes.unfold(1, self.planes + 2 * self.neighbours, self.planes).movedim(-1, 2)
        output = self(stacks.flatten(0, 1), geometry.repeat_interleave(stacks.shape[1], 0))
        output = output.reshape(example_count, -1, *output.shape[2:])
        return output[:, :row_count, :slice_count, :, :column_count].permute(0, 2, 3, 1, 4)
