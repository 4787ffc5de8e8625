"""Scores a cohort scan by scan, and records why a scan has no score."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..errors import Cancelled, ThinSliceError, UnsupportedScanError
from ..io.discovery import DiscoveredScan, read_scans
from ..progress import ProgressCallback, make_subprogress
from ..quality import tables
from ..volumes.volume import Volume
from .cohort import Cohort

_log = logging.getLogger(__name__)


@dataclass
class ScanScores:
    """The rows of one scan."""

    metrics: list[dict[str, Any]] = field(default_factory=list)
    lesions: list[dict[str, Any]] = field(default_factory=list)
    lesion_volumes: list[dict[str, Any]] = field(default_factory=list)
    has_mask: bool = False


@dataclass
class CohortScores:
    """The outcome of every scan that is not a label map or a result."""

    scores: dict[DiscoveredScan, ScanScores] = field(default_factory=dict)
    failures: dict[DiscoveredScan, ThinSliceError] = field(default_factory=dict)
    read_errors: dict[DiscoveredScan, ThinSliceError] = field(default_factory=dict)
    skipped: dict[DiscoveredScan, ThinSliceError] = field(default_factory=dict)

    @property
    def failure_messages(self) -> dict[str, str]:
        """The cause of each failure, by scan name."""
        return {scan.name: error.format_for_table() for scan, error in self.failures.items()}

    def collect_rows(self, cohort: Cohort, get_rows: Callable[[ScanScores], tables.Rows]) -> list[dict[str, Any]]:
        """Return the rows that `get_rows` selects from each scan's scores, with the scan's labels."""
        return [{**cohort.get_labels(scan), **row} for scan, scores in self.scores.items() for row in get_rows(scores)]


def score_cohort(
    cohort: Cohort,
    fold_models: Sequence[str],
    score_scan: Callable[[DiscoveredScan, Volume, str, ProgressCallback], ScanScores],
    progress: ProgressCallback,
) -> CohortScores:
    """Score each scan. An error costs only its scan, and is raised if no scan has a score."""
    outcome = CohortScores()
    for scan, volume in read_scans(cohort.scans, on_error=outcome.read_errors.__setitem__):
        index = cohort.scans.index(scan)
        _log.debug("Volume %d of %d: %s", index + 1, len(cohort.scans), scan.name)
        fold_model = cohort.find_fold_model(scan, fold_models)
        try:
            scan_progress = make_subprogress(progress, index, len(cohort.scans))
            outcome.scores[scan] = score_scan(scan, volume, fold_model, scan_progress)
        except Cancelled:
            raise
        except UnsupportedScanError as error:
            outcome.skipped[scan] = ThinSliceError(error.message)
        except ThinSliceError as error:  # copied, because its traceback would keep the volumes in memory
            outcome.failures[scan] = ThinSliceError(error.message, error.details, error.hint)
    errors = {**outcome.failures, **outcome.read_errors, **outcome.skipped}
    for scan, scan_error in errors.items():
        if not outcome.scores:
            raise ThinSliceError(f"{scan.name}: {scan_error.message}", scan_error.details, scan_error.hint)
        _log.warning("Left out %s. %s", scan.name, scan_error.message)
    if not outcome.scores:
        raise ThinSliceError("No scan was found to evaluate. Give acquired volumes, or directories of them.")
    return outcome
