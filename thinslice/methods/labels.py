"""Shape-based interpolation of a label map to thinner slices, with smooth outlines and no new values."""

import numpy as np
from scipy import ndimage

from ..volumes.resampling import apply_through_plane_matrix, build_bicubic_matrix
from .method import MethodInput

_TIE_TOLERANCE_MM = np.float32(1e-4)


def upsample_label_array(labels: np.ndarray, method_input: MethodInput) -> np.ndarray:
    """Return `labels` at `method_input.positions`. Each connected region keeps its volume, preserving lesion load."""
    below, above = (
        np.clip(edge(method_input.positions), 0, len(labels) - 1).astype(int) for edge in (np.floor, np.ceil)
    )
    enclosed = (labels != 0)[below] & (labels != 0)[above]
    max_distance = np.where(enclosed, np.float16(-np.inf), np.float16(0))  # no background may appear between two labels
    del enclosed
    result = np.zeros(max_distance.shape, labels.dtype)
    values = np.unique(labels)
    label_indices = np.searchsorted(values, labels).astype(np.int32) + 1
    for label_index, (value, extent) in enumerate(zip(values, ndimage.find_objects(label_indices), strict=True), 1):
        if value == 0:
            continue
        regions, _ = ndimage.label(label_indices[extent] == label_index, np.ones((3, 3, 3)))
        for region, box in enumerate(ndimage.find_objects(regions), 1):
            corner = [outer.start + inner.start for outer, inner in zip(extent, box, strict=True)]
            output_box, distance = _interpolate_region(regions[box] == region, corner, len(labels), method_input)
            is_deeper = distance > max_distance[output_box]
            np.copyto(max_distance[output_box], distance, where=is_deeper)
            np.copyto(result[output_box], value, where=is_deeper)
            del distance, is_deeper  # frees them before the next region is allocated
    return result


def _interpolate_region(
    region: np.ndarray, corner: list[int], count: int, method_input: MethodInput
) -> tuple[tuple[slice, ...], np.ndarray]:
    """Return the bounding box of `region` on the output grid, and the signed distance there (positive inside)."""
    before = min(corner[0], 1)
    after = min(count - corner[0] - len(region), 1)
    padded = np.pad(region, [(before, after), (1, 1), (1, 1)])
    distances = np.stack([_compute_signed_distance(plane, method_input.in_plane_spacing_mm) for plane in padded])[
        :, 1:-1, 1:-1
    ]
    distances = np.maximum(distances, -distances.max())
    local = method_input.positions - corner[0] + before
    rows = np.flatnonzero((local > (0 if before else -1)) & (local < len(padded) - (1 if after else 0)))
    depth = apply_through_plane_matrix(build_bicubic_matrix(len(padded), local[rows]), distances)
    voxel_count = min(round(region.sum() / (method_input.positions[1] - method_input.positions[0])), depth.size)
    threshold = np.partition(depth.ravel(), -voxel_count)[-voxel_count]
    output_box = (
        slice(rows[0], rows[-1] + 1),
        *(slice(c, c + n) for c, n in zip(corner[1:], region.shape[1:], strict=True)),
    )
    depth -= threshold
    depth += _TIE_TOLERANCE_MM
    _drop_surplus_ties(depth, voxel_count, method_input)
    return output_box, depth


def _drop_surplus_ties(depth: np.ndarray, voxel_count: int, method_input: MethodInput) -> None:
    """Leave `voxel_count` positive values in `depth`. Of those tied at the surface, the central ones stay inside."""
    surplus_count = np.count_nonzero(depth > 0) - voxel_count
    if surplus_count > 0:
        ties = np.argwhere((depth > 0) & (depth <= 2 * _TIE_TOLERANCE_MM))
        slice_spacing_mm = method_input.slice_model.spacing * (method_input.positions[1] - method_input.positions[0])
        offsets_mm = (ties - (np.array(depth.shape) - 1) / 2) * [slice_spacing_mm, *method_input.in_plane_spacing_mm]
        distances_mm = np.linalg.norm(offsets_mm, axis=1).round(3)  # so that header rounding does not reorder them
        depth[tuple(ties[np.argsort(-distances_mm, kind="stable")[:surplus_count]].T)] = -_TIE_TOLERANCE_MM


def _compute_signed_distance(inside: np.ndarray, in_plane_spacing_mm: tuple[float, ...]) -> np.ndarray:
    if not inside.any():
        return np.full(inside.shape, -np.inf, np.float32)
    depth, height = (ndimage.distance_transform_edt(part, in_plane_spacing_mm) for part in (inside, ~inside))
    return (depth - height).astype(np.float32)
