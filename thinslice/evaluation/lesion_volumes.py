"""Lesion volume in millilitres, Dice and detection, from a fixed threshold or from any segmenter's masks."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy import ndimage

from ..quality.tables import Rows
from ..volumes.regrid import resample_to_grid
from ..volumes.validation import replace_nonfinite
from ..volumes.volume import Grid, Volume
from .statistics import GROUND_TRUTH_LABEL, THICK_SLICES_LABEL, group_by_condition, group_rows
from .synthetic_lesions import MIN_LESION_VOXELS

MARGIN_MM = 3.0  # around the mask, within which the threshold applies
THRESHOLD_RULE = (
    f"Lesion volumes use one threshold for each volume and protocol, applied within {MARGIN_MM:g} mm of the mask, and"
    " set so that the fine volume gives the mask's volume there."
)
MASK_REFERENCE = "mask"
_AVERAGED_COLUMNS = ("reference_ml", "volume_ml", "error_ml", "error_percent", "absolute_percent", "dice", "mask_dice")
_SUMMED_COLUMNS = ("found", "lesions", "spurious")


def resample_mask(mask: Volume, grid: Grid) -> np.ndarray:
    """Return the boolean voxels of `mask` on `grid`, by nearest neighbour. Values above 0.5 are lesion."""
    return resample_to_grid(mask.with_voxels((mask.voxels > 0.5).astype(np.uint8)), grid, labels=True).voxels > 0


def score_by_threshold(volumes: Mapping[str, Volume], mask: Volume) -> Iterator[dict[str, Any]]:
    """Segment each of `volumes` by `THRESHOLD_RULE`, and yield its row. An empty `mask` gives no rows.

    `volumes` has the ground truth under `GROUND_TRUTH_LABEL`. Lesions that are darker than their surround, as on a T1,
    are the voxels below the threshold.
    """
    grid = volumes[GROUND_TRUTH_LABEL].grid
    lesion_mask = resample_mask(mask, grid)
    if lesion_mask.all() or not lesion_mask.any():
        return
    margins = np.ceil(MARGIN_MM / grid.spacing).astype(int)
    bbox = tuple(
        slice(max(side.start - margin, 0), side.stop + margin)
        for side, margin in zip(ndimage.find_objects(lesion_mask.astype(np.uint8))[0], margins, strict=True)
    )
    lesion_mask = lesion_mask[bbox]
    region = ndimage.distance_transform_edt(~lesion_mask, grid.spacing) <= MARGIN_MM * (1 + 1e-4)

    def sample_region(name: str) -> np.ndarray:
        resampled = resample_to_grid(volumes[name], grid, labels=name == THICK_SLICES_LABEL)
        return replace_nonfinite(resampled.voxels[bbox])[0][region].astype(float)

    true_values = sample_region(GROUND_TRUTH_LABEL)
    sign = -1 if true_values[lesion_mask[region]].mean() < true_values.mean() else 1
    threshold = _fit_threshold(sign * true_values, int(lesion_mask.sum()))
    segmentations = {name: np.zeros_like(region) for name in volumes}
    for name, segmentation in segmentations.items():
        segmentation[region] = sign * sample_region(name) > threshold
    for row in score_segmentations(segmentations, lesion_mask, grid):
        yield row | {"threshold": sign * threshold}


def _fit_threshold(values: np.ndarray, voxel_count: int) -> float:
    """Return the threshold that the number of `values` nearest to `voxel_count` exceed.

    It lies midway between two distinct values, so that quantized intensities do not bias a continuous result.
    """
    distinct_values, counts = np.unique(values, return_counts=True)
    if len(distinct_values) == 1:
        return float(distinct_values[0])
    index = np.abs(values.size - counts.cumsum()[:-1] - voxel_count).argmin()
    return float(distinct_values[index : index + 2].mean())


def score_segmentations(
    segmentations: Mapping[str, np.ndarray], mask: np.ndarray | None, grid: Grid
) -> Iterator[dict[str, Any]]:
    """Yield a row for each of the boolean `segmentations`, whose voxels have the spacing of `grid`.

    The reference is the segmentation of the ground truth or, without one, `mask`. The lesions are the connected
    components of `mask` or, without one, of the reference.
    """
    reference = segmentations.get(GROUND_TRUTH_LABEL, mask)
    assert reference is not None
    voxel_ml = float(grid.spacing.prod()) / 1000
    reference_ml = int(reference.sum()) * voxel_ml
    lesion_labels, lesion_count = _label_components(reference if mask is None else mask)
    true_voxels = reference if mask is None else reference | mask
    for name, segmentation in segmentations.items():
        volume_ml = int(segmentation.sum()) * voxel_ml
        error_percent = 100 * (volume_ml / reference_ml - 1) if reference_ml else math.nan
        component_labels, component_count = _label_components(segmentation)
        yield {
            "method": name,
            "reference": GROUND_TRUTH_LABEL if GROUND_TRUTH_LABEL in segmentations else MASK_REFERENCE,
            "reference_ml": reference_ml,
            "volume_ml": volume_ml,
            "error_ml": volume_ml - reference_ml,
            "error_percent": error_percent,
            "absolute_percent": abs(error_percent),
            "dice": _compute_dice(segmentation, reference),
            "mask_dice": math.nan if mask is None else _compute_dice(segmentation, mask),
            "found": _count_labels(lesion_labels[segmentation]),
            "lesions": lesion_count,
            "spurious": component_count - _count_labels(component_labels[true_voxels]),
        }


def _label_components(mask: np.ndarray) -> tuple[np.ndarray, int]:
    """Return the labels and the count of the 26-connected components of `mask` that are large enough to be lesions."""
    labels, _ = ndimage.label(mask, np.ones((3, 3, 3), bool))
    mask_labels = labels[mask]
    is_lesion = np.bincount(mask_labels) >= MIN_LESION_VOXELS
    labels[mask] = mask_labels * is_lesion[mask_labels]
    return labels, int(is_lesion.sum())


def _count_labels(labels: np.ndarray) -> int:
    return int(np.count_nonzero(np.unique(labels)))


def _compute_dice(first: np.ndarray, second: np.ndarray) -> float:
    voxel_count = int(first.sum() + second.sum())
    return 2 * int((first & second).sum()) / voxel_count if voxel_count else math.nan


def summarize_lesion_volumes(rows: Rows) -> list[dict[str, Any]]:
    """Return the means over volumes and the total counts, for each condition, reference and method."""
    return [
        {"protocol": condition.protocol, "method": method, "image_contrast": condition.image_contrast}
        | {"reference": reference, "volumes": len(group)}
        | {key: _compute_defined_mean([row[key] for row in group]) for key in _AVERAGED_COLUMNS}
        | {key: sum(row[key] for row in group) for key in _SUMMED_COLUMNS}
        for condition, condition_rows in group_by_condition(rows).items()
        for reference, reference_rows in group_rows(condition_rows, "reference").items()
        for method, group in group_rows(reference_rows, "method").items()
    ]


def _compute_defined_mean(values: list[float]) -> float:
    """Return the mean without NaN, such as the relative error of a volume that has no lesion."""
    return math.nan if np.isnan(values).all() else float(np.nanmean(values))
