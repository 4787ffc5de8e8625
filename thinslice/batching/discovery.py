"""Discovery of a batch's scans: filtering, skipping, session matching and output names."""

import os
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from ..errors import ThinSliceError, UnsupportedScanError
from ..io import bids
from ..io.discovery import DiscoveredScan, find_scans
from ..io.formats import get_volume_stem
from ..io.selection import filter_scans, get_skip_reason, list_derivative_parents
from ..settings import BatchOptions
from . import baselines, sessions
from .cohort import read_equipment
from .derivatives import build_grid_entities
from .digests import compute_name_digest
from .record import RecordFile, is_batch_directory
from .sources import ScanFiles


@dataclass(frozen=True)
class BatchItem:
    """One scan of a batch, with the fusion stacks, reference grid, label map and mask that are paired with it."""

    scan: ScanFiles
    output_stem: PurePosixPath  # relative to the output directory, without a suffix
    bids: bool = False
    error: ThinSliceError | None = None  # why the scan is unreadable or skipped
    stacks: tuple[ScanFiles, ...] = ()
    like: ScanFiles | None = None
    labels: ScanFiles | None = None
    mask: ScanFiles | None = None
    is_follow_up: bool = False  # if True, `like` is of the subject's baseline, and the scan is registered to it
    site: str = ""  # as the header or the sidecars state it; participants.tsv takes precedence
    scanner: str = ""
    # Why `like`, `labels` or `mask` was not matched. Raised only if the scan has thick slices.
    match_error: ThinSliceError | None = None
    like_error: ThinSliceError | None = None  # with `align_sessions`, why its own session has no `like` volume
    is_fusion_stack: bool = False  # if True, it is among another item's `stacks`, and runs only if that one rejects it

    @property
    def name(self) -> str:
        """The scan's path relative to the input directory."""
        return self.scan.name

    @property
    def companions(self) -> dict[str, ScanFiles]:
        """The `like`, `labels` and `mask` volumes that it has, by role."""
        files_by_role = {"like": self.like, "labels": self.labels, "mask": self.mask}
        return {role: files for role, files in files_by_role.items() if files}


def find_batch_items(input_directory: Path, output_directory: Path, options: BatchOptions) -> list[BatchItem]:
    """Return an item for each selected scan in `input_directory`, excluding a nested `output_directory`."""
    root = bids.find_dataset_root(input_directory)
    if not root and (options.participant_label or options.session_label or options.suffix):
        raise ThinSliceError(
            f"{input_directory} is not a BIDS data set. Omit participant_label, session_label and suffix."
        )
    all_scans = find_scans([root or input_directory], excluded_directory=output_directory)
    absolute_directory = Path(os.path.abspath(input_directory))  # noqa: PTH100 - do not resolve symlinks
    selected_scans = filter_scans([scan for scan in all_scans if scan.path.is_relative_to(absolute_directory)], options)
    if root:  # pairing reads sidecars, so a participant-level job leaves out the other subjects
        subject_directories = {scan.name.partition("/")[0] for scan in selected_scans}
        all_scans = [scan for scan in all_scans if scan.name.partition("/")[0] in subject_directories]
    # A baseline need not be among the selected scans.
    items = {
        scan: _build_item(scan, bool(root), options)
        for scan in (all_scans if options.align_sessions else selected_scans)
    }
    if options.fuse or options.like or options.labels or options.mask:
        derivatives = (
            _find_derivative_scans(root, output_directory) if root and (options.labels or options.mask) else []
        )
        acquired_scans = set(all_scans)
        for session_scans in sessions.group_by_session([*all_scans, *derivatives]):
            _attach_session_volumes(items, session_scans, acquired_scans, options)
    if options.align_sessions:
        _attach_baselines(items, root or absolute_directory, options)
    return _deduplicate_output_stems([items[scan] for scan in selected_scans], output_directory)


def _find_derivative_scans(root: Path, output_directory: Path) -> list[DiscoveredScan]:
    """Return the scans in other tools' derivatives of the data set `root` or of its study, where BIDS stores masks."""
    return [
        replace(scan, name=scan.path.relative_to(dataset).as_posix(), series_directory="")
        for dataset in list_derivative_parents(root)
        for directory in sorted(dataset.glob("derivatives/*/"))
        if not is_batch_directory(directory)
        for scan in find_scans([directory], excluded_directory=output_directory)
    ]


def _attach_baselines(items: dict[DiscoveredScan, BatchItem], root: Path, options: BatchOptions) -> None:
    """Make the baseline scan, or its `like` volume, the reference of each subject's other `items`, in place."""
    usable_scans = [
        scan for session in sessions.group_by_session(list(items)) for scan in session if not items[scan].error
    ]
    for scans in baselines.group_by_subject_and_weighting(usable_scans):
        try:
            baseline = items[baselines.find_baseline(scans, root)]
            if options.like and not baseline.like:
                raise ThinSliceError(f"The baseline {baseline.name} has no reference volume. {baseline.like_error}")
        except ThinSliceError as error:
            items |= {scan: replace(items[scan], match_error=error) for scan in scans}
            continue
        for scan in scans:
            if items[scan] is not baseline:
                items[scan] = replace(items[scan], like=baseline.like or baseline.scan, is_follow_up=True)


