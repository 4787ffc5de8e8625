"""The update to the first stack's estimate from additional stacks: a spectral blend, then regularized least squares."""

from collections.abc import Sequence
from functools import reduce
from operator import iadd
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.sparse.linalg import LinearOperator, cg

from ...progress import ProgressCallback
from .forward_model import FourierGrid, StackForwardOperator

_ITERATION_COUNT = 6
_PASSBAND_VARIANCE = 0.05  # an estimate's variance in its passband, relative to 1 in its stopband
_CORNER_FREQUENCY = 0.1  # cycles per mm, above which the spectrum of anatomy decays
# The prior standard deviation is _PRIOR_SCALE * gradient ** _EDGE_POWER, in normalized intensity.
_PRIOR_SCALE = 0.2
_MIN_GRADIENT = 0.03
_EDGE_POWER = 0.3


class StackObservation(NamedTuple):
    """One stack's forward operator, data residual and weights, and its own upsampled estimate."""

    operator: StackForwardOperator
    residual: np.ndarray  # observed pixels minus those predicted from the first stack's estimate
    weights: np.ndarray  # one over each pixel's standard error
    noise: float
    difference: np.ndarray | None = None  # spectrum of (its estimate - the first stack's) * confidence


def solve_update(
    fourier_grid: FourierGrid,
    estimate: np.ndarray,
    observations: Sequence[StackObservation],
    progress: ProgressCallback,
) -> np.ndarray:
    """Return the update to add to the first stack's padded `estimate`. `observations[0]` is that stack's."""
    blend = _blend_estimates(observations)
    residuals = [
        observation.residual - observation.operator.simulate_stack(blend, observation.weights > 0)
        for observation in observations
    ]
    blended = fourier_grid.compute_inverse_fft(blend)
    prior_std = _compute_prior_std(fourier_grid, estimate + blended)
    del blend, estimate  # frees memory for the solver
    blended += _solve_least_squares(fourier_grid, prior_std, observations, residuals, progress)
    return blended


def _blend_estimates(observations: Sequence[StackObservation]) -> np.ndarray:
    """Return the spectrum of the mean difference, weighted at each frequency by transfer function and noise."""
    precisions = [
        1
        / (
            np.abs(1 - np.square(observation.operator.frequency_response))
            + _PASSBAND_VARIANCE * (observation.noise / observations[0].noise) ** 2
        )
        for observation in observations
    ]
    total = sum(precisions)
    pairs = zip(precisions[1:], observations[1:], strict=True)
    return sum(precision / total * observation.difference for precision, observation in pairs)  # type: ignore[return-value]


def _compute_prior_spectrum(fourier_grid: FourierGrid, first: StackForwardOperator) -> np.ndarray:
    """Return the prior amplitude spectrum of the error: that of anatomy, in the first stack's stopband."""
    frequencies = (
        cycles / np.float32(mm) for cycles, mm in zip(fourier_grid.frequencies, fourier_grid.grid.spacing, strict=True)
    )
    anatomy = 1 / (1 + sum(map(np.square, frequencies)) / _CORNER_FREQUENCY**2)
    power = anatomy * (np.abs(1 - np.square(first.frequency_response)) + 2 * _PASSBAND_VARIANCE)
    return np.sqrt(power / power.mean())


def _compute_prior_std(fourier_grid: FourierGrid, prior: np.ndarray) -> np.ndarray:
    """Return the prior standard deviation of the error at each voxel, which is largest at edges."""
    squared_gradient = sum(
        np.square(np.gradient(prior, mm, axis=axis)) for axis, mm in enumerate(fourier_grid.grid.spacing.tolist())
    )
    return _PRIOR_SCALE * (_MIN_GRADIENT**2 + np.abs(ndimage.uniform_filter(squared_gradient, 3))) ** (_EDGE_POWER / 2)


def _solve_least_squares(
    fourier_grid: FourierGrid,
    prior_std: np.ndarray,
    observations: Sequence[StackObservation],
    residuals: list[np.ndarray],
    progress: ProgressCallback,
) -> np.ndarray:
    """Return the update that explains `residuals`, by conjugate gradients on variables whitened by the prior."""
    prior_spectrum = _compute_prior_spectrum(fourier_grid, observations[0].operator)
    operators = [observation.operator for observation in observations]
    samplers = [observation.operator.build_sampling_matrix(observation.weights) for observation in observations]

    def compute_update_spectrum(whitened: np.ndarray) -> np.ndarray:
        spectrum = fourier_grid.compute_fft(prior_std * whitened.reshape(fourier_grid.shape))
        spectrum *= prior_spectrum
        return spectrum

    def apply_forward(whitened: np.ndarray) -> list[np.ndarray]:
        spectrum = compute_update_spectrum(whitened)
        return [
            sampler @ operator.apply_blur(spectrum).ravel()
            for operator, sampler in zip(operators, samplers, strict=True)
        ]

    def apply_adjoint(stacks: list[np.ndarray]) -> np.ndarray:
        spectra = (
            operator.apply_blur_adjoint(pixels @ sampler)
            for operator, sampler, pixels in zip(operators, samplers, stacks, strict=True)
        )
        total = reduce(iadd, spectra)
        total *= prior_spectrum
        whitened = fourier_grid.compute_inverse_fft(total)
        whitened *= prior_std
        return whitened.ravel()

    def apply_normal_operator(whitened: np.ndarray) -> np.ndarray:
        result = apply_adjoint(apply_forward(whitened))
        result += whitened
        return result

    targets = [
        (residual * observation.weights)[observation.weights > 0]
        for residual, observation in zip(residuals, observations, strict=True)
    ]
    system = LinearOperator((prior_std.size, prior_std.size), apply_normal_operator, dtype=np.float32)
    iterations = iter(range(1, _ITERATION_COUNT + 1))
    whitened, _ = cg(
        system,
        apply_adjoint(targets),
        maxiter=_ITERATION_COUNT,
        callback=lambda _: progress(next(iterations) / _ITERATION_COUNT),
    )
    return fourier_grid.compute_inverse_fft(compute_update_spectrum(whitened))
