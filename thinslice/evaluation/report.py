"""The closing message of an evaluation: what was written, and what was not scored."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from ..quality.tables import Rows
from .cohort import Cohort
from .evaluator import IN_PLANE_PROTOCOL
from .image_contrasts import UNKNOWN_CONTRAST
from .scoring import CohortScores
from .statistics import group_rows

_MAX_LISTED_NAMES = 10


def build_report(outcome: CohortScores, filenames: Sequence[str], output_directory: Path, notes: Iterable[str]) -> str:
    """Return the closing message, one line for each fact."""
    scan_count = len(outcome.scores) + len(outcome.failures) + len(outcome.read_errors) + len(outcome.skipped)
    lines = [
        f"Scored {len(outcome.scores)} of {scan_count} scans. Wrote {', '.join(filenames)} in {output_directory}.",
        *notes,
        *list_names("Left out as unreadable", (scan.name for scan in outcome.read_errors)),
        *list_names("Left out as unsuited to this run", (scan.name for scan in outcome.skipped)),
        *(f"Failed: {name}. {message}" for name, message in outcome.failure_messages.items()),
    ]
    return "\n".join(lines)


def list_names(heading: str, names: Iterable[str]) -> list[str]:
    """Return one sentence with `heading` and the first of `names`, or none if `names` is empty."""
    all_names = list(names)
    omitted_count = len(all_names) - _MAX_LISTED_NAMES
    ending = f" and {omitted_count} more." if omitted_count > 0 else "."
    return [f"{heading}: {', '.join(all_names[:_MAX_LISTED_NAMES])}{ending}"] if all_names else []


def describe_metrics(rows: Rows) -> list[str]:
    """Return the notes that a reader of the metric `rows` needs."""
    notes = []
    if len({row["subject"] for row in rows}) == 1:
        notes.append(f"The tests need two subjects, and every scan was taken to be of {rows[0]['subject']!r}.")
    scans_by_contrast = {
        contrast: list(group_rows(group, "volume")) for contrast, group in group_rows(rows, "image_contrast").items()
    }
    if len(unknown_scans := scans_by_contrast.get(UNKNOWN_CONTRAST, [])) > 1:
        notes += list_names("Pooled, although no name or header states their contrast", unknown_scans)
    if any(row["protocol"] == IN_PLANE_PROTOCOL for row in rows):
        notes.append(
            f"{IN_PLANE_PROTOCOL}: acquired slices were thickened along one in-plane axis, and restored."
            " The order of the methods is a better guide than the values."
        )
    return notes


def describe_masks(cohort: Cohort, outcome: CohortScores, keyword: str) -> list[str]:
    """Return notes on the fine volumes without lesion volumes, and on the masks that no volume used."""
    fine_scores = {scan: scores for scan, scores in outcome.scores.items() if scores.lesions}
    lesion_masks = cohort.lesion_masks
    masked_scans = [*(scan for scan, scores in fine_scores.items() if scores.has_mask), *outcome.failures]
    used_masks = set(map(lesion_masks.masks_by_scan.get, masked_scans))
    return [
        *list_names(
            f"No lesion volumes, for lack of a mask with {keyword!r} (the option labels) in its name",
            (scan.name for scan, scores in fine_scores.items() if not scores.has_mask),
        ),
        *list_names(
            "No lesion volumes, because the mask is empty or fills the volume",
            (scan.name for scan, scores in fine_scores.items() if scores.has_mask and not scores.lesion_volumes),
        ),
        *list_names(
            "Lesion masks that belong to no single fine volume on their grid",
            (mask.name for mask in lesion_masks.masks if mask not in used_masks),
        ),
    ]
