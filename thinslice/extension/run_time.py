"""The expected duration of a run, from the model's arithmetic and the scan's size, and the time that remains."""

from dataclasses import dataclass

import numpy as np

from ..methods.inference.inference_grid import compute_inference_spacings
from ..models.cards import Card, DictionaryCard, GeneratorCard
from ..models.model_file import Model
from ..models.network_interface import VIEW_COUNT
from ..pipeline import Plan
from ..volumes.intensity import IntensityNormalizer, compute_foreground_bbox
from ..volumes.parallel import get_core_count
from ..volumes.volume import Volume

# Measured on one core of a 2 GHz Intel Xeon. A completed run calibrates them for the user's computer.
_MULTIPLY_ADDS_PER_SECOND = 2.3e10
_SECONDS_PER_OUTPUT_VOXEL = 5e-8  # preprocessing, data consistency, the baseline and the metrics
_FUSION_SECONDS_PER_STACK = 5.0  # the coarse registration, which hardly depends on the size
_FUSION_SECONDS_PER_MM3 = 6e-6  # of the foreground, for each additional stack
_MAX_USEFUL_CORE_COUNT = 4
_SAMPLING_STRIDE = 4
_MIN_EXTRAPOLATED_FRACTION = 0.05
_MIN_EXTRAPOLATED_SECONDS = 1.0


@dataclass(frozen=True)
class Workload:
    """The properties of a run, other than its model, that determine its duration."""

    plan: Plan
    foreground_fraction: float = 1  # tiles skip the background
    uncertainty: bool = False
    stack_count: int = 0  # of the additional stacks


def compute_foreground_fraction(scan: Volume) -> float:
    """Return the fraction of `scan` that lies in the bounding box of its foreground."""
    strides = np.where(scan.grid.spacing < scan.grid.spacing.max(), _SAMPLING_STRIDE, 1)
    voxels = np.nan_to_num(scan.voxels[:: strides[0], :: strides[1], :: strides[2]])
    sample = Volume(voxels, scan.origin, scan.axis_vectors * strides[:, None])
    return float(voxels[compute_foreground_bbox(sample, IntensityNormalizer.from_voxels(voxels), 0)].size / voxels.size)


def estimate_run_seconds(model: Model[Card], workload: Workload) -> float | None:
    """Return the uncalibrated duration of `workload` with `model`, or None for a model of unknown arithmetic.

    A generator applies each weight once per voxel and view. A dictionary applies each once per patch.
    """
    card = model.card
    if not isinstance(card, GeneratorCard | DictionaryCard):
        return None
    weight_count = sum(array.size for array in model.arrays.values())
    if isinstance(card, GeneratorCard):
        view_count = card.sizes.views
        seconds_per_voxel = weight_count / _MULTIPLY_ADDS_PER_SECOND
    else:
        view_count = 2 if card.flat else 1
        voxels_per_patch = (card.recipe.patch_size - card.recipe.overlap) ** (1 if card.flat else 2)
        seconds_per_voxel = weight_count / voxels_per_patch / _MULTIPLY_ADDS_PER_SECOND
    plan = workload.plan
    spacings = plan.in_plane_spacing_mm
    voxel_count = np.prod([*plan.source.shape, *np.divide(spacings, compute_inference_spacings(spacings))])
    pass_count = (VIEW_COUNT if workload.uncertainty else view_count) + workload.stack_count * view_count
    model_seconds = seconds_per_voxel * voxel_count * workload.foreground_fraction * pass_count
    foreground_mm3 = np.prod(plan.source.spacing * plan.source.shape) * workload.foreground_fraction
    return float(
        model_seconds / min(get_core_count(), _MAX_USEFUL_CORE_COUNT)
        + _SECONDS_PER_OUTPUT_VOXEL * np.prod(plan.target.shape)
        + (_FUSION_SECONDS_PER_STACK + _FUSION_SECONDS_PER_MM3 * foreground_mm3) * workload.stack_count
    )


def estimate_remaining_seconds(elapsed_seconds: float, fraction: float, expected_seconds: float | None) -> float | None:
    """Return the time that a job still needs, or None while that is unknown.

    The estimate moves from `expected_seconds` to the extrapolated progress as the completed `fraction` grows.
    """
    predicted = None if expected_seconds is None else expected_seconds * (1 - fraction)
    if fraction < _MIN_EXTRAPOLATED_FRACTION or elapsed_seconds < _MIN_EXTRAPOLATED_SECONDS:
        return predicted
    extrapolated = elapsed_seconds * (1 - fraction) / fraction
    weight = min(4 * fraction, 1)
    return extrapolated if predicted is None else weight * extrapolated + (1 - weight) * predicted


def format_duration(seconds: float) -> str:
    """Return `seconds` rounded to the precision of an estimate, such as "7 s", "35 s" or "3 min"."""
    if seconds < 20:
        return f"{max(round(seconds), 1)} s"
    return f"{5 * round(seconds / 5)} s" if seconds < 90 else f"{round(seconds / 60)} min"
