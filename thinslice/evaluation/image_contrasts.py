"""Labels each scan of a cohort with its image contrast, so that no statistic pools two contrasts."""

from collections import defaultdict
from collections.abc import Sequence

from ..io import bids, name_parts
from ..io.discovery import DiscoveredScan

UNKNOWN_CONTRAST = "unknown"
_MAX_TIMING_RATIO = 1.5  # between scans that are pooled by their timing alone
_TIMING_NAMES = ("TE", "TI", "TR")


def label_image_contrasts(scans: Sequence[DiscoveredScan]) -> dict[DiscoveredScan, str]:
    """Return a label such as "FLAIR" or "T1 +C" for each of the readable `scans`.

    A named weighting is one contrast at every site. A scan without one is labelled by its timing, if that is known.
    """
    echo_times_by_series = defaultdict(set)
    for scan in scans:
        if scan.identity.series_digest:
            echo_times_by_series[scan.identity.series_digest].add(scan.identity.timing[0])
    known_timings: list[tuple[float, ...]] = []
    labels = {}
    for scan in scans:
        identity = scan.identity
        contrast = identity.contrast
        weighting = _get_weighting(scan)
        echo = f"echo-{identity.entities['echo']}" if "echo" in identity.entities else ""
        if weighting and len(echo_times_by_series[identity.series_digest]) > 1:
            echo = f"TE {identity.timing[0]:.3g} ms"
        parts = [
            weighting or _label_timing(identity.timing, known_timings),
            echo,
            "+C" if contrast.has_agent else "",
            "" if contrast.complex_part == "magnitude" else contrast.complex_part,
            contrast.dixon_type,
        ]
        labels[scan] = " ".join(filter(None, parts))
    return labels


def _get_weighting(scan: DiscoveredScan) -> str:
    """Return the weighting that the name or sidecar of `scan` states, else its BIDS suffix, else ""."""
    words = scan.identity.words
    weighting = scan.identity.contrast.weighting
    if not (weighting or scan.stack):
        words = name_parts.split_words(str(bids.read_sidecar_metadata(scan.path).get("SeriesDescription", "")))
        weighting = name_parts.parse_weighting(words)
    if weighting:
        return "T1 FLAIR" if weighting == "flair" and "t1" in words else weighting.upper()
    suffix = bids.parse_entities(scan.name)["suffix"]
    return suffix if "sub" in scan.identity.entities and "-" not in suffix else ""


def _label_timing(timing: tuple[float, ...], known_timings: list[tuple[float, ...]]) -> str:
    """Return the label of the first of `known_timings` that is close to `timing`, which is appended if none is."""
    if not any(timing):
        return UNKNOWN_CONTRAST
    for known_timing in known_timings:
        if all(max(pair) <= _MAX_TIMING_RATIO * min(pair) for pair in zip(timing, known_timing, strict=True)):
            timing = known_timing
            break
    else:
        known_timings.append(timing)
    return " ".join(f"{name} {ms:.5g}" for name, ms in zip(_TIMING_NAMES, timing, strict=True) if ms) + " ms"
