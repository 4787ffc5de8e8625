"""The methods text of a batch, generated from the table and the records of its output directory."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any

from ..comparison.citations import CITATIONS
from ..comparison.methods_text import METHOD_DESCRIPTIONS
from .naming import ModelIdentity
from .record import StoredResult

METHODS_TEXT_FILENAME = "thinslice-methods.txt"
Row = dict[str, Any]
_THICKNESS_PHRASES = {
    "header": "read from the header",
    "sidecar": "read from the sidecar",
    "given": "supplied by the user",
    "assumed": "assumed from the slice spacing",
}
# Results that differ in one of these settings get separate paragraphs. The order is that of processing.
_SETTING_SENTENCES = {
    "mask": 'Only the voxels inside each scan\'s "{}" mask were used.',
    "profile": "The slice profile was taken to be {}.",
    "adapt": "The network was fine-tuned on each scan, and kept where that improved it.",
    "spacing": "The new slices were {:g} mm apart.",
    "factor": "The slice spacing was divided by {:g}.",
    "align": "Each scan was registered rigidly to its reference volume.",
    "align_sessions": "Each subject's later sessions were registered rigidly to the first, and resampled to its grid.",
    "like": 'The results were resampled to the grid of the "{}" volume.',
    "voxel": "The results were resampled to {:g} mm isotropic voxels.",
    "reformat": "The results were reformatted in the {} plane.",
    "slab": "Their slices were averaged into {:g} mm slabs.",
    "labels": 'The "{}" label maps were resampled to the same grid.',
}


def build_methods_text(rows: Sequence[Row], results: Mapping[str, StoredResult]) -> str:
    """Return a paragraph for each method and its settings, the exclusions, and the references.

    `rows` are those of the batch table, and `results` the stored results by their `output` cell.
    """
    groups = defaultdict(list)
    rows = sorted(rows, key=lambda row: (row["scan"], row["output"]))
    for row in rows:
        if result := results.get(row["output"]):
            model = ModelIdentity.from_record(result.record, result.record_file.description)
            settings = tuple((name, result.record.Settings.get(name)) for name in _SETTING_SENTENCES)
            groups[model.method, model.name, settings].append((row, result))
    cited_methods = [method for method in CITATIONS if any(method == key[0] for key in groups)]
    paragraphs = []
    for (method, model_name, settings), members in groups.items():
        description = METHOD_DESCRIPTIONS.get(method, method)
        description += f" [{cited_methods.index(method) + 1}]" if method in cited_methods else ""
        description += f' (model "{model_name}")' if model_name else ""
        # Several formats of one result share a record file, and count once.
        unique_members = {result.record_file.path: (row, result) for row, result in members}.values()
        group_rows, group_results = zip(*unique_members, strict=True)
        versions = " and ".join(sorted({result.record.Version for result in group_results}))
        sentences = [
            f"ThinSlice {versions} upsampled {_describe_cohort(group_rows)} through-plane, by {description}.",
            *_describe_acquisitions(group_rows),
            *_describe_corrections(group_rows, group_results, method),
            *(_SETTING_SENTENCES[name].format(value) for name, value in settings if value),
            "Values between the acquired slices are estimates.",
        ]
        paragraphs.append(" ".join(sentences))
    paragraphs.append(_describe_exclusions([row for row in rows if not row["output"]]))
    paragraphs.append("\n".join(f"[{number}] {CITATIONS[method]}" for number, method in enumerate(cited_methods, 1)))
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def _format_count(count: int, noun: str = "scan") -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _describe_cohort(rows: Sequence[Row]) -> str:
    """Return the number of scans, and of their participants, sites and scanner models where every row has one."""
    phrases = {"participant_id": ("of", "participant"), "site": ("from", "site"), "scanner": ("on", "scanner model")}
    counts = (
        f"{preposition} {_format_count(len({row[key] for row in rows}), noun)}"
        for key, (preposition, noun) in phrases.items()
        if all(row.get(key) for row in rows)
    )
    return " ".join([_format_count(len(rows)), *counts])


def _describe_acquisitions(rows: Sequence[Row]) -> list[str]:
    sentences = []
    for key, name in (("spacing", "slice spacing"), ("thickness", "slice thickness"), ("pixel", "pixel size")):
        if values := [row[key] for row in rows if key in row]:
            low, high = f"{min(values):.3g}", f"{max(values):.3g}"
            summary = f"{low} mm" if low == high else f"{low} to {high} mm (median {median(values):.3g} mm)"
            coverage = f" in the {len(values)} with a record of it" * (len(values) < len(rows))
            sentences.append(f"The {name} was {summary}{coverage}.")
    counts = Counter(row.get("thickness_source") for row in rows)
    sources = [
        f"{phrase} for {_format_count(counts[key])}" for key, phrase in _THICKNESS_PHRASES.items() if counts[key]
    ]
    return sentences + [f"The thickness was {', and '.join(sources)}."] * bool(sources)


def _describe_corrections(rows: Sequence[Row], results: Sequence[StoredResult], method: str) -> list[str]:
    provenances = [result.record_file.provenance for result in results]
    counts = {
        "Differences in brightness or position between interleaved slices were corrected in {}.": sum(
            bool(row.get("interleaving_gain") or row.get("interleaving_shift")) for row in rows
        ),
        "Further stacks of the same session were registered and fused with {}.": sum(
            bool(provenance.get("fused")) for provenance in provenances
        ),
        "Interpolation was used instead for {} with zero-filled partitions.": sum(
            provenance.get("method", method) != method for provenance in provenances
        ),
        "The results of {} were edited afterwards.": sum(row["status"] == "modified" for row in rows),
    }
    return [sentence.format(_format_count(count)) for sentence, count in counts.items() if count]


def _describe_exclusions(rows: Sequence[Row]) -> str:
    """Return the counts of the `rows` without a result, then a line for each skip reason and failed scan."""
    counts = Counter(row["status"] for row in rows)
    if not counts:
        return "No scan was skipped, and none failed."
    summary = f"Without a result of their own: {counts['skipped']} skipped, {counts['failed']} failed"
    summary += f", {counts['not reached']} not reached." if counts["not reached"] else "."
    reasons = Counter(row["message"] for row in rows if row["status"] == "skipped")
    return "\n".join(
        [
            summary,
            *(f"- Skipped, {_format_count(count, 'volume')}: {reason}" for reason, count in reasons.most_common()),
            *(f"- Failed: {row['scan']}" for row in rows if row["status"] == "failed"),
        ]
    )
