"""Recognizing the batch outputs and records of releases 0.2.0 and 0.3.0."""

from pathlib import Path
from typing import Any

from ..io.bids import add_description_label
from ..io.formats import get_volume_stem, get_volume_suffix
from ..io.thickness import read_thickness_metadata
from ..settings import BatchOptions
from ..volumes.migration import parse_legacy_note
from .digests import compute_file_digest, compute_value_digest
from .sources import ScanFiles

_OPTIONS_OF_0_2 = ("method", "model", "spacing", "factor", "axis", "thickness", "profile", "device", "solver", "adapt")
_OPTIONS_SINCE_0_2 = ("reformat", "slab", "voxel", "int16", "like", "labels", "uncertainty")
_OPTIONS_SINCE_0_3 = ("mask", "align_sessions", "save_transform")
_MODELS_OF_0_2 = {
    "mlp-srgan:default": "72c56c35f4f191f5f4f887c41268d19a7ae25b71c4fc9677427b12b066f75cab",
    "mlp-srgan:best": "38ebbd9372bc7d4c27653fbd2c7530e45786ac22723cf3b10a43215999063d66",
    "mlp-srgan:sharp": "ab41e5d1c53cd9b4476ca0c0209ca0f1fe5c53368db537867a668a88107ec6c4",
    "dictionary:default": "5aab4d31d121d237cbce5c3f908071af1418ef608964606406d95dd70c471530",
}
_MODELS_OF_0_3 = {
    "mlp-srgan:default": "fd1748ef53a404d4434b23ac285ad8382d7b63fb2e5e43cd130e1a9929d2499f",
    "mlp-srgan:best": "b2d72f7b61aefbe52e45607da4d705be57f8f36d7fe65faadebd11d63c49536b",
    "mlp-srgan:sharp": "e0e1e05f208c851fe850832ca0e1dd1fcd2c6501d0e9db6b36146ff11c613f61",
    "dictionary:default": "5aab4d31d121d237cbce5c3f908071af1418ef608964606406d95dd70c471530",
}
_DIGEST_LENGTH = 64


def find_legacy_model(settings: dict[str, Any], description: str) -> tuple[str, str, str, str]:
    """Return the method, model key, model name and weights digest of a record that does not state its weights.

    A 0.3.0 record has `settings`. A 0.2.0 record names its model only in `description`.
    """
    note = parse_legacy_note(description)
    stored = note or settings
    method = stored.get("method", "mlp-srgan")
    key = stored.get("model") or "default"
    if len(key) == _DIGEST_LENGTH:
        return method, key, key[:8], key
    digest = (_MODELS_OF_0_2 if note else _MODELS_OF_0_3).get(f"{method}:{key}", "")
    return method, key, key if digest or key != "default" else "", digest


def compute_legacy_file_digests(source: ScanFiles) -> dict[Path, str]:
    """Return the digests of the files that 0.2.0 and 0.3.0 took for those of `source`: all that share its stem."""
    path = source.files[0]
    siblings = [
        sibling
        for sibling in ([] if source.stack_digest else sorted(path.parent.iterdir()))
        if sibling.name.startswith(get_volume_stem(path) + ".")
        and sibling != path
        and sibling.is_file()
        and get_volume_suffix(sibling) in ("", ".img", ".img.gz")
    ]
    return {file: compute_file_digest(file) for file in (*source.files, *siblings)}


def compute_legacy_source_digest(source: ScanFiles) -> str:
    """Return the digest that 0.3.0 recorded for `source`."""
    file_digests = compute_legacy_file_digests(source)
    data_digests = sorted(digest for file, digest in file_digests.items() if file.suffix.lower() != ".json")
    thickness_mm = read_thickness_metadata(source.files[0]).thickness_mm
    return compute_value_digest((source.stack_digest, thickness_mm, data_digests))


def migrate_legacy_record(record: dict[str, Any]) -> dict[str, Any]:
    """Return the results by format of a 0.2.0 `record`, which holds a single result beside its "Format" key."""
    return {record["Format"]: {key: value for key, value in record.items() if key != "Format"}}


def find_legacy_dicom_stems(stem: Path) -> list[Path]:
    """Return the stems that 0.2.0 may have used instead of `stem`: it named DICOM results by series number alone."""
    if not stem.parent.is_dir():
        return []
    records = sorted(stem.parent.glob(f"{stem.name.partition('_')[0]}_thin*.json"))
    return [record.with_suffix("") for record in records]


def get_legacy_bids_stem(stem: Path, source: ScanFiles) -> Path:
    """Return the stem that 0.3.0 used instead of `stem` for the BIDS scan `source`: it added no `space` or `res`."""
    return stem.with_name(add_description_label(get_volume_stem(source.files[0]), "thinslice"))


def get_legacy_uncertainty_stem(stem: Path) -> Path:
    """Return the stem that 0.3.0 gave the uncertainty map of the BIDS result `stem`. It kept the scan's suffix."""
    return stem.with_name(add_description_label(stem.name, "Uncertainty"))


def compute_legacy_fingerprints(options: BatchOptions, model_digest: str, source: ScanFiles) -> set[str]:
    """Return the fingerprints that 0.2.0 may have recorded for `source`. `model_digest` identifies a custom model."""
    if any(getattr(options, name) for name in (*_OPTIONS_SINCE_0_2, *_OPTIONS_SINCE_0_3)) or source.thickness_mm:
        return set()
    model_digest = _MODELS_OF_0_2.get(f"{options.method}:{options.model}", model_digest)
    legacy_options = {name: getattr(options, name) for name in _OPTIONS_OF_0_2} | {
        "device": None,
        "model": model_digest,
    }
    digests = compute_legacy_file_digests(source).values()
    thickness = read_thickness_metadata(source.files[0]).thickness_mm
    stack_indices = range(16) if source.stack_digest else [None]  # 0.2.0 numbered the stacks that share a file
    inputs = (
        [stack_index, thickness_mm, *digests] for stack_index in stack_indices for thickness_mm in (thickness, None)
    )
    return {compute_value_digest((legacy_options | {"format": options.format}, values, "0.2.0")) for values in inputs}
