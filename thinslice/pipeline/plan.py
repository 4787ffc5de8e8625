"""Planning the slice axis and the output grid from a volume's header alone."""

from dataclasses import dataclass

import numpy as np

from ..errors import ThinSliceError, UnsupportedScanError
from ..settings import CommonOptions, UpsampleOptions
from ..volumes.orientation import Orientation, get_plane_name, resolve_axis
from ..volumes.reformat import compute_reformatted_grid
from ..volumes.regrid import require_overlap
from ..volumes.resampling import compute_centered_positions
from ..volumes.slice_model import SliceModel, compute_slice_count
from ..volumes.validation import require_orthogonal_axes, require_size_within_limit
from ..volumes.volume import Grid, Volume

_MAX_DEFAULT_FACTOR = 8


@dataclass(frozen=True)
class Plan:
    """The input and output grids of an upsampling, with the slice axis and the forward model."""

    source: Grid
    target: Grid
    axis: int
    slice_model: SliceModel
    output: Grid | None = None  # the grid that is written, if `target` is resampled or reformatted

    @property
    def orientation(self) -> Orientation:
        """The mapping between the stored layout and the canonical orientation."""
        return Orientation.from_grid(self.source, self.axis)

    @property
    def plane(self) -> str:
        """The anatomical plane of the acquired slices."""
        return get_plane_name(self.source, self.axis)

    @property
    def spacing(self) -> float:
        """The output slice spacing, in mm."""
        return float(self.target.spacing[self.axis])

    @property
    def in_plane_spacing_mm(self) -> tuple[float, ...]:
        """The in-plane spacings, in the canonical order."""
        return tuple(float(self.source.spacing[axis]) for axis in self.orientation.order[1:])

    @property
    def positions(self) -> np.ndarray:
        """The output slice positions, in units of input slices: input slice i lies at i."""
        counts = self.source.shape[self.axis], self.target.shape[self.axis]
        return compute_centered_positions(*counts, self.spacing / self.slice_model.spacing)

    def describe(self) -> str:
        """Return one sentence with the input and output slice geometry."""
        input_count = self.source.shape[self.axis]
        output_count = self.target.shape[self.axis]
        assumed = " (assumed)" if self.slice_model.thickness_source == "assumed" else ""
        output = self.output or self.target
        size = " x ".join(map(str, output.shape[::-1])) + " voxels"
        if not output.matches_grid(self.target):
            size = f"the result has {size} of {' x '.join(f'{mm:.3g}' for mm in output.spacing[::-1])} mm"
        return (
            f"{input_count} {self.plane} slices (axis {'kji'[self.axis]}), {self.slice_model.spacing:.3g} mm apart and"
            f" {self.slice_model.thickness:.3g} mm thick{assumed},"
            f" become {output_count} slices {self.spacing:.3g} mm apart: {size}."
        )


def resolve_output_grid(scan: Volume, options: UpsampleOptions, like: Grid | None) -> Grid | None:
    """Return the grid to resample the result to: `like`, or isotropic voxels of `options.voxel` mm, or None."""
    if not options.voxel:
        return like
    if like:
        raise ThinSliceError(f"Give a voxel size or another volume's grid, not both: got voxel={options.voxel:g}.")
    grid = scan.grid
    for axis in range(3):
        count = max(compute_slice_count(grid.shape[axis], grid.spacing[axis], options.voxel), 1)
        grid = grid.reslice_axis(axis, count, options.voxel)
    require_size_within_limit(grid.shape, "the result")
    return grid


def make_plan(scan: Volume, options: CommonOptions, like: Grid | None = None) -> Plan:
    """Plan from the header of `scan`. A finer `like` grid lowers the default output spacing."""
    grid = scan.grid
    require_orthogonal_axes(grid.axis_vectors)
    if min(grid.shape) == 1 and (options.axis == "auto" or grid.shape[resolve_axis(grid, options.axis)] == 1):
        raise ThinSliceError("The volume has only one slice. Upsampling needs at least two.")
    axis = resolve_axis(grid, options.axis)
    slice_model = SliceModel.from_scan(scan, axis, options)
    default_spacing = np.delete(grid.spacing, axis).max()
    if like:
        require_orthogonal_axes(like.axis_vectors)
        require_overlap(grid, like)
        default_spacing = min(default_spacing, like.get_spacing_along(grid.directions[axis]))
    default_spacing = max(default_spacing, slice_model.spacing / _MAX_DEFAULT_FACTOR)
    spacing = slice_model.spacing / options.factor if options.factor else options.spacing or float(default_spacing)
    if spacing > slice_model.spacing * (1 - 1e-4):
        raise UnsupportedScanError(
            f"Nothing to upsample: the slices are {slice_model.spacing:.3g} mm apart, and {spacing:.3g} mm is no finer."
            " Give a smaller spacing, or a factor above 1."
        )
    target = grid.reslice_axis(axis, compute_slice_count(grid.shape[axis], slice_model.spacing, spacing), spacing)
    require_size_within_limit(target.shape, "the result")
    output = like or target
    if isinstance(options, UpsampleOptions):
        output = compute_reformatted_grid(output, get_plane_name(grid, axis), options)
    return Plan(grid, target, axis, slice_model, output)
