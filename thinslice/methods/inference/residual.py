"""Bicubic interpolation plus a learned residual, predicted on through-plane images."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, starmap

import numpy as np

from ...models.network_interface import InputSpec, build_residual_matrix
from ...progress import ProgressCallback, make_subprogress
from ...volumes.parallel import interleave_parallel, map_parallel
from ...volumes.resampling import apply_row_matrix
from ..interpolation import interpolate_slices
from ..method import MethodInput, MethodOutput
from .inference_grid import InferenceGrid
from .self_ensemble import VIEW_TRANSFORMS, RunningStd
from .streaming import Predict, plan_streams, run_stream
from .tiling import MIN_TILE_SLICES, Tile, bucket_tiles_by_shape, find_foreground_blocks, generate_tiles

_TRAINED_THICKNESS_MM = 1.0  # a thicker output slice averages the residual over its width

type _TileResidual = tuple[Tile, slice, np.ndarray]  # with the output slices that it affects
type _EvaluateTile = Callable[[Tile, np.ndarray], _TileResidual]


@dataclass(frozen=True)
class ResidualPredictor:
    """A function that implements `models.network_interface`, with its input specification."""

    predict: Predict  # from the planes and any states to the coefficients and the next states
    input_spec: InputSpec
    thread_count: int
    bucket_shapes: bool = False  # whether to enlarge tile inputs so that they share shapes
    stream_count: int = 1  # how many streams may run concurrently, if the method has states


def upsample_with_residual(voxels: np.ndarray, method_input: MethodInput, predictor: ResidualPredictor) -> MethodOutput:
    """Return bicubic interpolation plus the residual, averaged over the self-ensemble of `predictor`.

    With `method_input.uncertainty`, also return the standard deviation over all of `VIEW_TRANSFORMS`.
    """
    inference_grid = InferenceGrid.from_voxels(voxels, method_input.in_plane_spacing_mm, method_input.normalizer)
    scale = method_input.normalizer.scale
    matrix = _build_averaged_matrix(len(voxels), method_input, predictor.input_spec.terms)
    view_count = predictor.input_spec.views
    result = interpolate_slices("bicubic", voxels, method_input.positions)
    normalized = inference_grid.voxels
    uncertainty = None
    residual = (
        np.zeros((len(result), *normalized.shape[1:]), np.float32) if inference_grid.upsampling_matrices else result
    )

    def add_view(target: np.ndarray, index: int, weight: float) -> np.ndarray:
        progress = make_subprogress(
            method_input.progress, index, len(VIEW_TRANSFORMS) if method_input.uncertainty else view_count
        )
        _add_residual(
            VIEW_TRANSFORMS[index](target),
            VIEW_TRANSFORMS[index](normalized),
            matrix * np.float32(weight),
            predictor,
            progress,
        )
        return target

    if method_input.uncertainty:
        running_std = RunningStd(residual.shape)
        for index in range(len(VIEW_TRANSFORMS)):
            running_std.add_sample(view_residual := add_view(np.zeros_like(residual), index, 1))
            if index < view_count:
                view_residual *= np.float32(scale / view_count)
                residual += view_residual
            del view_residual  # frees it before the next view is allocated
        uncertainty = inference_grid.upsample_planes(running_std.compute_smoothed_std())
        uncertainty *= np.float32(abs(scale))
    else:
        for index in range(view_count):
            add_view(residual, index, scale / view_count)
    if inference_grid.upsampling_matrices:
        slabs = [slice(start, start + 8) for start in range(0, len(result), 8)]
        enlarged = map_parallel(
            lambda slab: inference_grid.upsample_planes(residual[slab]), slabs, predictor.thread_count
        )
        for slab, planes in zip(slabs, enlarged, strict=True):
            result[slab] += planes
    return MethodOutput(result, uncertainty)


def _build_averaged_matrix(count: int, method_input: MethodInput, coefficient_count: int) -> np.ndarray:
    """Return the matrix from coefficients to the residual, shaped (output slice, input slice, coefficient)."""
    step = method_input.positions[1] - method_input.positions[0]
    samples = max(
        round(step * method_input.slice_model.spacing / max(_TRAINED_THICKNESS_MM, *method_input.in_plane_spacing_mm)),
        1,
    )
    shifts = (np.arange(samples) - (samples - 1) / 2) * step / samples
    total = sum(build_residual_matrix(count, method_input.positions + shift, coefficient_count) for shift in shifts)
    return np.reshape(total, (-1, count, coefficient_count)) / np.float32(samples)


def _add_residual(
    target: np.ndarray,
    normalized: np.ndarray,
    matrix: np.ndarray,
    predictor: ResidualPredictor,
    progress: ProgressCallback,
) -> None:
    """Predict the residual of `normalized` tile by tile, and add it to `target` in place."""
    (count, depth, width) = normalized.shape
    input_spec = predictor.input_spec
    slice_padding = max(-count % input_spec.multiples[0], MIN_TILE_SLICES - count)
    planes = np.pad(
        normalized.swapaxes(0, 1), [(0, 0), (0, slice_padding), (0, -width % input_spec.multiples[1])], "edge"
    )

    def evaluate_tile(tile: Tile, coefficients: np.ndarray) -> _TileResidual:
        first, slices, pixels = tile
        cropped = coefficients[0, : depth - first, slices.output_in_input, :, pixels.output_in_input]
        rows, tile_residual = _evaluate_coefficients(cropped, matrix[:, slices.output], slices.blend_weights)
        tile_residual *= pixels.blend_weights
        return tile, rows, tile_residual

    predict = _predict_streams if input_spec.states else _predict_tiles
    tile_count, tile_residuals = predict(planes, find_foreground_blocks(planes), predictor, evaluate_tile)
    for index, (tile, rows, tile_residual) in enumerate(tile_residuals):
        region = target[rows, tile.first_plane : tile.first_plane + len(tile_residual), tile.pixels.output]
        region += tile_residual.swapaxes(0, 1)[:, :, : region.shape[2]]
        progress((index + 1) / tile_count)


def _predict_tiles(
    planes: np.ndarray, foreground: np.ndarray, predictor: ResidualPredictor, evaluate_tile: _EvaluateTile
) -> tuple[int, Iterator[_TileResidual]]:
    """Return the count and the residuals of independent tiles, each of which has its own halo."""
    input_spec = predictor.input_spec
    step = input_spec.planes
    occupied = np.flatnonzero(foreground.any((1, 2)))
    tiles = [
        Tile(first, *ranges)
        for first in (range(occupied[0], occupied[-1] + 1, step) if occupied.size else ())
        for ranges in generate_tiles(
            foreground[first : first + step].max(0),
            input_spec.multiples,
            input_spec.halos,
            step + 2 * input_spec.neighbours,
        )
    ]
    if predictor.bucket_shapes:
        tiles = bucket_tiles_by_shape(tiles, planes.shape[1:])

    def predict_tile(tile: Tile) -> _TileResidual:
        return evaluate_tile(tile, predictor.predict(tile.extract_input(planes, input_spec))[0])

    return len(tiles), map_parallel(predict_tile, tiles, predictor.thread_count)


def _predict_streams(
    planes: np.ndarray, foreground: np.ndarray, predictor: ResidualPredictor, evaluate_tile: _EvaluateTile
) -> tuple[int, Iterator[_TileResidual]]:
    """Return the count and the residuals of the steps of streams, which pass their context on as states."""
    input_spec = predictor.input_spec
    groups = list(plan_streams(foreground, input_spec, predictor.stream_count))
    group_residuals = (
        interleave_parallel(
            [starmap(evaluate_tile, run_stream(stream, planes, input_spec, predictor.predict)) for stream in streams]
        )
        for streams in groups
    )
    step_count = sum(len(stream.steps) - stream.warm_up_count for streams in groups for stream in streams)
    return step_count, chain.from_iterable(group_residuals)


def _evaluate_coefficients(
    coefficients: np.ndarray, weights: np.ndarray, blend_weights: np.ndarray
) -> tuple[slice, np.ndarray]:
    """Return the range of output slices that a tile affects, and their residual. The tile may extend into padding."""
    affected_indices = np.flatnonzero(weights[:, :, 0].any(1))
    count = weights.shape[1]
    rows = slice(affected_indices[0], affected_indices[-1] + 1) if affected_indices.size else slice(0, 0)
    weights = weights[rows] * blend_weights[:count, None]
    term_count = count * weights.shape[2]
    flattened = coefficients[:, :count].reshape(len(coefficients), term_count, coefficients.shape[-1])
    return rows, apply_row_matrix(weights.reshape(len(weights), term_count), flattened)
