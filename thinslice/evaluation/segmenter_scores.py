"""Scores the masks that an external segmenter made from an evaluation's saved volumes."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..comparison.protocols import parse_protocol, simulate_acquisition
from ..errors import ThinSliceError
from ..io.discovery import DiscoveredScan
from ..settings import EvaluationOptions
from ..volumes.volume import Volume
from .cohort import Cohort
from .evaluator import list_result_keys
from .lesion_volumes import resample_mask, score_segmentations
from .saved_volumes import ResultKey, Segmentations, build_result_stems, build_scan_stems
from .statistics import GROUND_TRUTH_LABEL


@dataclass(frozen=True)
class SegmenterScorer:
    """A segmenter's masks of a cohort. A method with a mask for one scan needs one for each, so that rows compare."""

    segmentations: Segmentations
    stems: dict[DiscoveredScan, dict[ResultKey, str]]
    absent_keys: list[ResultKey]  # with a mask for no scan
    options: EvaluationOptions

    @classmethod
    def from_directory(cls, directory: Path, cohort: Cohort, options: EvaluationOptions) -> "SegmenterScorer":
        """Match the files below `directory` to the volumes that `save_volumes` writes with the same `options`."""
        keys = list_result_keys(options)
        stems = {scan: build_result_stems(stem, keys) for scan, stem in build_scan_stems(cohort.discovered).items()}
        all_stems = [stem for scan_stems in stems.values() for stem in scan_stems.values()]
        segmentations = Segmentations.from_directory(directory, all_stems)
        absent_keys = [
            key for key in keys if not any(stems[scan][key] in segmentations.files_by_stem for scan in cohort.scans)
        ]
        if cohort.scans and absent_keys == keys:
            raise ThinSliceError(
                f"No mask in {directory} has the name of a saved volume in its path, such as"
                f" {stems[cohort.scans[0]][keys[-1]]}."
                " Give the sources, protocols and methods of the run that saved them."
            )
        return cls(segmentations, stems, absent_keys, options)

    def score_scan(self, scan: DiscoveredScan, volume: Volume, mask: Volume | None) -> Iterator[dict[str, Any]]:
        """Yield a row for each protocol and method. `volume` holds the voxels of `scan`, and `mask` its lesions."""
        for protocol in dict.fromkeys(self.options.protocols):
            stems = {key.method: stem for key, stem in self.stems[scan].items() if key.protocol == protocol}
            methods = [method for method in stems if (protocol, method) not in self.absent_keys]
            if not methods:
                continue
            if GROUND_TRUTH_LABEL not in methods and not mask:
                raise ThinSliceError(
                    f"There is no reference: no mask has {self.options.labels!r} in its name, and none is of"
                    f" {stems[GROUND_TRUTH_LABEL]}. Segment that volume too."
                )
            scan_options = self.options.to_comparison_options()
            grid = simulate_acquisition(volume, parse_protocol(protocol), scan_options, noise=0)[0].grid
            masks = {}
            file_names = {}
            for method in methods:
                file_names[method], segmentation = self.segmentations.read_mask(stems[method], self.options.labels)
                masks[method] = resample_mask(segmentation, grid)
            for row in score_segmentations(masks, resample_mask(mask, grid) if mask else None, grid):
                yield {"protocol": protocol, **row, "segmentation": file_names[row["method"]]}
