"""Encodes a volume for the report as independently compressed bricks, which `volume_store.js` decodes on demand.

A brick is a zlib stream in base64. It holds a bit mask of the omitted voxels, then the byte planes, least significant
first, of its zigzag-coded residuals. Those are the differences, along each of `difference_axes` in turn, of
`round((voxel - offset) / step)`. The arithmetic is modulo 2 ** 32.
"""

import base64
import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from ..volumes.face import FaceRegion
from ..volumes.parallel import get_core_count, map_parallel
from ..volumes.volume import Volume

BRICK_SIZE = 32
_MAX_CODE = 2**30
_SAMPLE_BRICK_COUNT = 64
_PREDICTORS = ((0, 1, 2), (1, 2), (0, 2), (0, 1), (0, 0), (1, 1), (2, 2))  # candidates for `difference_axes`

Brick = tuple[slice, ...]


@dataclass(frozen=True)
class VolumeEncoder:
    """Quantizes `volume` to multiples of `step` from `offset`, omitting non-finite voxels and those in `face`."""

    volume: Volume
    step: float
    offset: float = 0
    face: FaceRegion | None = None
    difference_axes: tuple[int, ...] = (0, 1, 2)

    def choose_predictor(self) -> "VolumeEncoder":
        """Return the encoder whose `difference_axes` compress a sample of the bricks best."""
        best_index = int(self._estimate_sizes(_PREDICTORS).argmin())
        return replace(self, difference_axes=_PREDICTORS[best_index])

    def estimate_bytes(self) -> float:
        """Return the encoded size, extrapolated from a seeded sample of the bricks."""
        return float(self._estimate_sizes([self.difference_axes])[0])

    def _estimate_sizes(self, predictors: Sequence[tuple[int, ...]]) -> np.ndarray:
        """Return the extrapolated size in bytes with each of `predictors` as the difference axes."""

        def measure_brick(brick: Brick) -> list[int]:
            codes, omitted = self._quantize_brick(brick)
            return [len(_compress_codes(codes, omitted, axes)) for axes in predictors]

        bricks = self._list_bricks()
        indices = np.random.default_rng(0).permutation(len(bricks))[:_SAMPLE_BRICK_COUNT]
        sizes = list(map_parallel(measure_brick, [bricks[index] for index in indices], get_core_count()))
        return len(bricks) * np.mean(sizes, 0)

    def encode(self) -> dict[str, Any]:
        """Return the geometry, the quantization and the bricks in C order, as JSON data."""
        grid = self.volume.grid
        return {
            "shape": grid.shape,
            "origin": grid.origin.tolist(),
            "worldToIndex": np.linalg.inv(grid.axis_vectors).T.tolist(),
            "step": self.step,
            "offset": self.offset,
            "differenceAxes": self.difference_axes,
            "bricks": list(map_parallel(self._encode_brick, self._list_bricks(), get_core_count())),
        }

    def _list_bricks(self) -> list[Brick]:
        starts = product(*(range(0, size, BRICK_SIZE) for size in self.volume.voxels.shape))
        return [tuple(slice(start, start + BRICK_SIZE) for start in corner) for corner in starts]

    def _encode_brick(self, brick: Brick) -> str:
        return _compress_codes(*self._quantize_brick(brick), self.difference_axes)

    def _quantize_brick(self, brick: Brick) -> tuple[np.ndarray, np.ndarray]:
        """Return the integer codes of `brick`, and the mask of its omitted voxels."""
        block = self.volume.crop_to_bbox(brick)
        omitted = ~np.isfinite(block.voxels)
        if self.face:
            omitted |= self.face.compute_mask(block.grid)
        scaled = np.subtract(block.voxels, self.offset, dtype=float) / self.step
        scaled[omitted] = 0
        return np.rint(scaled.clip(-_MAX_CODE, _MAX_CODE)).astype(np.int32, order="C"), omitted


def _compress_codes(codes: np.ndarray, omitted: np.ndarray, difference_axes: tuple[int, ...]) -> str:
    residuals = codes
    for axis in difference_axes:
        residuals = np.diff(residuals, axis=axis, prepend=np.int32(0))
    zigzag = ((residuals << 1) ^ (residuals >> 31)).ravel().view(np.uint32)
    planes = [(zigzag >> shift).astype(np.uint8) for shift in range(0, int(zigzag.max()).bit_length(), 8)]
    compressor = zlib.compressobj(strategy=zlib.Z_RLE)  # residuals are noise, in which longer matches are rare
    stream = b"".join(
        compressor.compress(part.tobytes()) + compressor.flush(zlib.Z_BLOCK)  # one Huffman table for each part
        for part in (np.packbits(omitted.ravel(), bitorder="little"), *planes)
    )
    return base64.b64encode(stream + compressor.flush()).decode()


def choose_step(intensity_range: float, level_count: int) -> float:
    """Return the largest power of two that divides `intensity_range` into at least `level_count` levels."""
    return 2.0 ** math.floor(math.log2(abs(intensity_range) / level_count))
