"""Through-plane sparse coding. A patch spans five slices and predicts the residual of the central one."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...models.cards import DictionaryCard
from ...models.model_file import Model
from ...models.network_interface import InputSpec, compute_geometry_features
from ...volumes.parallel import get_core_count
from ..inference import residual
from ..inference.data_consistency import back_project
from ..inference.inference_grid import compute_mean_inference_spacing
from ..method import MethodInput, MethodOutput
from .coding import FLAT_PATCH_THRESHOLD, predict_residual
from .patches import average_overlapping_patches, compute_padding

PATCH_DEPTH = 5  # slices
COEFFICIENT_COUNT = 6
_MIN_TILE_PLANES = 12
_SLICES_PER_BATCH = 4


@dataclass(frozen=True)
class PatchShape:
    """A patch's in-plane extent. One learned from a thick scan's own planes is flat: it is one pixel high."""

    size: int
    overlap: int
    flat: bool

    @property
    def output_shape(self) -> tuple[int, int]:
        """The (rows, columns) that a patch predicts."""
        return 1 if self.flat else self.size, self.size

    @property
    def margins(self) -> tuple[int, int]:
        """The (rows, columns) of context on each side of the output."""
        return (0, 2) if self.flat else (1, 1)

    @property
    def input_shape(self) -> tuple[int, int, int]:
        """The (slices, rows, columns) that a patch reads."""
        return PATCH_DEPTH, self.output_shape[0] + 2 * self.margins[0], self.output_shape[1] + 2 * self.margins[1]

    @property
    def strides(self) -> tuple[int, int]:
        """The (rows, columns) between neighbouring patches."""
        return 1 if self.flat else self.size - self.overlap, self.size - self.overlap


def extract_features_and_context(windows: np.ndarray, geometry: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return zero-mean features and the context (brightness, `geometry`) of `windows` (..., slice, row, column)."""
    features = np.array(windows).reshape(-1, np.prod(windows.shape[-3:]))
    means = features.mean(1, keepdims=True)
    features -= means
    return features, np.hstack([2 * means - 1, np.broadcast_to(geometry, (len(means), len(geometry)))])


def upsample_through_plane(
    voxels: np.ndarray, method_input: MethodInput, model: Model[DictionaryCard], solver: str
) -> MethodOutput:
    """Return the slices at `method_input.positions`: interpolation, the predicted residual, then data consistency."""
    recipe = model.card.recipe
    shape = PatchShape(recipe.patch_size, recipe.overlap, model.card.flat)
    geometry = compute_geometry_features(
        method_input.slice_model, compute_mean_inference_spacing(method_input.in_plane_spacing_mm)
    )
    plane_count = -(-_MIN_TILE_PLANES // shape.strides[0]) * shape.strides[0]
    before, after = compute_padding(plane_count, shape.output_shape[0], shape.strides[0])
    neighbours = max(before, after) + shape.margins[0]

    def predict_coefficients(stacks: np.ndarray) -> list[np.ndarray]:
        block = stacks[0].swapaxes(0, 1)
        count, _, width = block.shape
        padding = [side + shape.margins[1] for side in compute_padding(width, shape.output_shape[1], shape.strides[1])]
        input_block = block[
            :, neighbours - before - shape.margins[0] : neighbours + plane_count + after + shape.margins[0]
        ]
        padded = np.pad(input_block, [(PATCH_DEPTH // 2, PATCH_DEPTH // 2), (0, 0), padding], "edge")
        windows = sliding_window_view(padded, shape.input_shape)[:, :: shape.strides[0], :: shape.strides[1]]
        coefficients = np.empty((count, COEFFICIENT_COUNT, plane_count, width), np.float32)
        for start in range(0, count, _SLICES_PER_BATCH):
            batch = np.moveaxis(windows[start : start + _SLICES_PER_BATCH], 0, 2)
            residuals = predict_residual(*extract_features_and_context(batch, geometry), model.arrays, solver)
            patches = np.moveaxis(residuals.reshape(*batch.shape[:3], *shape.output_shape, COEFFICIENT_COUNT), -1, 3)
            coefficients[start : start + _SLICES_PER_BATCH] = average_overlapping_patches(
                patches, shape.strides, (plane_count, width)
            )
        coefficients *= _compute_curvature_weight(block[:, neighbours : neighbours + plane_count])[:, None]
        return [coefficients.transpose(2, 0, 1, 3)[None]]

    stride = shape.strides[1]
    halos = (PATCH_DEPTH // 2, -(-shape.input_shape[2] // stride) * stride)
    input_spec = InputSpec(plane_count, neighbours, COEFFICIENT_COUNT, (1, 1), halos, views=2 if shape.flat else 1)
    output = residual.upsample_with_residual(
        voxels, method_input, residual.ResidualPredictor(predict_coefficients, input_spec, get_core_count())
    )
    back_project(output.voxels, voxels, method_input, recipe.back_projections)
    return output


def _compute_curvature_weight(block: np.ndarray) -> np.ndarray:
    """Return a weight near 1, or 0 where intensity is linear across slices.

    Interpolation is exact there, and a masked background stays zero.
    """
    if len(block) < 3:
        return np.zeros_like(block)
    second_differences = np.pad(np.abs(np.diff(block, 2, axis=0)), [(2, 2), (0, 0), (0, 0)], "edge")
    curvature = second_differences[:-2] + second_differences[1:-1] + second_differences[2:]
    return curvature / (curvature + np.float32(FLAT_PATCH_THRESHOLD))
