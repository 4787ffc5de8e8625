"""Subject inference from scan paths, so that no subject is counted twice or leaks across a split."""

import re
import zlib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath

from ..errors import ThinSliceError
from ..settings import SUBJECT_PATTERN
from .discovery import DiscoveredScan

# Names of directories below a subject directory.
_SUBJECT_SUBDIRECTORY = re.compile(
    r"(anat|dicom|nifti|raw|scans?|masks?|labels?|flair|t[12]w?|baseline|follow.?up|ses-.*|\d{4}-?\d\d-?\d\d"
    r"|(visit|study|session|series|tp|time.?point)[ _-]?\d+)",
    re.IGNORECASE,
)


def _get_stem(name: str) -> str:
    return re.sub(r"(\.[A-Za-z]+)+$", "", PurePosixPath(name).name)


def _get_subject_directory(name: str) -> str:
    parts = list(PurePosixPath(name).parts[:-1])
    while len(parts) > 1 and _SUBJECT_SUBDIRECTORY.fullmatch(parts[-1]):
        parts.pop()
    return "/".join(parts)


def _is_subject_in_directory_name(names: Sequence[str]) -> bool:
    """Return whether directories, not file names, identify the subjects of `names`.

    True for p0/ms_flair and p1/ms_flair, where the file name repeats. False for visit1/anna_flair and visit1/bob_flair.
    """
    directories_by_stem = defaultdict(set)
    prefixes_by_group = defaultdict(set)
    for name in names:
        prefix, _, suffix = _get_stem(name).rpartition("_")
        directories_by_stem[_get_stem(name)].add(_get_subject_directory(name))
        prefixes_by_group[PurePosixPath(name).parent, suffix].add(prefix)
    directories = max(directories_by_stem.values(), key=len, default=set())
    are_sessions = all(_SUBJECT_SUBDIRECTORY.fullmatch(directory) for directory in directories)
    return (
        len(directories) > 1 and not are_sessions and all(len(prefixes) == 1 for prefixes in prefixes_by_group.values())
    )


def infer_subjects(names: Sequence[str], pattern: str = SUBJECT_PATTERN) -> list[str]:
    """Return the subject of each of `names`, which are paths relative to the cohort directory.

    `pattern` is a regular expression that matches the subject. With the default, BIDS labels and subject directories
    take precedence.
    """
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise ThinSliceError(f"subject={pattern!r} is not a valid regular expression: {error}.") from error
    use_directory = pattern == SUBJECT_PATTERN and _is_subject_in_directory_name(names)

    def infer_subject(name: str) -> str:
        if pattern == SUBJECT_PATTERN and (bids_subjects := re.findall(r"(?:^|/)(sub-[^_/.]+)", name)):
            return str(bids_subjects[-1])
        if use_directory and _get_subject_directory(name):
            return _get_subject_directory(name)
        match = expression.search(_get_stem(name)) or expression.search(name)
        return match[0] if match else _get_stem(name)

    return [infer_subject(name) for name in names]


def get_subject_path(scan: DiscoveredScan) -> str:
    """Return the path of `scan` for `infer_subjects`. A DICOM patient appears in it only as a digest."""
    if scan.stack is None:
        return scan.name
    subject = scan.stack.patient_digest or compute_subject_digest(
        _get_subject_directory(scan.series_directory + "/series")
    )
    return f"{scan.series_directory}/{subject}_series-{scan.stack.digest}"


def compute_subject_digest(subject: str) -> str:
    """Return the CRC-32 digest that a model card stores instead of the name `subject`."""
    return f"{zlib.crc32(subject.encode(errors='replace')):08x}"


def select_held_out_digests(subjects: Sequence[str], folds: int, fold: int) -> list[str]:
    """Return the subject digests of `fold` (1-based) out of `folds`. Sorting by digest is a deterministic shuffle."""
    digests = sorted(set(map(compute_subject_digest, subjects)))
    if len(digests) < folds:
        raise ThinSliceError(
            f"{len(digests)} subjects cannot fill {folds} folds. Add subjects, or ask for fewer folds."
        )
    return digests[fold - 1 :: folds] if folds else []
