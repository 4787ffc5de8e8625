"""Pairing of a scan with its label map or reference volume, by scan identity. Nothing ambiguous is paired."""

from collections.abc import Sequence
from functools import lru_cache

from . import name_parts
from .identity import ScanIdentity

# A label map that has one of these entities belongs only to a scan with the same label.
_ACQUISITION_ENTITIES = ("task", "acq", "ce", "rec", "run", "echo", "flip", "inv", "mt", "part", "chunk")
_NATIVE_SPACES = ("orig", "individual", "scanner", "native")


def find_companions(
    scan: ScanIdentity,
    candidates: Sequence[ScanIdentity],
    peers: Sequence[ScanIdentity],
    keyword: str,
    is_label_map: bool,
) -> list[int]:
    """Return the indices of the `candidates` that fit `scan` best. Only a single index is a pairing.

    All arguments are of one session or directory. `candidates` have `keyword` in their names, and `peers` are the
    scans that could own them. A label map is specific to a run and contrast; a reference volume is not.
    """
    scores = {}
    for index, candidate in enumerate(candidates):
        if not _is_compatible(scan, candidate, keyword, is_label_map):
            continue
        is_exact = _get_owner_words(candidate, keyword) == scan.identifying_words
        rivals = [peer for peer in peers if _is_compatible(peer, candidate, keyword, is_label_map)]
        if not is_exact and any(peer.identifying_words != scan.identifying_words for peer in rivals):
            continue
        if is_label_map and any(_is_other_run(scan, peer) for peer in rivals):
            continue
        namesakes = [peer for peer in rivals if is_label_map and _is_named_after(candidate, peer, keyword)]
        if namesakes and scan not in namesakes:
            continue
        scores[index] = (is_exact, _count_specifiers(candidate) if is_label_map else 0)
    return [index for index, score in scores.items() if score == max(scores.values())]


def _get_owner_words(identity: ScanIdentity, keyword: str) -> tuple[str, ...]:
    """Return the identifying words of `identity` without its last occurrence of `keyword`."""
    return () if identity.series_digest else _remove_keyword(identity.words, keyword)


@lru_cache(maxsize=8192)
def _remove_keyword(name_words: tuple[str, ...], keyword: str) -> tuple[str, ...]:
    words = list(name_words)
    phrase = name_parts.split_words(keyword)
    for index in name_parts.find_phrase(words, phrase)[-1:]:
        del words[index : index + len(phrase)]
    return tuple(filter(name_parts.is_identifying_word, words))


def _is_compatible(scan: ScanIdentity, candidate: ScanIdentity, keyword: str, is_label_map: bool) -> bool:
    """Return whether nothing in the name of `candidate` contradicts that it belongs to `scan`."""
    return _has_compatible_owner(scan, candidate, keyword, is_label_map) and (
        not is_label_map or _has_compatible_acquisition(scan, candidate)
    )


def _has_compatible_owner(scan: ScanIdentity, candidate: ScanIdentity, keyword: str, is_label_map: bool) -> bool:
    owner_words = _get_owner_words(candidate, keyword)
    scan_words = scan.identifying_words
    if not owner_words or owner_words == scan_words:
        return True
    if scan_words[: len(owner_words)] == owner_words:  # anna_lesion for anna_flair-2022
        return len(owner_words) >= len(scan.subject_words)
    # anna_t1_defaced for anna_flair
    extra_words = owner_words[len(scan_words) :]
    return (
        not is_label_map
        and owner_words[: len(scan_words)] == scan_words
        and candidate.subject_words == scan.subject_words
        and not any(name_parts.has_digit(word) or word in name_parts.SESSION_WORDS for word in extra_words)
    )


def _has_compatible_acquisition(scan: ScanIdentity, labels: ScanIdentity) -> bool:
    if any(labels.entities[key] != scan.entities.get(key) for key in _ACQUISITION_ENTITIES if key in labels.entities):
        return False
    space = labels.entities.get("space", "")
    is_native_space = not space or space.lower() in _NATIVE_SPACES or space == scan.entities.get("space")
    if not (is_native_space or name_parts.split_words(space) == (scan.contrast.weighting,)):
        return False
    label_planes, scan_planes = (name_parts.parse_planes(identity.words) for identity in (labels, scan))
    has_scan_weighting = _get_label_weightings(labels) <= {scan.contrast.weighting, *scan.words}
    return has_scan_weighting and (not label_planes or not scan_planes or label_planes == scan_planes)


def _get_label_weightings(labels: ScanIdentity) -> set[str]:
    entity_words = name_parts.split_words(f"{labels.entities.get('desc', '')} {labels.entities.get('space', '')}")
    return {*labels.words, *entity_words}.intersection(name_parts.WEIGHTING_WORDS)


def _is_named_after(labels: ScanIdentity, scan: ScanIdentity, keyword: str) -> bool:
    """Return whether the name of `labels` is that of `scan` followed by `keyword`."""
    return bool(scan.words) and labels.words == (*scan.words, *name_parts.split_words(keyword))


def _is_other_run(scan: ScanIdentity, peer: ScanIdentity) -> bool:
    return peer.words == scan.words and any(
        peer.entities.get(key) != scan.entities.get(key) for key in ("run", "chunk")
    )


def _count_specifiers(labels: ScanIdentity) -> int:
    entity_count = sum(key in labels.entities for key in _ACQUISITION_ENTITIES)
    return entity_count + len(_get_label_weightings(labels)) + bool(name_parts.parse_planes(labels.words))
