"""Samples training pairs of low-resolution patch features and high-resolution residuals."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.random import Generator

from ...errors import ThinSliceError
from ...methods.dictionary import in_plane, through_plane
from ...methods.dictionary.coding import find_textured_patches
from ...models.dictionary_recipe import DictionaryRecipe
from ...models.network_interface import build_residual_matrix
from ...simulator.packing import PackedVolume
from ...volumes.intensity import estimate_foreground_scale
from ...volumes.orientation import Orientation, find_thick_axis, resolve_axis
from ...volumes.resampling import build_bicubic_matrix, resize_planes
from ...volumes.validation import replace_nonfinite
from ...volumes.volume import Volume
from .blocks import simulate_block

_PATCHES_PER_DRAW = 400
_BLOCK_SLICES = 10
_BLOCK_WIDTH = 24
_OFFSETS = np.linspace(-0.7, 0.7, 15)  # positions of the residual, in slices from a patch's centre
_MAX_EMPTY_DRAWS = 50  # consecutive draws without a textured patch


class PatchSamples(NamedTuple):
    """Training patches. Each array has one row per patch, and `targets` holds the residuals."""

    features: np.ndarray
    context: np.ndarray
    targets: np.ndarray


def collect_samples(draw_samples: Callable[[], PatchSamples], count: int, rng: Generator) -> PatchSamples:
    """Call `draw_samples` until there are `count` textured patches, and return them shuffled."""
    batches = []
    patch_count = 0
    empty_draw_count = 0
    while patch_count < count:
        samples = draw_samples()
        is_textured = find_textured_patches(samples.features)
        batches.append([array[is_textured] for array in samples])
        patch_count += is_textured.sum()
        empty_draw_count = 0 if is_textured.any() else empty_draw_count + 1
        if empty_draw_count > _MAX_EMPTY_DRAWS:
            raise build_too_few_patches_error(0, count)
    order = rng.permutation(patch_count)[:count]
    return PatchSamples(*(np.concatenate(column)[order] for column in zip(*batches, strict=True)))


def build_too_few_patches_error(patch_count: int, required_count: int) -> ThinSliceError:
    """Return the error for training data with fewer textured patches than required."""
    return ThinSliceError(
        f"Too few usable patches: the images hold about {patch_count:,} that are not flat, and {required_count:,}"
        " are needed. Add images, or ask for fewer atoms or smaller patches."
    )


def extract_high_resolution_planes(volume: Volume) -> np.ndarray:
    """Return the non-blank planes of `volume` with the highest resolution, divided by the foreground scale."""
    axis = 0 if len(volume.voxels) == 1 else find_thick_axis(volume.grid)
    orientation = Orientation.from_grid(volume.grid, resolve_axis(volume.grid, "axial") if axis is None else axis)
    planes, _ = replace_nonfinite(orientation.to_canonical(volume.voxels))
    planes = planes / np.float32(estimate_foreground_scale(planes))
    foreground_counts = (planes > 0.3).sum((1, 2))
    return planes[foreground_counts >= 0.2 * foreground_counts.max()]


def crop_to_multiple(image: np.ndarray, factor: int) -> np.ndarray:
    """Crop both axes of `image` to multiples of `factor`."""
    return image[: len(image) // factor * factor, : image.shape[1] // factor * factor]


def sample_in_plane_patches(stacks: Sequence[np.ndarray], recipe: DictionaryRecipe, rng: Generator) -> PatchSamples:
    """Degrade one randomly augmented image of `stacks`, and return a sample of its patches."""
    stack = stacks[int(rng.integers(len(stacks)))]
    size = recipe.patch_size
    image = np.rot90(stack[rng.integers(len(stack))], int(rng.integers(4)))[:: rng.choice([-1, 1])]
    image = crop_to_multiple(image[rng.integers(recipe.factor) :, rng.integers(recipe.factor) :], recipe.factor)
    low_resolution = in_plane.downsample_images(image, recipe.factor, recipe.degradation)
    low_resolution += np.float32(recipe.noise * rng.random() ** 2) * rng.standard_normal(
        low_resolution.shape, np.float32
    )
    upsampled = resize_planes(low_resolution, image.shape)
    context = in_plane.extract_brightness_context(upsampled, size)
    # Most background patches are skipped: their noise is textured, but carries no information.
    rows, columns = np.nonzero(rng.random(context.shape[:2]) < np.where(context[..., 0] > -0.7, 1, 0.1))
    selected = rng.permutation(len(rows))[: 2 * _PATCHES_PER_DRAW]
    indices = rows[selected], columns[selected]
    features = in_plane.extract_feature_windows(upsampled, size)[indices]
    targets = sliding_window_view(image - upsampled, (size, size))[indices]
    return PatchSamples(features.reshape(-1, 4 * size**2), context[indices], targets.reshape(-1, size**2))


def build_residual_basis() -> tuple[np.ndarray, np.ndarray]:
    """Return two matrices: residual at `_OFFSETS` to orthonormal basis, and that basis to cosine coefficients."""
    residual_matrix = build_residual_matrix(3, 1 + _OFFSETS, through_plane.COEFFICIENT_COUNT)
    weighted = residual_matrix.reshape(len(_OFFSETS), 3, -1)[:, 1]
    roots = np.sqrt(weighted[:, :1])
    orthonormal, triangle = np.linalg.qr(weighted / roots)
    return orthonormal * roots / 3, 3 * np.linalg.inv(triangle)


def sample_through_plane_patches(
    corpus: Sequence[PackedVolume], shape: through_plane.PatchShape, recipe: DictionaryRecipe, rng: Generator
) -> PatchSamples:
    """Simulate thick slices on one random block of `corpus`, and return a sample of its patches."""
    volume = corpus[int(rng.integers(len(corpus)))]
    axes = rng.permutation(3)
    if shape.flat:  # the thick axis only indexes further images
        axes = np.insert(axes[axes != np.argmax(volume.spacing)], 1, np.argmax(volume.spacing))
    block_size = (3 if shape.flat else _BLOCK_WIDTH // 2 + shape.input_shape[1], _BLOCK_WIDTH + shape.input_shape[2])
    block = simulate_block(volume, axes, (_BLOCK_SLICES, *block_size), recipe.noise, rng)
    windows = sliding_window_view(block.low_resolution, shape.input_shape)
    centre_slices = np.arange(len(windows)) + through_plane.PATCH_DEPTH // 2
    sample_positions = (centre_slices[:, None] + _OFFSETS - block.positions[0]) / (
        block.positions[1] - block.positions[0]
    )
    sampling = build_bicubic_matrix(len(block.positions), sample_positions.ravel()).reshape(
        len(centre_slices), len(_OFFSETS), -1
    )
    coefficients = np.tensordot((build_residual_basis()[0].T @ sampling).astype(np.float32), block.residual, 1)
    targets = sliding_window_view(
        coefficients[:, :, shape.margins[0] :, shape.margins[1] :], shape.output_shape, (2, 3)
    )
    indices = tuple(rng.integers(size, size=_PATCHES_PER_DRAW) for size in windows.shape[:3])
    features, context = through_plane.extract_features_and_context(windows[indices], block.geometry)
    return PatchSamples(features, context, np.moveaxis(targets, 1, -1)[indices].reshape(_PATCHES_PER_DRAW, -1))
