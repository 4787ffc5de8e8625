"""In-plane enlargement by 2 or 4 with a joint sparse dictionary, as in its paper."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...models.dictionary_recipe import DictionaryRecipe
from ...progress import ProgressCallback, ignore_progress
from ...volumes.intensity import estimate_foreground_scale
from ...volumes.parallel import get_core_count, map_parallel
from ...volumes.resampling import compute_centered_positions, resize_planes
from ...volumes.slice_model import SliceModel
from .coding import Arrays, predict_residual
from .patches import average_overlapping_patches, compute_padding

_FILTER_RADIUS = 2
_PATCHES_AT_ONCE = 16_000
_MAX_INTENSITY = 8  # normalized intensity


def _build_downsampling_matrix(count: int, factor: int, degradation: str) -> np.ndarray:
    profile = SliceModel(factor, factor, degradation)
    return profile.build_forward_matrix(count, compute_centered_positions(count, count * factor, 1 / factor)).astype(
        np.float32
    )


def downsample_images(images: np.ndarray, factor: int, degradation: str) -> np.ndarray:
    """Downsample `images`, whose sides are multiples of `factor`. The `degradation` "fourier" truncates k-space."""
    rows, columns = (_build_downsampling_matrix(size // factor, factor, degradation) for size in images.shape[-2:])
    return rows @ images @ columns.T


def extract_feature_windows(enlarged: np.ndarray, size: int) -> np.ndarray:
    """Return a view (row, column, filter, y, x) of the first and second differences along both axes."""
    padded = np.pad(enlarged, _FILTER_RADIUS, "edge")
    horizontal = padded[2:-2]
    vertical = padded[:, 2:-2]
    filtered = [
        horizontal[:, 3:-1] - horizontal[:, 1:-3],
        vertical[3:-1] - vertical[1:-3],
        horizontal[:, 4:] + horizontal[:, :-4] - 2 * enlarged,
        vertical[4:] + vertical[:-4] - 2 * enlarged,
    ]
    return np.moveaxis(sliding_window_view(np.stack(filtered), (size, size), (1, 2)), 0, 2)


def extract_brightness_context(enlarged: np.ndarray, size: int) -> np.ndarray:
    """Return each patch's context for the unrolled solver, as (row, column, 1)."""
    return 2 * sliding_window_view(enlarged, (size, size))[..., size // 2, size // 2, None] - 1


def enlarge_images(
    images: np.ndarray,
    recipe: DictionaryRecipe,
    arrays: Arrays,
    solver: str,
    progress: ProgressCallback = ignore_progress,
) -> np.ndarray:
    """Return `images`, shaped (image, row, column), enlarged by `recipe.factor` and back-projected."""
    factor = recipe.factor
    size = recipe.patch_size
    stride = size - recipe.overlap
    scale = np.float32(estimate_foreground_scale(images))
    shape = (images.shape[1] * factor, images.shape[2] * factor)
    band_height = max(_PATCHES_AT_ONCE * stride // shape[1], 4 * size // stride) * stride
    padding = [compute_padding(extent, size, stride) for extent in shape]
    result = resize_planes(images, shape)

    def enhance_image(index: int) -> None:
        padded = np.pad(np.clip(result[index] / scale, -_MAX_INTENSITY, _MAX_INTENSITY), padding, "edge")
        windows, context = (
            view(padded, size)[::stride, ::stride] for view in (extract_feature_windows, extract_brightness_context)
        )
        for top in range(0, shape[0], band_height):
            height = min(band_height, shape[0] - top)
            rows = slice(top // stride, (top + height + size - stride - 1) // stride + 1)
            features = windows[rows].reshape(-1, 4 * size * size)
            residuals = predict_residual(features, context[rows].reshape(-1, 1), arrays, solver).reshape(
                -1, windows.shape[1], size, size
            )
            result[index, top : top + height] += scale * average_overlapping_patches(
                residuals, (stride, stride), (height, shape[1])
            )
        _back_project(result[index], images[index], factor, recipe.degradation, recipe.back_projections)

    for done_count, _ in enumerate(map_parallel(enhance_image, range(len(images)), get_core_count()), 1):
        progress(done_count / len(images))
    return result


def _back_project(enlarged: np.ndarray, image: np.ndarray, factor: int, degradation: str, iteration_count: int) -> None:
    """Back-project `enlarged` in place. Iterations are linear, so they run at low resolution and are upsampled once."""
    forward_matrices = [_build_downsampling_matrix(size, factor, degradation) for size in image.shape]
    # Use the adjoint: interpolating the residual would add frequencies that it lacks.
    adjoints = [factor * matrix.T for matrix in forward_matrices]
    rows, columns = map(np.matmul, forward_matrices, adjoints)
    residual = image - forward_matrices[0] @ enlarged @ forward_matrices[1].T
    total = np.zeros_like(image)
    for _ in range(iteration_count):
        total += residual
        residual -= rows @ residual @ columns.T
    enlarged += adjoints[0] @ total @ adjoints[1].T
