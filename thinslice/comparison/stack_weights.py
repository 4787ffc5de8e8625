"""Reports where each additional stack of a comparison contributed to the fusion."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..volumes.intensity import IntensityNormalizer
from ..volumes.regrid import downsample_to_spacing, resample_oblique
from ..volumes.validation import replace_nonfinite
from ..volumes.volume import Volume
from .comparison import Comparison, WeightedStack

_SAMPLING_SPACING_MM = 3.0
_MIN_MEAN_WEIGHT_PERCENT = 20  # below it, a stack gets a notice


def add_stack_weights(comparison: Comparison, stacks: Sequence[tuple[str, Volume]]) -> Comparison:
    """Return `comparison` with the registered `stacks`, a "counted" column for each, and a notice for each low one.

    The column is the mean weight over the scan's foreground, in percent. The weight maps are the last method's.
    """
    scan = comparison.scan
    coarse = downsample_to_spacing(scan.with_voxels(replace_nonfinite(scan.voxels)[0]), _SAMPLING_SPACING_MM)
    voxels = np.moveaxis(coarse.voxels, comparison.plan.axis, 0)
    foreground = IntensityNormalizer.from_voxels(voxels).compute_foreground_mask(coarse.voxels)
    rows = [dict(row) for row in comparison.rows]
    weighted_stacks = []
    notices = []
    for index, (name, volume) in enumerate(stacks):
        alignments = [result.stack_alignments[index] for result in comparison.results]
        percentages = [
            100 * float(resample_oblique(alignment.confidence, coarse.grid, order=1)[foreground].mean())
            for alignment in alignments
        ]
        for row, percentage in zip(rows, percentages, strict=False):  # other tools' rows come last
            row[f"counted {index + 2}"] = percentage
        registered = alignments[-1].transform.apply_to_volume(volume)
        weighted_stacks.append(WeightedStack(name, registered, alignments[-1].confidence, percentages[-1]))
        if percentages[-1] < _MIN_MEAN_WEIGHT_PERCENT:
            notices.append(
                f"Stack {index + 2} ({name}) hardly counted: its mean weight over the scan's anatomy is"
                f" {percentages[-1]:.0f}%. It covers little of the scan, or disagrees with it."
            )
    return replace(comparison, rows=rows, stacks=weighted_stacks, input_notices=[*comparison.input_notices, *notices])
