"""Resampling of a label map onto another grid, preserving the volume of each connected region."""

import numpy as np
from scipy import ndimage
from skimage.measure import label as label_regions

from ..errors import ThinSliceError
from .regrid import resample_to_grid
from .volume import Grid, Volume

_VOLUME_TOLERANCE = 0.005  # the fraction by which nearest-neighbour sampling may miss a region's volume
_TIE_BREAK_WEIGHT = 1e-3  # of the distance from a region's centroid, relative to the depth below its surface


def resample_label_map(labels: Volume, grid: Grid) -> Volume:
    """Return `labels` on `grid`, by nearest neighbour, with each connected region grown or shrunk to its volume.

    A region keeps at least one voxel. Where regions compete for voxels, the smaller one takes precedence.
    """
    result = resample_to_grid(labels, grid, labels=True)
    boxes = ndimage.find_objects((labels.voxels != 0).view(np.uint8))
    if not boxes or np.may_share_memory(result.voxels, labels.voxels):  # the grid only reorders the voxels
        return result
    source = labels.crop_to_bbox(tuple(slice(max(side.start - 1, 0), side.stop + 1) for side in boxes[0]))
    target = result.crop_to_bbox(_find_covering_box(source.grid, grid))  # a view, edited in place
    if not target.voxels.size:
        return result
    values = np.unique(source.voxels)
    value_indices = (np.searchsorted(values, source.voxels).astype(np.int32) + 1) * (source.voxels != 0)
    regions = source.with_voxels(label_regions(value_indices, connectivity=3).astype(np.int32))
    target.voxels[...] = _sample_nearest(source, target.grid)  # so that both samplings round their ties alike
    sampled_regions = _sample_nearest(regions, target.grid)
    is_covered = _sample_nearest(target.with_voxels(np.ones(target.voxels.shape, np.uint8)), source.grid) != 0
    bin_count = int(regions.voxels.max()) + 1
    volume_ratio = source.grid.spacing.prod() / grid.spacing.prod()
    expected_counts = np.bincount(regions.voxels[is_covered], minlength=bin_count) * volume_ratio
    actual_counts = np.bincount(sampled_regions.ravel(), minlength=bin_count)
    region_boxes = ndimage.find_objects(regions.voxels)
    is_settled = np.zeros(target.voxels.shape, bool)
    for region in np.argsort(expected_counts, kind="stable"):
        expected_count = max(round(expected_counts[region]), 1)
        if not (region and expected_counts[region]):
            continue
        box = tuple(slice(max(side.start - 1, 0), side.stop + 1) for side in region_boxes[region - 1])
        local_source = source.crop_to_bbox(box)
        target_box = _find_covering_box(local_source.grid, target.grid)
        is_sampled = sampled_regions[target_box] == region
        if abs(actual_counts[region] - expected_count) > _VOLUME_TOLERANCE * expected_count:
            is_sampled = _resize_region(
                local_source,
                regions.voxels[box] == region,
                target.crop_to_bbox(target_box),
                is_sampled,
                is_settled[target_box],
                expected_count,
            )
        is_settled[target_box] |= is_sampled
    return result


def _sample_nearest(volume: Volume, grid: Grid) -> np.ndarray:
    """Return `volume` on `grid` by nearest neighbour, or zeros if they do not overlap."""
    try:
        return resample_to_grid(volume, grid, labels=True).voxels
    except ThinSliceError:
        return np.zeros(grid.shape, volume.voxels.dtype)


def _find_covering_box(region: Grid, grid: Grid) -> tuple[slice, ...]:
    """Return the index ranges of `grid` that cover the field of view of `region`."""
    corners = np.indices((2, 2, 2)).reshape(3, -1).T * region.shape - 0.5
    indices = grid.world_to_index(region.origin + corners @ region.axis_vectors)
    starts, stops = (
        np.clip(edge, 0, grid.shape).astype(int) for edge in (np.floor(indices.min(0)), np.ceil(indices.max(0)) + 1)
    )
    return tuple(map(slice, starts, stops))


def _resize_region(
    source: Volume, inside: np.ndarray, target: Volume, is_sampled: np.ndarray, is_settled: np.ndarray, count: int
) -> np.ndarray:
    """Give the region `inside` of `source` its `count` deepest voxels of `target`, in place, and return their mask.

    `is_settled` voxels are not changed. A voxel of `is_sampled` that the region loses gets the nearest other label.
    """
    spacing = source.grid.spacing
    # One voxel of padding gives a surface to a region that fills its array.
    padded = np.pad(inside, 1)
    depth = ndimage.distance_transform_edt(padded, spacing) - ndimage.distance_transform_edt(~padded, spacing)
    # Averaged over a target voxel, depth ranks the middle of a thin region above its ends.
    depth = ndimage.gaussian_filter(depth, 0.5 * target.grid.spacing.min() / spacing, mode="nearest")
    candidates = np.argwhere(~is_settled)
    indices = source.grid.world_to_index(target.origin + candidates @ target.axis_vectors)
    scores = ndimage.map_coordinates(depth, indices.T + 1, order=1, mode="nearest")
    scores -= np.linalg.norm((indices - np.clip(indices, -1, inside.shape)) * spacing, axis=1)
    scores -= _TIE_BREAK_WEIGHT * np.linalg.norm((indices - ndimage.center_of_mass(inside)) * spacing, axis=1)
    is_chosen = np.zeros_like(is_sampled)
    is_chosen[tuple(candidates[np.argsort(-scores, kind="stable")[:count]].T)] = True
    is_lost = is_sampled & ~is_chosen & ~is_settled
    if inside.all():
        target.voxels[is_lost] = 0
    elif is_lost.any():
        nearest_outside = ndimage.distance_transform_edt(inside, spacing, return_distances=False, return_indices=True)
        lost_indices = indices[is_lost[~is_settled]].round().astype(int)
        lost_indices = lost_indices.clip(0, [size - 1 for size in inside.shape])
        target.voxels[is_lost] = source.voxels[tuple(nearest_outside)][tuple(lost_indices.T)]
    target.voxels[is_chosen] = source.voxels[inside][0]
    return is_chosen
