"""Runs several methods on one scan, and tabulates their metrics."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import pipeline
from ..pipeline.plan import Plan, make_plan
from ..pipeline.stacks import build_alignment_columns
from ..progress import ProgressCallback, ignore_progress, make_subprogress
from ..quality.metrics import compute_metrics
from ..quality.reference import check_reference
from ..settings import UpsampleOptions
from ..volumes.intensity import IntensityNormalizer
from ..volumes.orientation import get_orthogonal_plane
from ..volumes.regrid import downsample_to_spacing, resample_to_grid
from ..volumes.validation import replace_nonfinite
from ..volumes.volume import Grid, Volume

_MATCHING_SPACING_MM = 6.0  # a spacing so coarse that all valid results agree
_INTENSITY_TOLERANCE = 0.05  # of the gain, and of the offset in normalized intensity
_MIN_CORRELATION = 0.9


@dataclass(frozen=True)
class WeightedStack:
    """An additional stack after registration, with its weight in the fusion."""

    name: str
    volume: Volume
    weights: Volume  # from 0 to 1
    mean_weight_percent: float  # over the scan's foreground


@dataclass(frozen=True)
class Comparison:
    """The output volumes of several methods, with one row of metrics for each."""

    scan: Volume  # the input of the methods
    reference: Volume | None
    plan: Plan
    results: list[pipeline.UpsampleResult]
    volumes: dict[str, Volume]  # by row name: the results, then other tools' volumes
    rows: list[dict[str, Any]]
    plane: str  # the display plane that shows the upsampled axis
    description: str
    intensity_notices: Sequence[str] = ()
    acquired_plan: Plan | None = None  # of the scan as acquired, in a self-check, where `plan` is that of a test stack
    stacks: Sequence[WeightedStack] = ()
    input_notices: Sequence[str] = ()  # about the reference, the additional stacks and the face

    @property
    def notices(self) -> list[str]:
        """The notices about the inputs, the distinct notices of all results, then those of intensity matching."""
        result_notices = dict.fromkeys(notice for result in self.results for notice in result.notices)
        return [*self.input_notices, *result_notices, *self.intensity_notices]

    @property
    def reference_name(self) -> str:
        """The caption of the reference, which marks one that ThinSlice estimated."""
        return "Reference (an estimate)" if check_reference(self.reference) else "Reference"

    def build_layers(self) -> dict[str, Volume]:
        """Return the display layers on one grid: the scan (nearest neighbour), each row's volume, the reference."""
        grid = self.results[0].volume.grid
        layers = [("Thick slices", resample_to_grid(self.scan, grid, labels=True))]
        layers += [(name, resample_to_grid(volume, grid)) for name, volume in self.volumes.items()]
        if self.reference:
            layers.append((self.reference_name, resample_to_grid(self.reference, grid)))
        return dict(zip(deduplicate_names(name for name, _ in layers), (volume for _, volume in layers), strict=True))

    def compute_differences(self) -> dict[str, Volume]:
        """Return each volume minus the reference, on the reference's grid. Empty without a reference."""
        if (reference := self.reference) is None:
            return {}
        resampled = {name: resample_to_grid(volume, reference.grid) for name, volume in self.volumes.items()}
        return {
            name: volume.with_voxels(volume.voxels.astype("float32") - reference.voxels.astype("float32"))
            for name, volume in resampled.items()
        }


def deduplicate_names(names: Iterable[str]) -> list[str]:
    """Return `names` with a numeric suffix on each repeat: "a", "a 2", "a 3"."""
    seen: list[str] = []
    for name in names:
        seen.append(
            next(new for n in range(1, len(seen) + 2) if (new := name if n == 1 else f"{name} {n}") not in seen)
        )
    return seen


def compare_methods(
    scan: Volume,
    methods: Sequence[UpsampleOptions],
    reference: Volume | None = None,
    others: Sequence[tuple[str, Volume]] = (),
    like: Grid | None = None,
    progress: ProgressCallback = ignore_progress,
    stacks: Sequence[tuple[str, Volume]] = (),
) -> Comparison:
    """Upsample `scan` with each of `methods`, and compute the same metrics for the results and `others`.

    `others` are named results of other tools, `like` is the output grid, and `stacks` are named stacks to fuse.
    """
    plan = make_plan(scan, methods[0], like)
    results = [
        pipeline.upsample_volume(scan, method, make_subprogress(progress, index, len(methods)), like, stacks=stacks)
        for index, method in enumerate(methods)
    ]
    rescaled = [_match_intensity(results[0].volume, name, volume) for name, volume in others]
    others = [(name, volume) for (name, _), (volume, _) in zip(others, rescaled, strict=True)]
    names = deduplicate_names([*(result.label for result in results), *(name for name, _ in others)])
    volumes = dict(zip(names, [*(result.volume for result in results), *(volume for _, volume in others)], strict=True))
    run_columns: list[Mapping[str, Any]] = [
        {**build_alignment_columns(result.stack_alignments), "seconds": result.seconds, "device": result.device.name}
        for result in results
    ]
    metric_rows = compute_metrics(list(volumes.values()), reference, scan, methods[0])
    rows = [
        {"method": name, **row, **run}
        for name, row, run in zip(names, metric_rows, [*run_columns, *[{}] * len(others)], strict=True)
    ]
    intensity_notices = [notice for _, notice in rescaled if notice]
    return Comparison(
        scan,
        reference,
        plan,
        results,
        volumes,
        rows,
        get_orthogonal_plane(plan.plane),
        plan.describe(),
        intensity_notices,
    )


def _match_intensity(target: Volume, name: str, other: Volume) -> tuple[Volume, str]:
    """Return `other` on the intensity scale of `target`, and a notice if the scales differed."""
    coarse_target = downsample_to_spacing(target, _MATCHING_SPACING_MM)
    coarse_other = resample_to_grid(
        downsample_to_spacing(other.with_voxels(replace_nonfinite(other.voxels)[0]), _MATCHING_SPACING_MM),
        coarse_target.grid,
    ).voxels
    covered = resample_to_grid(
        Volume(np.ones(other.voxels.shape, bool), other.origin, other.axis_vectors), coarse_target.grid, labels=True
    )
    other_values = coarse_other[covered.voxels].astype(float)
    target_values = coarse_target.voxels[covered.voxels].astype(float)
    if not (other_values.size and np.ptp(other_values) and np.ptp(target_values)):
        return other, ""
    gain, offset = np.polyfit(other_values, target_values, 1)
    if abs(gain - 1) < _INTENSITY_TOLERANCE and abs(offset) < _INTENSITY_TOLERANCE * abs(
        IntensityNormalizer.from_voxels(target.voxels).scale
    ):
        return other, ""
    if abs(np.corrcoef(other_values, target_values)[0, 1]) < _MIN_CORRELATION:
        return other, f"{name} does not match the scan in intensity or in position, so its metrics are unreliable."
    matched = other.with_voxels(other.voxels * np.float32(gain) + np.float32(offset))
    return (
        matched,
        f"{name} was on another intensity scale, and was matched to the scan: times {gain:.3g}, {offset:+.3g}.",
    )
