"""Longitudinal matching: the baseline scan to which a subject's later sessions are aligned."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from .. import pipeline
from ..errors import ThinSliceError
from ..io.discovery import DiscoveredScan
from ..settings import UpsampleOptions
from ..volumes.orientation import has_thick_slices
from ..volumes.volume import Volume
from .cohort import read_sessions_table

_BASELINE_LABELS = frozenset(("baseline", "base", "bl", "pre", "preop"))


def group_by_subject_and_weighting(scans: Sequence[DiscoveredScan]) -> list[list[DiscoveredScan]]:
    """Group the `scans` that share a baseline. A scan whose subject is unknown forms its own group."""
    groups = defaultdict(list)
    for scan in scans:
        identity = scan.identity
        groups[_get_subject(scan) or scan, identity.contrast.weighting or identity.words].append(scan)
    return list(groups.values())


def _get_subject(scan: DiscoveredScan) -> str:
    return scan.stack.patient_digest if scan.stack else scan.identity.entities.get("sub", "")


def find_baseline(scans: Sequence[DiscoveredScan], root: Path) -> DiscoveredScan:
    """Return the scan of the first session among `scans`, which are of one subject. Axial scans take precedence.

    `root` holds the subject directories. Raise ThinSliceError if the subject or the first session is unknown.
    """
    subject = _get_subject(scans[0])
    if not subject:
        raise ThinSliceError(
            "align_sessions cannot tell whose scan this is. Name it with BIDS entities, as in sub-01_ses-1_FLAIR,"
            " or give DICOM files with a PatientID."
        )
    sessions = [scan.stack.study_uid if scan.stack else scan.identity.entities.get("ses", "") for scan in scans]
    if len(set(sessions)) == 1:
        first_session = sessions[0]
    elif scans[0].stack:
        first_session = _find_first_study(scans)
    else:
        times = {label: row.get("acq_time", "") for label, row in read_sessions_table(root, subject).items()}
        first_session = find_first_session({session: times.get(session, "") for session in sessions})
    candidates = (scan for scan, session in zip(scans, sessions, strict=True) if session == first_session)
    return min(candidates, key=lambda scan: (not scan.identity.is_axial, scan.name))


def _find_first_study(scans: Sequence[DiscoveredScan]) -> str:
    """Return the StudyInstanceUID of the earliest of the DICOM `scans`."""
    from ..io.dicom.attributes import read_strings  # pydicom is slow to import

    times = {}
    for stack in (scan.stack for scan in scans if scan.stack):
        date, time = (
            re.sub(r"\D", "", "".join(read_strings(stack.first_frame.header, key)))
            for key in ("StudyDate", "StudyTime")
        )
        times[stack.study_uid] = date and date + time
    if first_study := _find_earliest(times):
        return first_study
    raise ThinSliceError(
        f"align_sessions cannot tell which of the patient's {len(times)} studies is the first: their StudyDate and"
        " StudyTime are missing or equal. Convert them to BIDS with numbered sessions."
    )


def _find_earliest(times: dict[str, str]) -> str | None:
    """Return the key of the earliest of `times`, or None if one is empty or the earliest is not unique."""
    earliest_keys = [key for key, time in times.items() if time == min(times.values())]
    return earliest_keys[0] if all(times.values()) and len(earliest_keys) == 1 else None


def find_first_session(times: dict[str, str]) -> str:
    """Return the first of the session labels in `times`, which maps each to its ISO 8601 time or "".

    Without times, the labels must differ only in their numbers, be single letters, or name one baseline.
    """
    if (first_label := _find_earliest(times)) is not None:
        return first_label
    if len(baseline_labels := [label for label in times if label.lower() in _BASELINE_LABELS]) == 1:
        return baseline_labels[0]
    if len({re.sub(r"\d+", "0", label.lower()) for label in times}) == 1:
        return min(times, key=lambda label: list(map(int, re.findall(r"\d+", label))))
    if all(len(label) == 1 and label.isalpha() for label in times):
        return min(times, key=str.lower)
    raise ThinSliceError(
        f"align_sessions cannot tell which of the sessions {', '.join(sorted(times))} is the first."
        " Give each an acq_time in the subject's sessions.tsv."
    )


def build_reference_volume(baseline: Volume, options: UpsampleOptions) -> Volume:
    """Return `baseline` interpolated onto the grid that its result has with `options`, before any reformat.

    A later session is registered to this, not to the result, so its job does not depend on another job or the method.
    """
    if options.axis == "auto" and not has_thick_slices(baseline.grid):
        return baseline
    interpolation_options = UpsampleOptions(
        "bspline", axis=options.axis, spacing=options.spacing, factor=options.factor, as_scan=options.as_scan
    )
    # Interpolation does not use the thickness, so an invalid one must not raise.
    baseline = replace(baseline, thickness=None, header=replace(baseline.header, thickness_error=""))
    try:
        return pipeline.upsample_volume(baseline, interpolation_options).volume
    except ThinSliceError as error:
        raise ThinSliceError(f"The baseline scan cannot serve as the reference. {error.message}") from error
