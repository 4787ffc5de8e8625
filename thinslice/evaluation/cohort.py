"""The scans of an evaluation, with their subjects, image contrasts and lesion masks."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from ..errors import ThinSliceError
from ..io import bids
from ..io.discovery import DiscoveredScan, find_scans
from ..io.selection import filter_scans, get_skip_reason
from ..io.subjects import compute_subject_digest, get_subject_path, infer_subjects
from ..models.model_file import load_generator
from ..settings import EvaluationOptions
from .image_contrasts import label_image_contrasts
from .lesion_masks import LesionMasks
from .saved_volumes import SAVED_VOLUMES_DIRECTORY

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Cohort:
    """`scans` are to be scored. `discovered` has every volume in the sources, so that filters rename nothing."""

    scans: list[DiscoveredScan]
    discovered: list[DiscoveredScan]
    subjects: dict[DiscoveredScan, str]
    image_contrasts: dict[DiscoveredScan, str]
    lesion_masks: LesionMasks

    @classmethod
    def from_sources(cls, sources: Sequence[Path], options: EvaluationOptions) -> "Cohort":
        """Find and filter the scans in the files and directories `sources`."""
        discovered = [
            scan
            for scan in find_scans(sources, options.segmentation_directory)
            if SAVED_VOLUMES_DIRECTORY not in PurePosixPath(scan.name).parts
        ]
        subjects = _map_subjects(discovered, options.subject)
        selected = list(filter(_is_anatomical, filter_scans(discovered, options) if discovered else []))
        has_masks = options.lesions or options.segmentations
        lesion_masks = LesionMasks.from_scans(selected, discovered, options) if has_masks else LesionMasks()
        mask_set = set(lesion_masks.masks)
        scans = [scan for scan in selected if scan not in mask_set]
        image_contrasts = label_image_contrasts([scan for scan in scans if scan.is_readable])
        return cls(scans, discovered, subjects, image_contrasts, lesion_masks)

    def get_labels(self, scan: DiscoveredScan) -> dict[str, str]:
        """Return the columns that identify `scan` in a table."""
        return {"volume": scan.name, "subject": self.subjects[scan], "image_contrast": self.image_contrasts[scan]}

    def find_fold_model(self, scan: DiscoveredScan, models: Sequence[str]) -> str:
        """Return the one of `models` that held out the subject of `scan`, or "" if `models` is empty."""
        for name in models:
            card = load_generator(name).card
            subject = _map_subjects(self.discovered, card.subject_pattern)[scan]
            if compute_subject_digest(subject) in card.held_out_digests:
                return name
        if models:
            raise ThinSliceError(
                f"{scan.name}: No fold's model held this subject out (fold_models has {len(models)})."
                " Give the volumes and all the models of one cross-validation."
            )
        return ""


def _map_subjects(scans: Sequence[DiscoveredScan], pattern: str) -> dict[DiscoveredScan, str]:
    return dict(zip(scans, infer_subjects([get_subject_path(scan) for scan in scans], pattern), strict=True))


def _is_anatomical(scan: DiscoveredScan) -> bool:
    """Return False, and log the reason, for a scan that a batch would skip by its name or header."""
    if not scan.is_readable:  # reported when it is read
        return True
    root = None if scan.stack else bids.find_dataset_root(scan.path.parent)
    is_bids = root is not None and root != scan.path.parent
    named_scan = replace(scan, name=scan.path.relative_to(root).as_posix()) if root else scan
    if reason := get_skip_reason(named_scan, is_bids):
        _log.info("Left out %s. %s", scan.name, reason)
    return not reason
