"""Matching of a batch's scans within a session: fusion groups, reference volumes and label maps."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..errors import ThinSliceError
from ..io.discovery import DiscoveredScan
from ..io.pairing import find_companions
from ..volumes.volume import Grid

_LABEL_MAP_WORDS = frozenset(("mask", "dseg", "seg", "labels"))
# The fraction of a stack's field of view that the scan must cover, since the fused result has only the scan's.
_MIN_PARALLEL_COVERAGE = 0.75
_MIN_CROSSING_COVERAGE = 0.3
_MIN_PARALLEL_COSINE = 0.8
_COVERAGE_SAMPLE_COUNT = 12  # along each axis


def group_by_session(scans: Sequence[DiscoveredScan]) -> list[list[DiscoveredScan]]:
    """Group `scans` by the scope of their identity. Unreadable scans and single images belong to no session."""
    scans_by_scope = defaultdict(list)
    for scan in scans:
        if not (scan.error or (scan.stack and (scan.stack.error or len(scan.stack.frames) == 1))):
            scans_by_scope[scan.identity.scope].append(scan)
    return list(scans_by_scope.values())


@dataclass(frozen=True)
class CompanionCandidates:
    """The scans of a session that have `keyword` in their names."""

    keyword: str
    is_label_map: bool
    scans: list[DiscoveredScan]

    @classmethod
    def from_session(cls, scans: Sequence[DiscoveredScan], keyword: str, is_label_map: bool) -> "CompanionCandidates":
        """Select from `scans`. Where subjects' names contain `keyword`, a file must contain it once more."""
        counts = [
            scan.identity.count_keyword(keyword)
            if is_label_map or _LABEL_MAP_WORDS.isdisjoint(scan.identity.words) or keyword.lower() in _LABEL_MAP_WORDS
            else 0
            for scan in scans
        ]
        is_in_subject_name = all(counts) and not any(scan.stack for scan in scans)
        min_count = max(counts, default=1) if is_in_subject_name else 1
        return cls(keyword, is_label_map, [scan for scan, n in zip(scans, counts, strict=True) if n >= min_count])

    def find_companion(self, scan: DiscoveredScan, peers: Sequence[DiscoveredScan]) -> DiscoveredScan:
        """Return the candidate that belongs to `scan`, one of `peers`. Raise ThinSliceError unless exactly one does."""
        identities = [candidate.identity for candidate in self.scans]
        peer_identities = [peer.identity for peer in peers]
        indices = find_companions(scan.identity, identities, peer_identities, self.keyword, self.is_label_map)
        if len(indices) == 1:
            return self.scans[indices[0]]
        if indices:
            names = ", ".join(self.scans[index].name for index in indices)
            raise ThinSliceError(
                f"Several volumes of its visit have {self.keyword!r} in the name: {names}."
                " Choose a word that tells one from the rest."
            )
        if self.scans:
            raise ThinSliceError(
                f"No volume with {self.keyword!r} in the name belongs unambiguously to this scan."
                " Name it with the scan's subject, session and run."
            )
        raise ThinSliceError(
            f"No other volume of its visit has {self.keyword!r} as a whole word of its name. Choose another word."
        )


def group_by_contrast(session_scans: Sequence[DiscoveredScan]) -> list[list[DiscoveredScan]]:
    """Group the `session_scans` that may be fused, with axial stacks first in each group."""
    groups: list[list[DiscoveredScan]] = []
    for scan in sorted(session_scans, key=lambda scan: not scan.identity.is_axial):
        for group in groups:
            if all(member.identity.can_fuse_with(scan.identity) for member in group):
                group.append(scan)
                break
        else:
            groups.append([scan])
    return groups


def covers_stack(scan: Grid, stack: Grid) -> bool:
    """Return whether `scan` covers enough of `stack` for a fused result to stand for both."""
    fractions = (np.indices((_COVERAGE_SAMPLE_COUNT,) * 3).reshape(3, -1).T + 0.5) / _COVERAGE_SAMPLE_COUNT
    indices = scan.world_to_index(stack.origin + (fractions * stack.shape - 0.5) @ stack.axis_vectors)
    coverage = ((indices >= -0.5) & (indices <= np.array(scan.shape) - 0.5)).all(axis=1).mean()
    cosine = abs(scan.directions[scan.spacing.argmax()] @ stack.directions[stack.spacing.argmax()])
    return bool(coverage >= (_MIN_PARALLEL_COVERAGE if cosine > _MIN_PARALLEL_COSINE else _MIN_CROSSING_COVERAGE))