def _attach_session_volumes(
    items: dict[DiscoveredScan, BatchItem],
    session_scans: list[DiscoveredScan],
    acquired_scans: set[DiscoveredScan],
    options: BatchOptions,
) -> None:
    """Attach the fusion stacks and the `like`, `labels` and `mask` volumes of one session to `items` in place.

    `acquired_scans` excludes derivatives, which can only be label maps or masks.
    """
    peers = [scan for scan in session_scans if scan in acquired_scans]
    candidates_by_role = {}
    for role, keyword in (("labels", options.labels), ("mask", options.mask), ("like", options.like)):
        if keyword:
            is_label_map = role != "like"
            candidates = sessions.CompanionCandidates.from_session(
                session_scans if is_label_map else peers, keyword, is_label_map
            )
            candidates_by_role[role] = candidates
            peers = [scan for scan in peers if scan not in candidates.scans]
            if options.mask != options.labels:  # mask="mask" must not select desc-lesion_mask
                session_scans = [scan for scan in session_scans if scan not in candidates.scans]
            reason = f"It has {keyword!r} in its name, so it serves the other scans of its visit."
            for scan in candidates.scans:
                if scan in items and not items[scan].error:
                    items[scan] = replace(items[scan], error=UnsupportedScanError(reason))
    active_scans = [scan for scan in peers if scan in items and not items[scan].error]
    for scan in active_scans:
        files_by_role = {}
        for role, candidates in candidates_by_role.items():
            try:
                files_by_role[role] = ScanFiles.from_scan(candidates.find_companion(scan, peers))
            except ThinSliceError as error:
                if role == "like" and options.align_sessions:  # only a baseline needs its own
                    items[scan] = replace(items[scan], like_error=error)
                else:
                    items[scan] = replace(items[scan], match_error=items[scan].match_error or error)
        like, labels, mask = map(files_by_role.get, ("like", "labels", "mask"))
        items[scan] = replace(items[scan], like=like, labels=labels, mask=mask)
    for primary_scan, *fused_scans in sessions.group_by_contrast(active_scans) if options.fuse else []:
        items[primary_scan] = replace(items[primary_scan], stacks=tuple(items[scan].scan for scan in fused_scans))
        for scan in fused_scans:
            items[scan] = replace(items[scan], is_fusion_stack=True)


def _deduplicate_output_stems(items: list[BatchItem], output_directory: Path) -> list[BatchItem]:
    indices_by_stem = defaultdict(list)
    for index, item in enumerate(items):
        if not item.error:
            indices_by_stem[str(item.output_stem).lower()].append(index)  # many file systems ignore case
    for indices in indices_by_stem.values():
        if len(indices) > 1:
            for index, item in zip(
                indices, _disambiguate_output_stems([items[index] for index in indices], output_directory), strict=True
            ):
                items[index] = item
    return items


def _build_item(scan: DiscoveredScan, is_bids: bool, options: BatchOptions) -> BatchItem:
    if stack := scan.stack:
        output_stem = PurePosixPath(scan.series_directory, f"series-{stack.series_number}_{stack.digest}_thin")
    else:
        stem = bids.set_entities(get_volume_stem(scan.path), build_grid_entities(options) if is_bids else {})
        output_stem = PurePosixPath(scan.name).parent / (
            bids.add_description_label(stem, "thinslice") if is_bids else f"{stem}_thin"
        )
    error = scan.stack.error if scan.stack else scan.error
    reason = "" if error else get_skip_reason(scan, is_bids)
    error = UnsupportedScanError(reason) if reason else error
    site, scanner = read_equipment(scan)
    return BatchItem(ScanFiles.from_scan(scan), output_stem, is_bids and not stack, error, site=site, scanner=scanner)


def _disambiguate_output_stems(colliding_items: list[BatchItem], output_directory: Path) -> list[BatchItem]:
    """Number the output stems that collide, as those of flair.nii and flair.nrrd do.

    A scan that already has a recorded result keeps its number.
    """

    def add_number_suffix(item: BatchItem, number: int) -> BatchItem:
        return (
            replace(item, output_stem=item.output_stem.with_name(f"{item.output_stem.name}-{number}"))
            if number > 1
            else item
        )

    free_numbers = list(range(1, 2 * len(colliding_items) + 1))
    numbers_by_name = {}
    for item in colliding_items:
        for number in list(free_numbers):
            if RecordFile.from_output_stem(
                output_directory / add_number_suffix(item, number).output_stem
            ).scan_digest == compute_name_digest(item.name):
                numbers_by_name[item.name] = number
                free_numbers.remove(number)
                break
    return [add_number_suffix(item, numbers_by_name.get(item.name) or free_numbers.pop(0)) for item in colliding_items]
