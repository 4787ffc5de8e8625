"""Parses acquisition protocols, THICKNESS[+GAP][:PROFILE] in mm, and simulates them on high-resolution volumes."""

import math
import re
from dataclasses import replace

from ..errors import ThinSliceError
from ..methods.method import build_method_options
from ..settings import PROFILES, CommonOptions, UpsampleOptions, require_choice, require_positive
from ..volumes.orientation import resolve_axis
from ..volumes.simulation import simulate_thick_slices
from ..volumes.slice_model import SliceModel, compute_slice_count
from ..volumes.volume import Volume

_NUMBER_PATTERN = r"\s*(\d+\.?\d*|\.\d+)\s*"


def parse_protocol(text: str) -> SliceModel:
    """Return the slice model of a protocol such as "4", "4+1" or "5+1.5:flat-top"."""
    match = re.fullmatch(rf"{_NUMBER_PATTERN}(?:\+{_NUMBER_PATTERN})?(?::\s*([a-z-]+)\s*)?", text.lower())
    if not match:
        raise ThinSliceError(f"Cannot read the protocol {text!r}. Write it like 4, 4+1 or 5+1.5:flat-top.")
    thickness = float(match[1])
    profile = match[3] or "gaussian"
    require_positive("thickness", thickness)
    require_choice("profile", profile, PROFILES)
    return SliceModel(thickness + float(match[2] or 0), thickness, profile)


def simulate_acquisition[OptionsT: CommonOptions](
    high_resolution: Volume, slice_model: SliceModel, options: OptionsT, noise: float
) -> tuple[Volume, Volume, OptionsT]:
    """Return the ground truth, its simulated scan, and the options that upsample the scan to the same grid.

    `noise` is a standard deviation in normalized intensity. The options hold only what a header would: a scanner does
    not record its slice profile, so only the synthetic profiles (bicubic, fourier) are passed on.
    """
    axis_name = "axial" if options.axis == "auto" else options.axis
    axis = resolve_axis(high_resolution.grid, axis_name)
    ground_truth = _crop_to_whole_slices(high_resolution, axis, slice_model.spacing)
    source_spacing = float(high_resolution.grid.spacing[axis])
    known_profile = slice_model.profile if slice_model.profile in ("bicubic", "fourier") else "auto"
    scan_options = replace(
        options,
        axis=axis_name,
        spacing=source_spacing,
        factor=None,
        thickness=slice_model.thickness,
        profile=known_profile,
    )
    return ground_truth, simulate_thick_slices(ground_truth, slice_model, axis_name, noise), scan_options


def choose_baseline_options(options: CommonOptions) -> UpsampleOptions:
    """Return the options of the baseline for PSNR gains: bicubic for the bicubic profile, otherwise B-spline."""
    return build_method_options("bicubic" if options.profile == "bicubic" else "bspline", options)


def _crop_to_whole_slices(high_resolution: Volume, axis: int, spacing: float) -> Volume:
    """Crop `axis` to a whole number of slices of `spacing` mm, at the end with the larger world coordinate."""
    depth = high_resolution.voxels.shape[axis]
    source_spacing = float(high_resolution.grid.spacing[axis])
    max_count = math.floor(depth * source_spacing / spacing + 1e-4)
    exact_counts = (
        n
        for n in (max_count, max_count - 1)
        if abs(n * spacing / source_spacing - round(n * spacing / source_spacing)) < 1e-3
    )
    kept_count = compute_slice_count(next(exact_counts, max_count), spacing, source_spacing)
    direction = high_resolution.grid.directions[axis]
    start = 0 if direction[abs(direction).argmax()] > 0 else depth - kept_count
    voxels = high_resolution.voxels.take(range(start, start + kept_count), axis)
    return Volume(
        voxels, high_resolution.origin + start * high_resolution.axis_vectors[axis], high_resolution.axis_vectors
    )
