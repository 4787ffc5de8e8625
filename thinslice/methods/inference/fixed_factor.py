"""Inference with a network that has a fixed factor and tile size, as the published ones do."""

from itertools import product

import numpy as np

from ...models.cards import FixedFactorSpec
from ...models.runtime import Runtime
from ...volumes.parallel import map_parallel
from ...volumes.resampling import apply_through_plane_matrix, build_bspline_matrix, compute_centered_positions
from ..interpolation import interpolate_slices
from ..method import MethodInput
from .tiling import find_foreground_extent

_MARGIN = 4  # pixels around the foreground: the receptive radius of the published generator's convolutions


def upsample_fixed_factor(
    voxels: np.ndarray, method_input: MethodInput, tiles: FixedFactorSpec, runtime: Runtime
) -> np.ndarray:
    """Return the slices at `method_input.positions`.

    The network's input matches its training data: sagittal planes, superior up, scaled to [0, 1].
    """
    factor = tiles.factor
    size = tiles.size
    minimum = voxels.min()
    intensity_range = np.ptp(voxels) or np.float32(1)
    pad_counts = [max(tile - extent, 0) for tile, extent in zip(size, voxels.shape, strict=False)]
    padding = [(n // 2, n - n // 2) for n in pad_counts]
    positions = compute_centered_positions(len(voxels), factor * len(voxels), 1 / factor)
    result = interpolate_slices("bicubic", voxels, positions)

    def upsample_plane(index: int) -> None:
        planes = np.moveaxis(voxels[::-1, :, index : index + 1], 2, 0)
        if extent := find_foreground_extent(method_input.normalizer.normalize(planes)):
            region = [
                slice(max(low - 1, 0), min(high + 2, n))
                for (low, high), n in zip(extent, planes.shape[1:], strict=True)
            ]
            box = [(part.start + before, part.stop + before) for part, (before, _) in zip(region, padding, strict=True)]
            padded = np.pad((planes - minimum) / intensity_range, [(0, 0), *padding], "symmetric")
            enlarged = _run_tiled(padded, box, size, factor, runtime)
            rows = slice(region[0].start * factor, region[0].stop * factor)
            result[::-1][rows, region[1], index : index + 1] = np.moveaxis(enlarged * intensity_range + minimum, 0, 2)

    indices = range(voxels.shape[2])
    for done_count, _ in enumerate(map_parallel(upsample_plane, indices, runtime.thread_count), 1):
        method_input.progress(done_count / len(indices))
    if len(positions) == len(method_input.positions) and np.allclose(positions, method_input.positions, atol=1e-3):
        return result
    return apply_through_plane_matrix(
        build_bspline_matrix(len(result), (method_input.positions - positions[0]) * factor), result
    )


def _compute_tile_starts(extent: int, tile: int) -> list[int]:
    """Return the start indices of evenly spaced tiles that overlap by at least a quarter."""
    return np.linspace(0, extent - tile, -(-(extent - tile) // (tile * 3 // 4)) + 1).round().astype(int).tolist()


def _run_tiled(
    planes: np.ndarray, box: list[tuple[int, int]], size: tuple[int, int], factor: int, runtime: Runtime
) -> np.ndarray:
    """Return the region `box` of the enlarged `planes`. Overlapping tiles are blended with a Hann window."""
    total = np.zeros((len(planes), planes.shape[1] * factor, planes.shape[2]), np.float32)
    weight = np.zeros(total.shape[1:], np.float32)
    window = np.outer(*(np.hanning(n + 2)[1:-1] for n in (size[0] * factor, size[1]))).astype(np.float32)
    for top, left in product(*map(_compute_tile_starts, planes.shape[1:], size)):
        local = [(low - start, high - start) for (low, high), start in zip(box, (top, left), strict=True)]
        if any(high <= 0 or low >= n for (low, high), n in zip(local, size, strict=True)):
            continue
        crop = np.array(
            [(max(low - _MARGIN, 0), min(high + _MARGIN, n)) for (low, high), n in zip(local, size, strict=True)]
        )
        tiles = np.ascontiguousarray(planes[:, None, top : top + size[0], left : left + size[1]])
        prediction = runtime.run(tiles, crop.ravel().astype(np.int64))[0][:, 0]
        (y0, y1), (x0, x1) = crop * [[factor], [1]]
        region = np.s_[top * factor + y0 : top * factor + y1, left + x0 : left + x1]
        total[:, region[0], region[1]] += prediction * window[y0:y1, x0:x1]
        weight[region] += window[y0:y1, x0:x1]
    rows = slice(box[0][0] * factor, box[0][1] * factor)
    columns = slice(*box[1])
    return total[:, rows, columns] / weight[rows, columns]
