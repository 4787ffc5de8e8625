"""Multiplanar reformatting and slab averaging of an upsampled volume."""

from dataclasses import replace

import numpy as np

from ..errors import ThinSliceError
from ..settings import ReformatOptions
from .orientation import Orientation, get_plane_name
from .resampling import apply_through_plane_matrix, compute_centered_positions
from .volume import Grid, Volume


def compute_reformatted_grid(grid: Grid, acquired_plane: str, options: ReformatOptions) -> Grid:
    """Return the output grid of `reformat_volume`. Raise ThinSliceError if `options.slab` does not fit `grid`."""
    if not (options.reformat or options.slab):
        return grid
    grid = Orientation.for_display(grid, options.reformat or acquired_plane).to_canonical_grid(grid)
    if not options.slab:
        return grid
    spacing = float(grid.spacing[0])
    extent = grid.shape[0] * spacing
    if not spacing * (1 - 1e-4) <= options.slab <= extent:
        raise ThinSliceError(
            f"Slabs of {options.slab:g} mm do not fit. Choose between {spacing:.3g} and {extent:.3g} mm."
        )
    return grid.reslice_axis(0, int(extent / options.slab + 1e-4), options.slab)


def reformat_volume(volume: Volume, options: ReformatOptions, labels: bool = False) -> Volume:
    """Reorder `volume` into slices of the plane `options.reformat`, by permuting axes without interpolation.

    A slab of `options.slab` mm is the mean of the voxels that it covers. `labels` keep the volume of each region.
    """
    if not (options.reformat or options.slab):
        return volume
    assert volume.provenance
    plane = options.reformat or volume.provenance.plane or get_plane_name(volume.grid, 0)
    grid = compute_reformatted_grid(volume.grid, plane, options)
    voxels = Orientation.for_display(volume.grid, plane).to_canonical(volume.voxels)
    if options.slab and labels:
        from .label_regrid import resample_label_map  # scipy is slow to import

        voxels = resample_label_map(volume, grid).voxels
    elif options.slab:
        width = options.slab / volume.grid.get_spacing_along(grid.directions[0])
        centers = compute_centered_positions(len(voxels), grid.shape[0], width)
        coverage = np.clip((width + 1) / 2 - np.abs(centers[:, None] - np.arange(len(voxels))), 0, 1)
        voxels = apply_through_plane_matrix(coverage / coverage.sum(1, keepdims=True), voxels)
    provenance = replace(volume.provenance, reformat=plane, slab=options.slab)
    return Volume(np.ascontiguousarray(voxels), grid.origin, grid.axis_vectors, None, provenance, volume.header)
