"""Estimation of an interleave artifact from the slices themselves.

Each slice is fitted to its two neighbours by four parameters: gain, row shift, column shift and rotation. Anatomy
changes these fits smoothly from slice to slice, and differently in each part of the plane. Passes make them periodic,
and alike over the whole plane.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..volumes.intensity import IntensityNormalizer
from .interleaving import InterleaveArtifact

_MIN_SLICES = 10
_MAX_SLICES = 40
_MIN_SLICES_PER_COEFFICIENT = 4
_COARSE_SPACING_MM = 2.0  # the estimate needs no finer detail
_BLOCK_COUNT = 4  # along each in-plane axis
_RESIDUAL_SCALE = 0.08  # normalized intensity; larger residuals are anatomy, and are down-weighted
# A model is a set of harmonics, named by their period in slices. Four passes have the harmonics 4 and 2.
_MODELS_BY_PASS_COUNT: dict[int, Sequence[tuple[int, ...]]] = {4: [(4, 2), (2,)], 3: [(3,)], 2: [(2,)]}
# The first one that fits is used. (3, 2) covers a difference of odd and even slices within three passes.
_UNKNOWN_PASS_MODELS: Sequence[tuple[int, ...]] = [(4, 2), (3, 2), (3,), (2,)]
# In standard errors. A correction ramps from 0 to 1 over `_RAMP_WIDTH`.
_SCREENING_SCORE = 2.5
_DETECTION_SCORE = 3.5  # for the most significant parameter of a harmonic
_SHORT_STACK_PENALTY = 60  # added to that, divided by the squared degrees of freedom: few slices give a noisy error
_INCLUSION_SCORE = 2.0  # for its other parameters
_RAMP_WIDTH = 1.5
_MIN_PARAMETERS = np.array([0.005, 0.06, 0.06, 0.001])  # gain, mm, mm, radians
_MAX_PARAMETERS = np.array([0.25, 5, 5, 0.1])  # larger values come from the object, not from interleaving
_MAX_ITERATIONS = 8


class _CoarseStack(NamedTuple):
    slices: np.ndarray  # normalized and binned
    spacing_mm: tuple[float, ...]
    origin_mm: np.ndarray  # from the scan's first voxel
    first_index: int  # in the scan


class _SliceFits(NamedTuple):
    """The second differences, along the slice axis, of the slices' least-squares parameters."""

    values: np.ndarray  # (slice, parameter)
    block_deviations: np.ndarray  # (slice, block, parameter): each in-plane block's influence on `values`
    weights: np.ndarray  # (slice, parameter)


def estimate_interleave_artifact(
    voxels: np.ndarray, in_plane_spacing_mm: tuple[float, ...], normalizer: IntensityNormalizer, pass_count: int = 0
) -> InterleaveArtifact:
    """Estimate the artifact in `voxels`, shaped (slice, row, column), for `pass_count` passes or, if 0, for any.

    Only components that are significant against the anatomical variation are kept, so a clean scan is unchanged.
    """
    stack = _downsample_slices(voxels, in_plane_spacing_mm, normalizer)
    if stack is None:
        return InterleaveArtifact()
    mass = np.maximum(stack.slices.mean(0), 0) + 1e-9
    pivot = np.array([np.average(np.arange(n), weights=mass.sum(1 - axis)) for axis, n in enumerate(mass.shape)])
    pivot *= stack.spacing_mm
    fits = _fit_slices(stack.slices, stack.spacing_mm, pivot)
    for periods in _MODELS_BY_PASS_COUNT.get(pass_count, _UNKNOWN_PASS_MODELS):
        if len(stack.slices) < _MIN_SLICES_PER_COEFFICIENT * len(_list_coefficient_periods(periods)):
            continue
        step, variance = _fit_harmonics(fits, periods)
        scores = _compute_scores(step, variance, periods) * (_pool_squares(step, periods) > (_MIN_PARAMETERS / 2) ** 2)
        is_present = scores.max(1) > _SCREENING_SCORE
        # Four passes need not differ between odd and even slices. Known passes may differ in either harmonic.
        is_candidate = is_present.any() if pass_count else is_present[0] if 4 in periods else is_present.all()
        if is_candidate and (artifact := _refine_estimate(stack, pivot, periods, step)):
            return artifact
    return InterleaveArtifact()


