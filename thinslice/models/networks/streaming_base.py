"""What the stride-free generators share: inference that streams along the rows.

Training runs on whole blocks. At inference each row is one plane, shaped (1, channel, slice, column), and the planes
that a later window needs are the network's state, as `models.network_interface` describes.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..network_interface import FEATURE_RADIUS, GEOMETRY_FEATURE_COUNT
from .generator_base import AnyRatioGenerator, compute_output_gain, compute_second_differences


class PlaneLayer(Protocol):
    """A linear layer whose window spans `row_radius` rows on each side."""

    in_channels: int
    row_radius: int

    def apply_to_planes(self, planes: list[Tensor]) -> list[Tensor]:
        """Apply the layer to consecutive `planes`. There is no output within `row_radius` of either end."""
        ...


def convolve_across_planes(
    planes: list[Tensor], weights: Sequence[Tensor], bias: Tensor | None, row_radius: int
) -> list[Tensor]:
    """Apply a window of three planes, `row_radius` apart, each with one of the 2-D `weights`."""
    padding = int(weights[0].shape[2]) // 2, 0
    return [
        functional.conv2d(before, weights[0], bias, padding=padding)
        + functional.conv2d(centre, weights[1], padding=padding)
        + functional.conv2d(after, weights[2], padding=padding)
        for before, centre, after in zip(planes, planes[row_radius:], planes[2 * row_radius :], strict=False)
    ]


def activate_hidden(hidden: Tensor, gate: Tensor | None) -> Tensor:
    """Apply a ReLU, or the tanh `gate` if there is one."""
    return hidden.relu() if gate is None else hidden * gate.tanh()


class PlaneBlock:
    """A residual block on planes: the layers `first` and `second`, around a ReLU or a `gate`."""

    def __init__(self, first: PlaneLayer, second: PlaneLayer, gate: PlaneLayer | None = None) -> None:
        self._first, self._second, self._gate = first, second, gate
        self.lag = first.row_radius + second.row_radius  # planes by which the output trails the input
        self._past_input_count = max(2 * first.row_radius, self.lag)
        self._past_hidden_count = 2 * second.row_radius
        self.state_channels = [first.in_channels] * self._past_input_count
        self.state_channels += [second.in_channels] * self._past_hidden_count

    def stream_planes(self, planes: list[Tensor], state: Iterator[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        """Return an output plane for each of `planes`, and the block's next state. It consumes its part of `state`."""
        count = len(planes)
        inputs = [*map(_copy_by_convolution, islice(state, self._past_input_count)), *planes]
        window = inputs[-count - 2 * self._first.row_radius :]
        gates = self._gate.apply_to_planes(window) if self._gate else [None] * count
        new_hidden = map(activate_hidden, self._first.apply_to_planes(window), gates)
        hidden = [*islice(state, self._past_hidden_count), *new_hidden]
        residuals = self._second.apply_to_planes(hidden)
        outputs = [residual + plane for residual, plane in zip(residuals, inputs[-count - self.lag :], strict=False)]
        return outputs, inputs[count:] + hidden[count:]


class StreamingGenerator(AnyRatioGenerator):
    """A stem, a trunk of residual blocks and a head, each conditioned on the geometry."""

    planes = 4  # the graph is unrolled this many times; more pass the state less often, but load more slowly
    stem: PlaneLayer
    head: PlaneLayer
    condition: nn.Sequential

    def configure_streaming(self, blocks: list[PlaneBlock], compute_features: Callable[[Tensor], list[Tensor]]) -> None:
        """Set the trunk, and the function from (example, 1, slice, row, column) to the stem's input channels."""
        self._plane_blocks = blocks
        self._compute_features = compute_features
        self.neighbours = FEATURE_RADIUS + sum(block.lag for block in blocks)
        self.state_channels = [count for block in blocks for count in block.state_channels]
        self._state_names = [f"state_{index}" for index in range(len(self.state_channels))]
        self.output_names = ["output", *(f"next_{name}" for name in self._state_names)]
        self.free_axes = {"output": {2: "slice", 4: "pixel"}} | {
            name: {2: "slice", 3: "pixel"} for name in ("planes", *self._state_names, *self.output_names[1:])
        }

    def get_input_spec(self) -> dict[str, Any]:
        """Return the card's `input` table, with the channels of each state."""
        return super().get_input_spec() | {"states": self.state_channels}

    def make_example_inputs(self) -> dict[str, Tensor]:
        """Return inputs with which to trace `forward`."""
        return {
            "planes": torch.zeros(1, self.planes + 2 * self.neighbours, 5, 7),
            "geometry": torch.zeros(1, GEOMETRY_FEATURE_COUNT),
        } | {name: torch.zeros(1, n, 5, 7) for name, n in zip(self._state_names, self.state_channels, strict=True)}

    def forward(self, planes: Tensor, geometry: Tensor, *states: Tensor) -> tuple[Tensor, ...]:
        """Return the coefficients of all but the neighbouring planes, and the next states."""
        voxels = planes.transpose(1, 2)[:, None]
        features = torch.cat(self._compute_features(voxels[:, :, :, -self.planes - 2 * FEATURE_RADIUS :]), 1)
        first_gain, shift, last_gain = self.condition(geometry)[:, :, None, None].chunk(3, 1)
        first_gain, shift, last_gain = (
            _copy_by_convolution(channels.expand(-1, -1, *planes.shape[2:]))
            for channels in (1 + first_gain, shift, 1 + last_gain)
        )
        stem_inputs = [features[:, :, :, FEATURE_RADIUS + index] for index in range(self.planes)]
        tokens = [plane * first_gain + shift for plane in self.stem.apply_to_planes(stem_inputs)]
        state, next_states = iter(states), []
        for block in self._plane_blocks:
            tokens, block_states = block.stream_planes(tokens, state)
            next_states += block_states
        output = torch.cat(self.head.apply_to_planes([plane * last_gain for plane in tokens]))
        gate = compute_gate(voxels[:, :, :, self.neighbours - 1 : 1 - self.neighbours])[0, :, :, 1:-1]
        return (output * gate.permute(2, 0, 1, 3)).transpose(1, 2)[None], *next_states


def compute_gate(voxels: Tensor) -> Tensor:
    """Return the output gain for the largest second difference within one voxel."""
    curvature = functional.pad(compute_second_differences(voxels).abs(), [1] * 6)
    for axis in (2, 3, 4):  # several times faster than max_pool3d
        lower, centre, upper = (curvature[(slice(None),) * axis + (slice(n, n - 2 or None),)] for n in range(3))
        curvature = torch.maximum(torch.maximum(lower, centre), upper)
    return compute_output_gain(curvature)


def _copy_by_convolution(plane: Tensor) -> Tensor:
    """Return `plane` unchanged, in onnxruntime's blocked channel layout.

    It adds and multiplies in that layout only the outputs of convolutions, and only if their shapes are equal.
    """
    channel_count = int(plane.shape[1])
    return functional.conv2d(plane, torch.ones(channel_count, 1, 1, 1, device=plane.device), groups=channel_count)
