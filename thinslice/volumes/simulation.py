"""Simulation of thick-slice acquisitions from a high-resolution volume."""

import math

import numpy as np

from ..errors import ThinSliceError
from ..settings import MultiStackOptions, SimulationOptions, require_positive
from .intensity import IntensityNormalizer
from .orientation import Orientation, get_plane_name, resolve_axis
from .phantom import generate_head_phantom
from .provenance import Provenance
from .regrid import resample_to_grid
from .resampling import apply_through_plane_matrix, compute_centered_positions
from .rigid_transform import RigidTransform
from .slice_model import SliceModel
from .validation import replace_nonfinite, require_orthogonal_axes
from .volume import Volume, VolumeMetadata


def simulate_thick_slices(
    high_resolution: Volume, slice_model: SliceModel, axis_name: str = "auto", noise: float = 0, seed: int = 0
) -> Volume:
    """Apply the forward model `slice_model` along `axis_name`, with as many slices as fit about the volume's center.

    `noise` is the standard deviation of added Gaussian noise, in normalized intensity.
    """
    require_orthogonal_axes(high_resolution.axis_vectors)
    if not 0 <= noise < math.inf:
        raise ThinSliceError(f"The noise must be zero or more, not {noise}.")
    axis = resolve_axis(high_resolution.grid, "axial" if axis_name == "auto" else axis_name)
    source_count = high_resolution.voxels.shape[axis]
    source_spacing = float(high_resolution.grid.spacing[axis])
    count = math.floor((source_count + 0.501) * source_spacing / slice_model.spacing)
    if slice_model.spacing <= source_spacing or count < 2:
        raise ThinSliceError(
            f"Cannot cut slices {slice_model.spacing:g} mm apart"
            f" from {source_count} slices {source_spacing:.3g} mm apart."
            " Choose a spacing that is coarser and leaves at least two."
        )
    orientation = Orientation.from_grid(high_resolution.grid, axis)
    voxels, _ = replace_nonfinite(orientation.to_canonical(high_resolution.voxels))
    low_resolution = apply_through_plane_matrix(
        slice_model.build_forward_matrix(
            count, compute_centered_positions(count, source_count, source_spacing / slice_model.spacing)
        ),
        voxels,
    )
    if noise:
        noise_std = np.float32(noise * abs(IntensityNormalizer.from_voxels(voxels).scale))
        low_resolution += noise_std * np.random.default_rng(seed).standard_normal(low_resolution.shape, np.float32)
    grid = high_resolution.grid.reslice_axis(axis, count, slice_model.spacing)
    provenance = Provenance(
        "simulated",
        plane=get_plane_name(grid, axis),
        spacing=slice_model.spacing,
        thickness=slice_model.thickness,
        profile=slice_model.profile,
    )
    voxels = np.ascontiguousarray(orientation.from_canonical(low_resolution))
    header = VolumeMetadata(forms=high_resolution.header.forms)
    return Volume(voxels, grid.origin, grid.axis_vectors, slice_model.thickness, provenance, header)


def simulate_additional_stacks(
    high_resolution: Volume, slice_model: SliceModel, options: MultiStackOptions
) -> list[Volume]:
    """Simulate a stack for each of `options.planes[1:]`, each after a random rigid motion that its header omits."""
    stacks = []
    for seed, plane in enumerate(options.planes[1:], 1):
        transformed = high_resolution
        if options.motion:
            from scipy.spatial.transform import Rotation  # slow to import

            angles, shift = np.random.default_rng(seed).uniform(-options.motion, options.motion, (2, 3))
            transform = RigidTransform.from_center(
                high_resolution.grid.center, Rotation.from_euler("xyz", angles, degrees=True).as_matrix(), shift
            )
            transformed = resample_to_grid(transform.apply_to_volume(high_resolution), high_resolution.grid)
        stacks.append(simulate_thick_slices(transformed, slice_model, plane, options.noise, seed))
    return stacks


def simulate_stacks(high_resolution: Volume, options: SimulationOptions) -> list[Volume]:
    """Simulate one stack for each requested plane. Thickness and spacing default to each other, or both to 4 mm."""
    if options.spacing and options.gap:
        raise ThinSliceError(f"Give a spacing or a gap, not both: got spacing={options.spacing:g}, gap={options.gap}.")
    thickness = options.thickness or options.spacing or 4.0
    require_positive("spacing", spacing := options.spacing or thickness + options.gap)
    slice_model = SliceModel(spacing, thickness, options.profile)
    axis = options.planes[0] if options.planes else options.axis
    return [
        simulate_thick_slices(high_resolution, slice_model, axis, options.noise),
        *simulate_additional_stacks(high_resolution, slice_model, options),
    ]


def generate_sample_scan(voxel: float = 1.0) -> tuple[Volume, Volume]:
    """Return the head phantom, and its axial scan with 4 mm slices and a 1 mm gap."""
    ground_truth = generate_head_phantom(voxel)
    low_resolution = simulate_thick_slices(ground_truth, SliceModel(5, 4), noise=0.005)
    return ground_truth, low_resolution.with_voxels(np.abs(low_resolution.voxels))
