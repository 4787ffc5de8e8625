"""Selection of a cohort's scans, by the filters and exclusions that batches and evaluations share."""

import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from ..errors import ThinSliceError
from ..settings import ScanFilterOptions
from . import bids
from .discovery import DiscoveredScan
from .formats import get_volume_stem

_FIELD_MAP_NAME = re.compile(r"field[ _-]?map|b0[ _-]?map|phasediff|(^|/)fmap/|_magnitude[12]$", re.IGNORECASE)


def filter_scans(scans: Sequence[DiscoveredScan], options: ScanFilterOptions) -> list[DiscoveredScan]:
    """Return the `scans` whose file names match the BIDS subject, session and suffix filters in `options`."""
    for key, labels in {
        "sub": options.participant_label,
        "ses": options.session_label,
        "suffix": options.suffix,
    }.items():
        requested_labels = {label.strip().lower().removeprefix(f"{key}-") for label in labels}
        values = ["" if scan.stack else bids.parse_entities(scan.name).get(key, "").lower() for scan in scans]
        if missing_labels := requested_labels - set(values):
            available_labels = ", ".join(sorted(set(values) - {""}))
            remedy = f"There are: {available_labels}." if available_labels else "No file name states one: omit it."
            raise ThinSliceError(f"No scan has the {key} {min(missing_labels)}. {remedy}")
        scans = [
            scan for scan, value in zip(scans, values, strict=True) if value in requested_labels or not requested_labels
        ]
    return list(scans)


def get_skip_reason(scan: DiscoveredScan, is_bids: bool) -> str:
    """Return why the name or header of `scan` marks it as non-anatomical, or ""."""
    name = scan.stack.description if scan.stack else str(PurePosixPath(scan.name).with_name(get_volume_stem(scan.path)))
    if _FIELD_MAP_NAME.search(name):
        return "It is a field map."
    if scan.identity.contrast.complex_part in ("phase", "imaginary"):
        return "It is a phase image, whose values wrap around."
    return "It is not in an anat folder." if is_bids and "anat" not in PurePosixPath(scan.name).parts else ""


def list_derivative_parents(root: Path) -> list[Path]:
    """Return the directories whose derivatives/ may hold masks of the data set `root`: itself, and its study."""
    return [root, root.parent] if bids.resolve_raw_directory(root.parent) == root else [root]
