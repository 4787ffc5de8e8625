"""Tiling of through-plane images into tiles of bounded size that skip the background."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...models.network_interface import InputSpec

_BACKGROUND_THRESHOLD = 0.1  # normalized intensity; the mean of a block of pure noise stays below it
_BLOCK_SIZE = 4  # pixels
_MARGINS = (2, 4)  # slices and pixels of background around the foreground, over which the residual fades out
MIN_TILE_SLICES = 3  # a second difference needs three
_MAX_TILE_SLICES = 72
_MAX_AREA_RATIO = 1.25  # maximum ratio of a shared shape's area to the tile's own
_MAX_TILE_VOXELS = 360_000  # bounds each thread's memory


class TileRange(NamedTuple):
    """A tile's extent along one axis."""

    input: slice  # what the method reads
    output: slice  # what the method predicts
    blend_weights: np.ndarray  # the prediction's weight along `output`

    @property
    def length(self) -> int:
        """The length of `input`."""
        return self.input.stop - self.input.start

    def expand_input(self, length: int, size: int) -> "TileRange":
        """Return the range with `input` extended to `length`, within an axis of `size`."""
        start = min(self.input.start, size - length)
        return self._replace(input=slice(start, start + length))

    @property
    def output_in_input(self) -> slice:
        """`output` relative to the start of `input`."""
        return slice(self.output.start - self.input.start, self.output.stop - self.input.start)


class Tile(NamedTuple):
    """The region that one call of a method predicts."""

    first_plane: int
    slices: TileRange
    pixels: TileRange

    def extract_input(self, planes: np.ndarray, input_spec: InputSpec) -> np.ndarray:
        """Return a batch of the tile's part of `planes` with its neighbours. The end planes are repeated outwards."""
        indices = self.first_plane + np.arange(-input_spec.neighbours, input_spec.planes + input_spec.neighbours)
        return planes[np.clip(indices, 0, len(planes) - 1), self.slices.input, self.pixels.input][None]


def find_foreground_blocks(planes: np.ndarray) -> np.ndarray:
    """Return a blockwise foreground mask of `planes`, shaped (plane, slice, pixel) and in normalized intensity."""
    depth, _, width = planes.shape
    slabs = np.stack([planes[start : start + _BLOCK_SIZE].sum(0) for start in range(0, depth, _BLOCK_SIZE)])
    sums = np.add.reduceat(slabs, range(0, width, _BLOCK_SIZE), 2)  # along axis 0, reduceat is much slower
    occupied = np.abs(sums) > _BACKGROUND_THRESHOLD * min(depth, _BLOCK_SIZE) * min(width, _BLOCK_SIZE)
    return occupied.repeat(_BLOCK_SIZE, 2)[:, :, :width].repeat(_BLOCK_SIZE, 0)[:depth]


def find_slice_runs(foreground: np.ndarray) -> list[np.ndarray]:
    """Return the occupied slices of a (slice, pixel) mask, in runs so far apart that their margins never overlap."""
    occupied = np.flatnonzero(foreground.any(1))
    return np.split(occupied, np.flatnonzero(np.diff(occupied) >= 2 * _MARGINS[0]) + 1) if occupied.size else []


