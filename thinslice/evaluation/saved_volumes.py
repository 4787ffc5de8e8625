"""Names the volumes that an evaluation saves for an external segmenter, and reads the masks made from them."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from ..comparison.comparison import deduplicate_names
from ..errors import ThinSliceError
from ..io.discovery import DiscoveredScan, find_scans
from ..io.formats import get_volume_stem
from ..volumes.volume import Volume

SAVED_VOLUMES_DIRECTORY = "saved-volumes"
_MAX_PROBABILITY = 1.001  # allows for the rounding of a scaled integer type


class ResultKey(NamedTuple):
    """Identifies one saved volume of a scan."""

    protocol: str
    method: str


def _sanitize_name(text: str) -> str:
    """Return `text` without spaces, dots and other characters that shells, file systems or segmenters mishandle."""
    return re.sub(r"[^\w+]+", "-", re.sub(r"(?<=\d)\.(?=\d)", "p", text)).strip("-")


def build_scan_stems(scans: Sequence[DiscoveredScan]) -> dict[DiscoveredScan, str]:
    """Return a distinct file stem for each of `scans`: its own, preceded by its directories where that repeats."""
    stems = [PurePosixPath(scan.name).name if scan.stack else get_volume_stem(scan.path) for scan in scans]
    counts = Counter(stem.lower() for stem in stems)
    seen_counts: Counter[str] = Counter()
    stems_by_scan = {}
    for scan, stem in zip(scans, stems, strict=True):
        directories = PurePosixPath(scan.name).parts[:-1] if counts[stem.lower()] > 1 else ()
        unique_stem = "_".join(map(_sanitize_name, (*directories, stem)))
        seen_counts[unique_stem.lower()] += 1
        number = seen_counts[unique_stem.lower()]
        stems_by_scan[scan] = f"{unique_stem}-{number}" if number > 1 else unique_stem
    return stems_by_scan


def build_result_stems(scan_stem: str, keys: Collection[ResultKey]) -> dict[ResultKey, str]:
    """Return the file stem of each of `keys` of one scan, such as "anna_flair_4+1_bspline"."""
    stems = deduplicate_names("_".join([scan_stem, *map(_sanitize_name, key)]) for key in keys)
    return dict(zip(keys, map(_sanitize_name, stems), strict=True))


@dataclass(frozen=True)
class Segmentations:
    """The files of a segmenter's output `directory`, by the stem of the saved volume that each was made from."""

    directory: Path
    files_by_stem: Mapping[str, Sequence[DiscoveredScan]]

    @classmethod
    def from_directory(cls, directory: Path, stems: Collection[str]) -> "Segmentations":
        """Assign each volume file below `directory` to the longest of `stems` that its relative path contains."""
        files_by_stem = defaultdict(list)
        sorted_stems = sorted(stems, key=len, reverse=True)
        for file in find_scans([directory]):
            stem = next((stem for stem in sorted_stems if stem in file.name), None)
            is_saved_volume = file.path.parts[-2:] == (SAVED_VOLUMES_DIRECTORY, f"{stem}.nii.gz")
            if stem and not is_saved_volume:
                files_by_stem[stem].append(file)
        return cls(directory, dict(files_by_stem))

    def read_mask(self, stem: str, keyword: str) -> tuple[str, Volume]:
        """Return the name and volume of the binary mask or probability map of `stem`.

        Of several, such as a lesion mask and a brain mask, it is the one that has `keyword` in its name.
        """
        if not (files := self.files_by_stem.get(stem)):
            raise ThinSliceError(f"No mask in {self.directory} has {stem} in its path. Segment that volume too.")
        masks = {file.name: volume for file in files if _is_mask_or_probability(volume := file.read_volume())}
        names = [name for name in masks if keyword.lower() in name.replace(stem, "").lower()] or list(masks)
        if len(names) == 1:
            return names[0], masks[names[0]]
        if masks:
            raise ThinSliceError(f"{stem} has several masks in {self.directory}: {', '.join(masks)}. Keep one.")
        raise ThinSliceError(
            f"No file of {stem} is a binary mask or a probability map: {', '.join(file.name for file in files)}."
            " Save the lesion label alone."
        )


def _is_mask_or_probability(volume: Volume) -> bool:
    values = np.unique(np.nan_to_num(volume.voxels))
    return bool((values[0] == 0 and len(values) <= 2) or (values[0] >= 0 and values[-1] <= _MAX_PROBABILITY))
