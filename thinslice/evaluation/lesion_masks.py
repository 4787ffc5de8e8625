"""Finds the lesion masks of a cohort's scans: among the sources, beside a scan, and in BIDS derivatives."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path, PurePosixPath

import numpy as np

from ..errors import ThinSliceError
from ..io import bids
from ..io.discovery import DiscoveredScan, find_scans
from ..io.filesystem import walk_files
from ..io.formats import get_volume_suffix
from ..io.pairing import find_companions
from ..io.selection import list_derivative_parents
from ..io.subjects import get_subject_path, infer_subjects
from ..settings import LESION_KEYWORD, EvaluationOptions
from ..volumes.regrid import are_grids_aligned
from ..volumes.volume import Volume

_MAX_MASK_VALUE_COUNT = 16
_BIDS_LESION_LABEL = "L"


@dataclass(frozen=True)
class LesionMasks:
    """The lesion masks of a cohort. `masks` has those that may belong to a selected scan, paired or not."""

    masks: list[DiscoveredScan] = field(default_factory=list)
    masks_by_scan: dict[DiscoveredScan, DiscoveredScan] = field(default_factory=dict)
    required: frozenset[DiscoveredScan] = frozenset()  # the masks among the sources whose name fits only one scan

    @classmethod
    def from_scans(
        cls, selected: Sequence[DiscoveredScan], discovered: Sequence[DiscoveredScan], options: EvaluationOptions
    ) -> "LesionMasks":
        """Pair the `selected` scans with masks. `discovered` has every volume in the sources, before filtering."""
        selected = [scan for scan in selected if scan.is_readable]
        acquired = [scan for scan in [*discovered, *_find_siblings(selected, discovered)] if scan.is_readable]
        known_paths = {scan.path for scan in acquired}
        derived = [scan for scan in _find_derivative_masks(selected, options) if scan.path not in known_paths]
        sessions = _find_session_members([*acquired, *derived], options.subject)
        nearby = dict.fromkeys(member for scan in selected for member in sessions[scan])
        masks = [
            scan
            for scan in nearby
            if not scan.stack and _has_keyword(scan.path, options.labels) and _has_mask_values(scan)
        ]
        mask_set = set(masks)
        owners = {*acquired} - mask_set
        masks_by_scan = {}
        for scan in filter(owners.__contains__, nearby):
            candidates = [member for member in sessions[scan] if member in mask_set]
            peers = [member.identity for member in sessions[scan] if member in owners]
            identities = [mask.identity for mask in candidates]
            indices = find_companions(scan.identity, identities, peers, options.labels, is_label_map=True)
            if len(indices) == 1:
                masks_by_scan[scan] = candidates[indices[0]]
        foreign_masks = set(masks_by_scan.values()) - {*selected, *map(masks_by_scan.get, selected)}
        owner_counts = Counter(masks_by_scan.values())
        required = frozenset(mask for mask in discovered if owner_counts[mask] == 1)
        return cls([mask for mask in masks if mask not in foreign_masks], masks_by_scan, required)

    def read_mask(self, scan: DiscoveredScan, volume: Volume) -> Volume | None:
        """Return the mask of `scan`, whose voxels are `volume`, or None.

        A mask on another grid is an error if it is `required`. Otherwise it is taken to be of another scan or space.
        """
        if not (mask := self.masks_by_scan.get(scan)):
            return None
        if are_grids_aligned(volume.grid, (mask_volume := mask.read_volume()).grid):
            return mask_volume
        if mask not in self.required:
            return None
        raise ThinSliceError(f"The lesion mask {mask.name} is not on this volume's grid. Resample it, or leave it out.")


def _has_keyword(path: Path, keyword: str) -> bool:
    has_bids_label = keyword == LESION_KEYWORD and bids.parse_entities(path.name).get("label") == _BIDS_LESION_LABEL
    return has_bids_label or keyword.lower() in path.name.lower()


def _has_mask_values(scan: DiscoveredScan) -> bool:
    """Return whether `scan` has only a few distinct values, unlike an image, and is not a result of ThinSlice."""
    try:
        volume = scan.read_volume()
    except ThinSliceError:  # reported if the file is read as a scan
        return False
    is_upsampled_label_map = volume.provenance and volume.provenance.kind == "labels"
    return not is_upsampled_label_map and len(np.unique(volume.voxels)) <= _MAX_MASK_VALUE_COUNT


def _find_siblings(
    selected: Sequence[DiscoveredScan], discovered: Sequence[DiscoveredScan]
) -> Iterator[DiscoveredScan]:
    """Yield the volume files in the directories of the `selected` files that are not among `discovered`."""
    known_paths = {scan.path for scan in discovered}
    for directory, name in {scan.path.parent: scan.name for scan in selected if not scan.stack}.items():
        for sibling in _find_volume_files(sorted(set(directory.glob("[!.]*")) - known_paths)):
            yield replace(sibling, name=PurePosixPath(name).with_name(sibling.path.name).as_posix())


def _find_derivative_masks(selected: Sequence[DiscoveredScan], options: EvaluationOptions) -> Iterator[DiscoveredScan]:
    """Yield the files named as masks in the derivatives of the BIDS data sets that hold the `selected` scans."""
    roots = filter(None, dict.fromkeys(bids.find_dataset_root(scan.path.parent) for scan in selected))
    for root in chain.from_iterable(map(list_derivative_parents, roots)):
        files = walk_files(root / "derivatives", options.segmentation_directory)
        for mask in _find_volume_files(file for file in files if _has_keyword(file, options.labels)):
            yield replace(mask, name=mask.path.relative_to(root).as_posix())


def _find_volume_files(files: Iterable[Path]) -> list[DiscoveredScan]:
    volume_files = [file for file in files if get_volume_suffix(file) and file.is_file()]
    return [scan for scan in find_scans(volume_files) if not scan.stack] if volume_files else []


def _find_session_members(
    scans: Sequence[DiscoveredScan], subject_pattern: str
) -> dict[DiscoveredScan, list[DiscoveredScan]]:
    """Return for each of `scans` those that share its scope, or else its subject and session."""
    subjects = infer_subjects([get_subject_path(scan) for scan in scans], subject_pattern)
    study_directories = {
        (directory, scan.identity.scope) for scan in scans if scan.stack for directory in (scan.path, scan.path.parent)
    }
    study_counts = Counter(directory for directory, _ in study_directories)
    keys_by_scan = {}
    scans_by_key = defaultdict(list)
    for scan, subject in zip(scans, subjects, strict=True):
        identity = scan.identity
        keys: list[object] = [identity.scope, (subject, identity.entities.get("ses"), identity.session_directories)]
        # A file in or beside a DICOM directory may belong to its study, if there is no other study.
        directories = (scan.path, scan.path.parent) if scan.stack else (scan.path.parent,)
        keys_by_scan[scan] = keys + [directory for directory in directories if study_counts[directory] == 1]
        for key in keys_by_scan[scan]:
            scans_by_key[key].append(scan)
    return {
        scan: list(dict.fromkeys(member for key in keys for member in scans_by_key[key]))
        for scan, keys in keys_by_scan.items()
    }