def _refine_estimate(
    stack: _CoarseStack, pivot: np.ndarray, periods: tuple[int, ...], initial_step: np.ndarray
) -> InterleaveArtifact:
    """Iterate from `initial_step`, shaped (coefficient, parameter), and keep the significant components."""
    estimate = initial_step.copy()
    step = initial_step
    step_scale = np.ones_like(step)
    for _ in range(_MAX_ITERATIONS):  # dissimilar neighbours shorten a step, by a factor that the next step reveals
        previous_step = step
        if (np.abs(estimate) > _MAX_PARAMETERS).any():
            return InterleaveArtifact()
        corrected = _build_artifact(estimate, periods, pivot).correct_voxels(stack.slices, stack.spacing_mm, 0)
        step, variance = _fit_harmonics(_fit_slices(corrected, stack.spacing_mm, pivot), periods)
        step_scale = np.clip(
            step_scale * previous_step * (previous_step - step) / (np.square(previous_step - step) + 1e-18), 1, 4
        )
        estimate += step_scale * step
        if (np.abs(step) < _MIN_PARAMETERS / 10).all():
            break
    size_scores = _DETECTION_SCORE * np.sqrt(_pool_squares(estimate, periods)) / _MIN_PARAMETERS
    scores = _compute_scores(initial_step, variance, periods)
    degrees_of_freedom = len(stack.slices) - 4 - len(estimate)
    threshold = _DETECTION_SCORE + _SHORT_STACK_PENALTY / degrees_of_freedom**2
    detection = _apply_ramp(np.minimum(scores, size_scores).max(1), threshold)
    if 4 in periods:
        detection = np.maximum(detection, detection[0])
    # A detection lowers the significance that the other parameters need, but not their minimum size.
    size_weights = _apply_ramp(size_scores, _DETECTION_SCORE)
    estimate *= np.minimum(detection[:, None] * _apply_ramp(scores, _INCLUSION_SCORE), size_weights)
    estimate *= _pool_squares(estimate, periods) > (_MIN_PARAMETERS / 4) ** 2  # not worth resampling the slices
    artifact_pivot = pivot + stack.origin_mm
    pass_count = periods[0] if detection[0] else periods[-1]
    return _build_artifact(estimate, periods, artifact_pivot, stack.first_index, pass_count)


def _apply_ramp(scores: np.ndarray, start: float) -> np.ndarray:
    return np.clip((scores - start) / _RAMP_WIDTH, 0, 1)


def _list_coefficient_periods(periods: tuple[int, ...]) -> np.ndarray:
    """Return the period of each coefficient. A harmonic has a cosine and, unless its period is 2, a sine."""
    return np.array([period for period in periods for _ in range(min(period - 1, 2))])


def _build_basis(periods: tuple[int, ...], indices: np.ndarray) -> np.ndarray:
    """Return the harmonics at the slice `indices`, shaped (slice, coefficient)."""
    functions = (np.cos, np.sin)
    return np.stack([wave(2 * np.pi * indices / period) for period in periods for wave in functions[: period - 1]], 1)


def _pool_squares(coefficients: np.ndarray, periods: tuple[int, ...]) -> np.ndarray:
    """Return, for each of `coefficients`, the mean square over its harmonic, which is independent of the phase."""
    coefficient_periods = _list_coefficient_periods(periods)
    is_same = coefficient_periods == coefficient_periods[:, None]
    return is_same @ np.square(coefficients) / is_same.sum(1, keepdims=True)


def _compute_scores(coefficients: np.ndarray, variance: np.ndarray, periods: tuple[int, ...]) -> np.ndarray:
    """Return the amplitude of each coefficient's harmonic in standard errors."""
    return np.sqrt(_pool_squares(coefficients, periods) / (_pool_squares(np.sqrt(variance), periods) + 1e-24))


def _build_artifact(
    coefficients: np.ndarray, periods: tuple[int, ...], pivot: np.ndarray, first_index: int = 0, pass_count: int = 1
) -> InterleaveArtifact:
    """Return the artifact of a scan, in which the harmonics of `coefficients` start at slice `first_index`."""
    parameters = _build_basis(periods, np.arange(math.lcm(*periods)) - first_index) @ coefficients
    gains, row_shifts_mm, column_shifts_mm, rotations_radians = parameters.T.tolist()
    translations_mm = tuple(zip(row_shifts_mm, column_shifts_mm, strict=True))
    pivot_mm = float(pivot[0]), float(pivot[1])
    return InterleaveArtifact(tuple(gains), translations_mm, tuple(rotations_radians), pivot_mm, pass_count)


