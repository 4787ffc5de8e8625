"""The forward model of thick-slice acquisition, shared by simulation, training, data consistency and metrics."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from ..errors import OptionHint, ThinSliceError
from ..settings import AcquisitionOptions
from .orientation import find_thick_axis
from .provenance import ThicknessSource
from .resampling import evaluate_keys_kernel
from .volume import Volume

_THICKNESS_RANGE = (0.1, 4.0)  # in spacings
_USUAL_GAP_FRACTION = 0.2  # of the thickness, as in 4 + 0.8 mm and 5 + 1 mm
_MIN_GAPPED_THICKNESS_MM = 3.0
_USUAL_CONTIGUOUS_SPACINGS_MM = (3.5, 4.0)  # besides those up to `_MIN_GAPPED_THICKNESS_MM`
_HEADER_PRECISION = 1e-6  # NIfTI stores spacings in single precision
_erf = np.vectorize(math.erf, otypes=[float])


def _evaluate_gaussian(offset: np.ndarray) -> np.ndarray:
    return np.exp2(-4 * offset**2)


def _evaluate_flat_top(offset: np.ndarray) -> np.ndarray:
    weights = np.zeros(offset.shape)
    near = np.abs(offset) < 2
    weights[near] = (_erf(5 * offset[near] + 2.5) - _erf(5 * offset[near] - 2.5)) / 2
    return weights


# Each takes the distance from the slice center, in thicknesses. Real profiles lie between the first two.
_PROFILE_FUNCTIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "gaussian": _evaluate_gaussian,
    "flat-top": _evaluate_flat_top,
    "auto": lambda offset: _evaluate_gaussian(offset) + _evaluate_flat_top(offset),
    "bicubic": evaluate_keys_kernel,
}


@dataclass(frozen=True)
class SliceModel:
    """The spacing, thickness and slice profile of a stack."""

    spacing: float  # mm from centre to centre
    thickness: float  # mm
    profile: str = "auto"
    thickness_source: ThicknessSource = field(default="given", compare=False)

    @classmethod
    def from_scan(cls, scan: Volume, axis: int, options: AcquisitionOptions) -> "SliceModel":
        """Return the slice model of `scan` along `axis`. `options` override the header.

        The header applies only to the acquired slice axis. An unknown thickness is the usual one at that spacing.
        """
        grid = scan.grid
        header_thickness = scan.thickness
        header = scan.header
        spacing = float(grid.spacing[axis])
        override_hint = OptionHint("To overrule it", "thickness", "MM")
        is_acquired_axis = axis == find_thick_axis(grid)
        simulated_profile = scan.provenance.profile if scan.provenance and scan.provenance.kind == "simulated" else ""
        is_3d = header.is_3d or simulated_profile == "fourier"
        profile = "fourier" if options.profile == "auto" and is_3d and is_acquired_axis else options.profile
        if options.thickness:
            model = cls(spacing, options.thickness, profile)
        elif header.thickness_error:
            raise ThinSliceError(header.thickness_error, hint=override_hint)
        elif header_thickness and is_acquired_axis:
            model = cls(spacing, header_thickness, profile, header.thickness_source)
        else:
            can_have_gap = is_acquired_axis and profile not in ("bicubic", "fourier")
            model = cls(spacing, compute_usual_thickness(spacing) if can_have_gap else spacing, profile, "assumed")
        min_thickness, max_thickness = (spacing * bound for bound in _THICKNESS_RANGE)
        if not min_thickness <= model.thickness <= max_thickness:
            raise ThinSliceError(
                f"A slice thickness of {model.thickness:g} mm does not fit slices {spacing:.3g} mm apart."
                f" Give a thickness between {min_thickness:.3g} and {max_thickness:.3g} mm."
            )
        return model

    def build_forward_matrix(self, count: int, positions: np.ndarray) -> np.ndarray:
        """Return the (count, len(positions)) matrix that maps high-resolution samples to `count` slices.

        `positions` are evenly spaced, in units of the slice spacing: slice i lies at position i.
        """
        step = positions[1] - positions[0] if len(positions) > 1 else 1.0
        width = max(self.thickness / self.spacing, step)  # a slice cannot be thinner than one sample
        centers = np.arange(count)
        if self.profile == "fourier":
            return _truncate_spectrum(centers, positions, step, width)
        weights = _PROFILE_FUNCTIONS[self.profile]((positions - centers[:, None]) / width)
        return weights / weights.sum(1, keepdims=True)


def compute_usual_thickness(spacing_mm: float) -> float:
    """Return the thickness in mm that 2-D slices `spacing_mm` apart usually have."""
    if any(abs(spacing_mm - contiguous_mm) < 0.02 for contiguous_mm in _USUAL_CONTIGUOUS_SPACINGS_MM):
        return spacing_mm
    return max(spacing_mm / (1 + _USUAL_GAP_FRACTION), min(spacing_mm, _MIN_GAPPED_THICKNESS_MM))


def compute_slice_count(count: int, spacing: float, new_spacing: float) -> int:
    """Return the slice count at `new_spacing` that covers the same extent. Ties, to header precision, round up."""
    return math.floor(min(count * spacing / new_spacing, 1e12) * (1 + _HEADER_PRECISION) + 0.5)


def _truncate_spectrum(centers: np.ndarray, positions: np.ndarray, step: float, width: float) -> np.ndarray:
    """Keep the frequencies below 1 / (2 width). Cosines mirror the ends, so the top never wraps onto the bottom."""
    start = positions[0] - step / 2
    extent = len(positions) * step
    frequencies = np.pi * np.arange(1, math.ceil(extent / width - 1e-6)) / extent
    slice_basis, sample_basis = (np.cos(np.outer(points - start, frequencies)) for points in (centers, positions))
    return (1 + 2 * slice_basis @ sample_basis.T) / len(positions)
