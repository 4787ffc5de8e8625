"""Inference plane by plane, for a network that carries its context as state and so computes no plane twice.

Each step covers only the bounding box of the foreground near its planes. The boxes depend on the scan alone, so the
result is the same on any device and for any number of concurrent streams.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...models.network_interface import FEATURE_RADIUS, InputSpec
from .tiling import Tile, TileRange, find_slice_runs, generate_tiles, trim_tile

_PLANES_PER_BOX = 16  # fewer fit the head more closely, but a GPU replans for each new shape

type Predict = Callable[..., Sequence[np.ndarray]]


class Stream(NamedTuple):
    """Consecutive steps of one network. The first `warm_up_count` only fill its state."""

    steps: Sequence[Tile]
    warm_up_count: int


def plan_streams(foreground: np.ndarray, input_spec: InputSpec, stream_count: int) -> Iterator[list[Stream]]:
    """Yield groups of up to `stream_count` streams that cover `foreground`, a mask shaped (plane, slice, pixel).

    The streams of one group predict different planes, so they may run concurrently.
    """
    step = input_spec.planes
    lag = input_spec.neighbours - FEATURE_RADIUS
    warm_up_count = math.ceil(2 * lag / step)
    box_depth = step * math.ceil(_PLANES_PER_BOX / step)
    depth = step + 2 * input_spec.neighbours
    for run in find_slice_runs(foreground.any(0)):
        in_run = np.isin(np.arange(foreground.shape[1]), run)[:, None]
        occupied = np.flatnonzero(foreground[:, run[0] : run[-1] + 1].any((1, 2)))
        starts = range(occupied[0], occupied[-1] + 1, box_depth)
        projections = [foreground[start : start + box_depth + lag].any(0) & in_run for start in starts]
        for slices, pixels in generate_tiles(np.any(projections, 0), input_spec.multiples, input_spec.halos, depth):
            boxes = [trim_tile(slices, pixels, projection) for projection in projections]
            steps = [
                Tile(first, *boxes[max(first - starts.start, 0) // box_depth])
                for first in range(starts.start - step * warm_up_count, starts.stop, step)
            ]
            yield _split_steps(steps, warm_up_count, stream_count)


def _split_steps(steps: Sequence[Tile], warm_up_count: int, stream_count: int) -> list[Stream]:
    """Split `steps` into streams of about equal work. Each repeats the last steps of the one before as its warm-up."""
    stream_count = max(min(stream_count, len(steps) // (2 * warm_up_count + 1)), 1)
    work = np.cumsum([0, *(step.slices.length * step.pixels.length for step in steps)])
    repeated_work = warm_up_count * np.median(np.diff(work))
    share = (work[-1] + (stream_count - 1) * repeated_work) / stream_count
    streams: list[Stream] = []
    start = 0
    while start + warm_up_count < len(steps):
        stop = int(np.abs(work - work[start] - share).argmin()) if len(streams) + 1 < stream_count else len(steps)
        stop = max(stop, start + warm_up_count + 1)
        streams.append(Stream(steps[start:stop], warm_up_count))
        start = stop - warm_up_count
    return streams


def run_stream(
    stream: Stream, planes: np.ndarray, input_spec: InputSpec, predict: Predict
) -> Iterator[tuple[Tile, np.ndarray]]:
    """Yield each step after the warm-up with its coefficients. `planes` is shaped (plane, slice, pixel)."""
    previous = stream.steps[0]
    states: Sequence[np.ndarray] = [
        np.zeros((1, channels, previous.slices.length, previous.pixels.length), np.float32)
        for channels in input_spec.states
    ]
    for index, step in enumerate(stream.steps):
        if (step.slices.input, step.pixels.input) != (previous.slices.input, previous.pixels.input):
            states = [_move_state(state, previous, step) for state in states]
        coefficients, *states = predict(step.extract_input(planes, input_spec), *states)
        previous = step
        if index >= stream.warm_up_count:
            yield step, coefficients


def _move_state(state: np.ndarray, source: Tile, target: Tile) -> np.ndarray:
    """Return `state`, which covers the box of `source`, on the box of `target`. It is zero outside both."""
    moved = np.zeros((*state.shape[:2], target.slices.length, target.pixels.length), np.float32)
    moved[..., _find_overlap(target.slices, source.slices), _find_overlap(target.pixels, source.pixels)] = state[
        ..., _find_overlap(source.slices, target.slices), _find_overlap(source.pixels, target.pixels)
    ]
    return moved


def _find_overlap(extent: TileRange, other: TileRange) -> slice:
    """Return the part of `extent.input` that `other.input` covers, relative to the start of the former."""
    return slice(max(other.input.start - extent.input.start, 0), max(other.input.stop - extent.input.start, 0))