def generate_tiles(
    foreground: np.ndarray, multiples: Sequence[int], halos: Sequence[int], depth: int
) -> Iterator[tuple[TileRange, TileRange]]:
    """Yield (slice range, pixel range) tiles that cover `foreground`, a (slice, pixel) mask padded to `multiples`.

    `halos` is the context along each axis, and `depth` the number of planes per tile. Tiles also start on multiples, so
    a compact generator's windows lie where they would in the whole image.
    """
    for run in find_slice_runs(foreground):
        for slices in _split_extent(
            _get_first_and_last(run), len(foreground), multiples[0], halos[0], _MARGINS[0], _MAX_TILE_SLICES
        ):
            max_width = max(_MAX_TILE_VOXELS // depth // (slices.input.stop - slices.input.start), 4 * halos[1])
            extent = _get_first_and_last(np.flatnonzero(foreground[run].any(0)))
            for pixels in _split_extent(extent, foreground.shape[1], multiples[1], halos[1], _MARGINS[1], max_width):
                yield slices.expand_input(max(slices.length, MIN_TILE_SLICES), len(foreground)), pixels


def trim_tile(slices: TileRange, pixels: TileRange, foreground: np.ndarray) -> tuple[TileRange, TileRange]:
    """Return the part of a tile within the bounding box and margins of `foreground`, a (slice, pixel) mask."""
    trimmed_slices = _trim_range(slices, np.flatnonzero(foreground.any(1)), _MARGINS[0], MIN_TILE_SLICES)
    return trimmed_slices, _trim_range(pixels, np.flatnonzero(foreground.any(0)), _MARGINS[1], 1)


def _trim_range(tile_range: TileRange, occupied: np.ndarray, margin: int, min_length: int) -> TileRange:
    """Shrink `tile_range` to within `margin` of the `occupied` indices, but not below `min_length`."""
    first, last = _get_first_and_last(occupied) if occupied.size else (-margin, -margin)
    start = min(max(first + 1 - margin, tile_range.input.start), tile_range.input.stop - min_length)
    stop = min(max(last + margin, start + min_length), tile_range.input.stop)
    low, high = np.clip([tile_range.output.start, tile_range.output.stop], start, stop).tolist()
    return TileRange(slice(start, stop), slice(low, high), _compute_blend_weights(low, high, first, last, margin))


def bucket_tiles_by_shape(tiles: Sequence[Tile], size: Sequence[int]) -> list[Tile]:
    """Expand the inputs of similar `tiles` to one shape and group them, because a GPU replans for each new shape."""
    by_shape: dict[tuple[int, ...], list[Tile]] = {}
    for first, *ranges in sorted(tiles, key=lambda tile: -tile.slices.length * tile.pixels.length):
        tile_shape = tuple(tile_range.length for tile_range in ranges)
        candidates = (shape for shape in by_shape if np.less_equal(tile_shape, shape).all())
        shape = next(
            (shape for shape in candidates if math.prod(shape) <= _MAX_AREA_RATIO * math.prod(tile_shape)), tile_shape
        )
        slices, pixels = map(TileRange.expand_input, ranges, shape, size)
        by_shape.setdefault(shape, []).append(Tile(first, slices, pixels))
    return [tile for bucket in by_shape.values() for tile in bucket]


def find_foreground_extent(planes: np.ndarray) -> list[tuple[int, int]]:
    """Return the (first, last) foreground index along the slice and pixel axes, or [] without foreground."""
    foreground = find_foreground_blocks(planes).max(0)
    return [_get_first_and_last(np.flatnonzero(foreground.any(axis))) for axis in (1, 0) if foreground.any()]


def _get_first_and_last(indices: np.ndarray) -> tuple[int, int]:
    return int(indices[0]), int(indices[-1])


def _split_extent(
    extent: tuple[int, int], size: int, multiple: int, halo: int, margin: int, max_length: int
) -> Iterator[TileRange]:
    first, last = extent
    start = max(first + 1 - margin, 0) // multiple * multiple
    stop = -(-min(last + margin, size) // multiple) * multiple
    tile = multiple * math.ceil((stop - start) / math.ceil((stop - start) / max_length) / multiple)
    for low in range(start, stop, tile):
        high = min(low + tile, stop)
        blend_weights = _compute_blend_weights(low, high, first, last, margin)
        yield TileRange(slice(max(low - halo, start), min(high + halo, stop)), slice(low, high), blend_weights)


def _compute_blend_weights(start: int, stop: int, first: int, last: int, margin: int) -> np.ndarray:
    """Return weights for the indices from `start` to `stop`, which fade out within `margin` of `first` and `last`."""
    outside = np.maximum(first - np.arange(start, stop), np.arange(start, stop) - last)
    return np.clip(2 - 2 * outside / margin, 0, 1).astype(np.float32)