def _downsample_slices(
    voxels: np.ndarray, in_plane_spacing_mm: tuple[float, ...], normalizer: IntensityNormalizer
) -> _CoarseStack | None:
    """Return the region with the most foreground, or None if it is too small.

    The bins start at the foreground's bounding box, so cropping the background has no effect.
    """
    foreground_counts = normalizer.compute_foreground_mask(voxels[:, ::4, ::4]).sum((1, 2))
    full_indices = np.flatnonzero(foreground_counts >= 0.3 * foreground_counts.max())
    first = int(max(full_indices[0], (full_indices[0] + full_indices[-1] - _MAX_SLICES) // 2))
    block = voxels[first : full_indices[-1] + 1][:_MAX_SLICES]
    foreground = normalizer.compute_foreground_mask(block.mean(0))
    if len(block) < _MIN_SLICES or not foreground.any():
        return None
    spacing_mm = []
    origin_mm = []
    for axis, step_mm in enumerate(in_plane_spacing_mm):
        bin_size = max(round(_COARSE_SPACING_MM / step_mm), 1)
        indices: list[int] = np.flatnonzero(foreground.any(1 - axis)).tolist()
        start = indices[0] - min(indices[0] // bin_size, 2) * bin_size
        bin_count = (min(indices[-1] + 1 + 3 * bin_size, foreground.shape[axis]) - start) // bin_size
        if bin_count < 2 * _BLOCK_COUNT:
            return None
        rows = block.swapaxes(1, axis + 1)[:, start : start + bin_count * bin_size]
        block = (
            sum((rows[:, n::bin_size] for n in range(1, bin_size)), rows[:, ::bin_size]).swapaxes(1, axis + 1)
            / bin_size
        )
        spacing_mm.append(bin_size * step_mm)
        origin_mm.append((start + (bin_size - 1) / 2) * step_mm)
    return _CoarseStack(normalizer.normalize(block), tuple(spacing_mm), np.array(origin_mm), first)


def _fit_slices(slices: np.ndarray, spacing_mm: tuple[float, ...], pivot: np.ndarray) -> _SliceFits:
    """Fit each of `slices` to its neighbours by one robust least-squares step."""
    row_mm, column_mm = (
        np.arange(n, dtype=np.float32) * mm - float(pivot_mm)
        for n, mm, pivot_mm in zip(slices.shape[1:], spacing_mm, pivot, strict=True)
    )
    residual = (2 * slices[1:-1] - slices[:-2] - slices[2:]) / 4
    mean = slices[1:-1] - residual
    row_gradient, column_gradient = np.gradient(mean, *spacing_mm, axis=(1, 2))
    terms = [
        mean,
        -row_gradient,
        -column_gradient,
        row_gradient * column_mm - column_gradient * row_mm[:, None],
        residual,
    ]
    blocks = np.stack([_split_into_blocks(term) for term in terms], 2)  # (slice, block, term, pixel)
    weighted = blocks[:, :, :4] / (1 + np.square(blocks[:, :, 4:] / _RESIDUAL_SCALE))
    products = (weighted @ blocks.swapaxes(2, 3)).astype(float)
    block_normals, block_targets = products[..., :4], products[..., 4:]
    normals = block_normals.sum(1, keepdims=True)
    inverses = np.linalg.pinv(normals, 1e-9)
    parameters = inverses @ block_targets.sum(1, keepdims=True)
    deviations = inverses @ (block_targets - block_normals @ parameters)
    precisions = np.diagonal(normals[1:-1, 0], axis1=1, axis2=2) + 1e-12
    weights = precisions * np.hanning(len(precisions) + 2)[1:-1, None] ** 0.5
    values, block_deviations = (-np.diff(part[..., 0], 2, axis=0) / 4 for part in (parameters, deviations))
    return _SliceFits(values[:, 0], block_deviations, weights / weights.sum(0))


def _split_into_blocks(planes: np.ndarray) -> np.ndarray:
    """Return `planes` as a grid of equal blocks, shaped (plane, block, pixel). Remaining pixels are dropped."""
    height, width = (size // _BLOCK_COUNT for size in planes.shape[1:])
    grid = planes[:, : height * _BLOCK_COUNT, : width * _BLOCK_COUNT].reshape(
        -1, _BLOCK_COUNT, height, _BLOCK_COUNT, width
    )
    return grid.swapaxes(2, 3).reshape(len(planes), _BLOCK_COUNT**2, -1)


def _fit_harmonics(fits: _SliceFits, periods: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return the coefficients of the harmonics `periods` and their variances, both shaped (coefficient, parameter).

    The variance is the larger of two estimates: from the scatter between slices, and from that between blocks.
    """
    slice_count = len(fits.values)
    response = np.sin(np.pi / _list_coefficient_periods(periods)) ** 4  # of the two second differences
    design = _build_basis(periods, np.arange(slice_count) + 2) * response
    root_weights = np.sqrt(fits.weights.T)
    estimator = np.linalg.pinv(root_weights[:, :, None] * design) * root_weights[:, None]
    coefficients = np.einsum("pcs,sp->cp", estimator, fits.values)
    scatter = (fits.weights * np.square(fits.values - design @ coefficients)).sum(0)
    scatter *= slice_count / (slice_count - len(coefficients))
    slice_variance = (
        4 * response[:, None] ** 0.5 * scatter * np.square(estimator).sum(2).T
    )  # adjacent values share slices
    block_variance = np.square(np.einsum("pcs,sbp->cpb", estimator, fits.block_deviations)).sum(2)
    return coefficients, np.maximum(slice_variance, block_variance)
