"""The forward model of a stack at any angle: a blur along the slice normal, then one sample per pixel.

The blur is a product in Fourier space, so its cost does not depend on the angle.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial, reduce

import numpy as np
from scipy import fft, ndimage, sparse

from ...volumes.parallel import get_core_count, map_parallel
from ...volumes.slice_model import SliceModel
from ...volumes.volume import Grid

_PADDING_MM = 8  # keeps one face's blur from wrapping onto the other
_TABLE_SIZE = 2048  # frequencies at which the transfer function is tabulated


@dataclass(frozen=True)
class FourierGrid:
    """A grid padded at its far ends for the FFT, with its frequencies."""

    grid: Grid

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The padded shape."""
        sizes = zip(self.grid.shape, self.grid.spacing, strict=True)
        return tuple(fft.next_fast_len(n + int(np.ceil(_PADDING_MM / mm)), real=True) for n, mm in sizes)

    @cached_property
    def frequencies(self) -> list[np.ndarray]:
        """The frequencies along each axis in cycles per voxel, shaped to broadcast over a spectrum."""
        lines = fft.fftfreq(self.shape[0]), fft.fftfreq(self.shape[1]), fft.rfftfreq(self.shape[2])
        return [line.astype(np.float32) for line in np.meshgrid(*lines, indexing="ij", sparse=True)]

    def compute_frequency_along(self, direction: np.ndarray) -> np.ndarray:
        """Return the frequency component along the world vector `direction`, in cycles per mm."""
        weights = (self.grid.directions @ direction / self.grid.spacing).tolist()
        return sum(weight * cycles for weight, cycles in zip(weights, self.frequencies, strict=True))  # type: ignore[return-value]

    def pad_voxels(self, voxels: np.ndarray) -> np.ndarray:
        """Pad `voxels` to `shape`, repeating each face over half of the periodic gap to the opposite face."""
        extra = np.subtract(self.shape, voxels.shape)
        both_sides = np.pad(voxels, np.stack([extra // 2, extra - extra // 2], 1), "edge")
        return np.roll(both_sides, -(extra // 2), (0, 1, 2))

    def compute_fft(self, voxels: np.ndarray) -> np.ndarray:
        """Return the real FFT of padded `voxels`."""
        return fft.rfftn(voxels, workers=get_core_count())

    def compute_inverse_fft(self, spectrum: np.ndarray) -> np.ndarray:
        """Return the padded voxels of `spectrum`, which is overwritten."""
        workers = get_core_count()
        rows = fft.ifftn(spectrum, axes=(0, 1), workers=workers, overwrite_x=True)  # irfftn would copy `spectrum`
        return fft.irfft(rows, self.shape[2], workers=workers)

    def compute_frequency_response(self, slice_model: SliceModel, normal: np.ndarray) -> np.ndarray:
        """Return the transfer function of `slice_model` along `normal`, shaped like a spectrum."""
        offsets = np.linspace(-3, 3, 241) * max(slice_model.thickness / slice_model.spacing, 1)
        weights = slice_model.build_forward_matrix(1, offsets)[0]
        step = np.linalg.norm(0.5 / self.grid.spacing) / (_TABLE_SIZE - 1)
        table = np.cos(2 * np.pi * np.outer(np.arange(_TABLE_SIZE) * step, offsets * slice_model.spacing)) @ weights
        return table.astype(np.float32)[
            np.rint(np.abs(self.compute_frequency_along(normal)) / np.float32(step)).astype(np.int32)
        ]


class StackForwardOperator:
    """Maps a volume on `fourier_grid` to the pixels of a stack, whose slice axis is the first of its grid."""

    def __init__(self, fourier_grid: FourierGrid, stack: Grid, slice_model: SliceModel) -> None:
        self.fourier_grid = fourier_grid
        self.frequency_response = fourier_grid.compute_frequency_response(slice_model, stack.directions[0])
        to_index = np.linalg.inv(fourier_grid.grid.axis_vectors)
        start = (stack.origin - fourier_grid.grid.origin) @ to_index
        axis_vectors = stack.axis_vectors @ to_index
        slices, rows, columns = (
            vector.astype(np.float32)[:, None, None, None] * indices
            for vector, indices in zip(axis_vectors, np.indices(stack.shape, np.float32, sparse=True), strict=True)
        )
        # In voxels of the blurred volume, shaped (axis, slice, row, column).
        self._coordinates = start.astype(np.float32)[:, None, None, None] + slices + rows + columns
        self._blurred_shape = fourier_grid.shape
        margin = np.abs(stack.directions[0] @ to_index) * slice_model.thickness / 2 - 0.51
        last = np.array(fourier_grid.grid.shape) - 1
        # The pixels whose whole slice thickness lies inside the volume.
        self.valid_mask = np.ones(stack.shape, bool)
        for coordinates, low, high in zip(self._coordinates, margin.tolist(), (last - margin).tolist(), strict=True):
            self.valid_mask &= (coordinates >= low) & (coordinates <= high)

    def apply_blur(self, spectrum: np.ndarray) -> np.ndarray:
        """Return the blurred volume of `spectrum`, from which the pixels are sampled."""
        return self.fourier_grid.compute_inverse_fft(spectrum * self.frequency_response)

    def apply_blur_adjoint(self, blurred: np.ndarray) -> np.ndarray:
        """Return the spectrum of the adjoint of `apply_blur`, for the flattened volume `blurred`."""
        spectrum = self.fourier_grid.compute_fft(blurred.reshape(self._blurred_shape))
        spectrum *= self.frequency_response
        return spectrum

    def simulate_stack(self, spectrum: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """Return the stack predicted from a volume's `spectrum` by cubic splines, with zeros outside `mask`."""
        coefficients = self.apply_blur(spectrum * _compute_spline_prefilter(self.fourier_grid.frequencies))
        return _fill_slices(mask, lambda index: _sample_spline(coefficients, self._coordinates[:, index, mask[index]]))

    def build_sampling_matrix(self, weights: np.ndarray) -> sparse.csr_array:
        """Return the sparse matrix that samples a blurred volume trilinearly, times `weights`, where those are > 0."""
        pixel_indices = np.flatnonzero(weights > 0)
        values = np.ones((1, len(pixel_indices)), np.float32)  # (corner, pixel)
        columns = np.zeros((1, len(pixel_indices)), np.int32)
        for all_coordinates, size in zip(self._coordinates, self._blurred_shape, strict=True):
            coordinates = all_coordinates.take(pixel_indices)
            base = np.floor(coordinates + 1e-3)
            fractions = np.maximum(coordinates - base, 0)
            low = base.astype(np.int32)
            sides = [(1 - fractions, low), (fractions, low + 1)] if fractions.any() else [(1 - fractions, low)]
            values = np.concatenate([values * weight for weight, _ in sides])
            columns = np.concatenate([columns * size + indices % size for _, indices in sides])
        values *= values >= 2e-3
        values *= weights.take(pixel_indices)
        rows = np.arange(0, values.size + 1, len(values), dtype=np.int32)
        matrix = sparse.csr_array(
            (values.T.ravel(), columns.T.ravel(), rows), (len(pixel_indices), math.prod(self._blurred_shape))
        )
        matrix.eliminate_zeros()
        return matrix


class SliceAlignedOperator(StackForwardOperator):
    """The operator of a stack whose slices are normal to the first axis of `fourier_grid`.

    The blurred volume is evaluated only at the slices, which takes one 2-D FFT for each in place of a 3-D FFT.
    """

    def __init__(self, fourier_grid: FourierGrid, stack: Grid, slice_model: SliceModel) -> None:
        super().__init__(fourier_grid, stack, slice_model)
        self.frequency_response = self.frequency_response[:, :1, :1].copy()
        positions = self._coordinates[0, :, :1, 0].astype(float)
        lower = np.floor(positions + 1e-3)
        fractions = np.maximum(positions - lower, 0)
        self._fourier_matrix = self._build_slice_matrix(positions)
        self._linear_matrix = (
            (1 - fractions) * self._build_slice_matrix(lower) + fractions * self._build_slice_matrix(lower + 1)
        ).astype(np.complex64)
        self._coordinates[0] = np.arange(stack.shape[0])[:, None, None]
        self._blurred_shape = (stack.shape[0], *fourier_grid.shape[1:])

    def _build_slice_matrix(self, positions: np.ndarray) -> np.ndarray:
        """Return the matrix that blurs a spectrum, and inverts its first axis at `positions`, shaped (slice, 1)."""
        cycles = fft.fftfreq(self.fourier_grid.shape[0])
        phases = np.exp(2j * np.pi * positions * cycles)
        phases.imag[:, np.abs(cycles) > 0.5 - 1e-9] = 0  # the Nyquist term of a real volume is a cosine
        return (phases * self.frequency_response.ravel()).astype(np.complex64)

    def _compute_slices(self, slice_matrix: np.ndarray, spectrum: np.ndarray) -> np.ndarray:
        planes = np.tensordot(slice_matrix / len(spectrum), spectrum, 1)
        return fft.irfft2(planes, self._blurred_shape[1:], workers=get_core_count())

    def apply_blur(self, spectrum: np.ndarray) -> np.ndarray:
        """Return the blurred volume of `spectrum`, interpolated linearly at the stack's slices."""
        return self._compute_slices(self._linear_matrix, spectrum)

    def apply_blur_adjoint(self, blurred: np.ndarray) -> np.ndarray:
        """Return the spectrum of the adjoint of `apply_blur`, for the flattened slices `blurred`."""
        planes = fft.rfft2(blurred.reshape(self._blurred_shape), workers=get_core_count())
        return np.tensordot(self._linear_matrix.conj().T, planes, 1)

    def simulate_stack(self, spectrum: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """Return the stack predicted from a volume's `spectrum` by cubic splines, with zeros outside `mask`."""
        prefilter = _compute_spline_prefilter(self.fourier_grid.frequencies[1:])
        planes = self._compute_slices(self._fourier_matrix, spectrum * prefilter)
        return _fill_slices(
            mask, lambda index: _sample_spline(planes[index], self._coordinates[1:, index, mask[index]])
        )


_sample_spline = partial(ndimage.map_coordinates, mode="grid-wrap", prefilter=False)


def _compute_spline_prefilter(frequencies: list[np.ndarray]) -> np.ndarray:
    """Return the transfer function from samples to cubic B-spline coefficients, along the axes of `frequencies`."""
    return reduce(np.multiply, (3 / (2 + np.cos(2 * np.pi * cycles)) for cycles in frequencies))


def _fill_slices(mask: np.ndarray, compute_pixels: Callable[[int], np.ndarray]) -> np.ndarray:
    """Return a stack with `compute_pixels(index)` within each slice of `mask`, and zeros outside."""
    stack = np.zeros(mask.shape, np.float32)
    stack[mask] = np.concatenate(list(map_parallel(compute_pixels, range(len(mask)), get_core_count())))
    return stack
