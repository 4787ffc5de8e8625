"""The pipeline for in-plane enlargement, which keeps the slices and the field of view."""

from dataclasses import dataclass

import numpy as np

from ..errors import ThinSliceError
from ..methods.dictionary import in_plane
from ..methods.dictionary.validation import choose_solver, require_task
from ..models.cards import DictionaryCard
from ..models.model_file import Model, load_dictionary
from ..progress import ProgressCallback, ignore_progress
from ..settings import EnlargeOptions
from ..volumes.orientation import Orientation, find_thick_axis, resolve_axis
from ..volumes.provenance import Provenance
from ..volumes.resampling import resize_planes
from ..volumes.validation import (
    require_orthogonal_axes,
    require_size_within_limit,
)
from ..volumes.volume import Grid, Volume, VolumeMetadata
from .preprocessing import preprocess_stack


@dataclass(frozen=True)
class EnlargementPlan:
    """The dictionary, factor, slice axis and output grid of an enlargement."""

    model: Model[DictionaryCard]
    factor: int
    axis: int
    target: Grid

    def describe(self) -> str:
        """Return one sentence with the factor and the output size."""
        return (
            f"The slices are enlarged x{self.factor} in-plane: {' x '.join(map(str, self.target.shape[::-1]))} voxels."
        )


def plan_enlargement(grid: Grid, options: EnlargeOptions) -> EnlargementPlan:
    """Load the dictionary and compute the output grid from `grid` and `options`, without reading voxels."""
    require_orthogonal_axes(grid.axis_vectors)
    if options.model == "default" and options.factor not in (None, 2, 4):
        raise ThinSliceError(f"No shipped dictionary enlarges by {options.factor:g}. Choose 2 or 4, or train one.")
    model = load_dictionary(f"paper-x{options.factor or 2:g}" if options.model == "default" else str(options.model))
    factor = require_task(model, "in-plane").factor
    if options.factor not in (None, factor):
        raise ThinSliceError(
            f"The dictionary {model.name} is for another task: it enlarges by {factor}. Leave the factor out."
        )
    if options.axis == "auto" and 1 in grid.shape:
        axis = grid.shape.index(1)
    else:
        axis = resolve_axis(grid, "axial" if options.axis == "auto" and find_thick_axis(grid) is None else options.axis)
    for in_plane_axis in {0, 1, 2} - {axis}:
        grid = grid.reslice_axis(
            in_plane_axis, grid.shape[in_plane_axis] * factor, grid.spacing[in_plane_axis] / factor
        )
    require_size_within_limit(grid.shape, "the result")
    return EnlargementPlan(model, factor, axis, grid)


def enlarge_volume(
    volume: Volume, options: EnlargeOptions, progress: ProgressCallback = ignore_progress, bicubic: bool = False
) -> Volume:
    """Return the enlarged volume. `bicubic` gives plain interpolation on the same grid, to compare with."""
    plan = plan_enlargement(volume.grid, options)
    solver = choose_solver(plan.model, "in-plane", options.solver)
    orientation = Orientation.from_grid(volume.grid, plan.axis)
    stack = preprocess_stack(volume, orientation, as_scan=options.as_scan, correct_interleaving=False)
    images = stack.voxels
    if bicubic:
        enlarged = resize_planes(images, (images.shape[1] * plan.factor, images.shape[2] * plan.factor))
    else:
        enlarged = in_plane.enlarge_images(images, plan.model.card.recipe, plan.model.arrays, solver, progress)
    if stack.intensity_bounds[0] == 0:
        np.maximum(enlarged, 0, out=enlarged)
    provenance = Provenance(
        "enlarged", *(("bicubic", "") if bicubic else ("dictionary", plan.model.name)), factor=plan.factor
    )
    voxels = np.ascontiguousarray(orientation.from_canonical(enlarged))
    header = VolumeMetadata(forms=volume.header.forms)
    return Volume(voxels, plan.target.origin, plan.target.axis_vectors, volume.thickness, provenance, header)
