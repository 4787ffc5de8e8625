"""BIDS file names, sidecar metadata and derivative data set descriptions."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

from .. import __version__
from ..errors import OptionHint, ThinSliceError
from .atomic_write import write_atomically
from .formats import get_volume_stem
from .thickness import BIDS_DESCRIPTION, find_sidecars

RAW_DIRECTORY_NAME = "rawbids"  # in a study data set
_TRAILING_ENTITIES = ("space", "split", "recording", "chunk", "atlas", "seg", "scale", "res", "den", "label", "desc")
# The sidecar keys that a result inherits: they hold no free text, date or identifier, and do not depend on the grid.
_INHERITED_SIDECAR_KEYS = frozenset(
    """Modality Manufacturer ManufacturersModelName SoftwareVersions MagneticFieldStrength ImagingFrequency
    ReceiveCoilName ReceiveCoilActiveElements MatrixCoilMode CoilCombinationMethod GradientSetType BodyPart
    BodyPartExamined PatientPosition PulseSequenceType ScanningSequence SequenceVariant ScanOptions SequenceName
    MRAcquisitionType NonlinearGradientCorrection MTState MTOffsetFrequency MTPulseBandwidth MTNumberOfPulses
    MTPulseShape MTPulseDuration SpoilingState SpoilingType SpoilingRFPhaseIncrement SpoilingGradientMoment
    SpoilingGradientDuration EchoTime EchoNumber EchoTrainLength InversionTime RepetitionTime RepetitionTimeExcitation
    RepetitionTimePreparation FlipAngle NumberShots NumberOfAverages DwellTime PixelBandwidth PartialFourier
    ParallelReductionFactorInPlane ParallelReductionFactorOutOfPlane ParallelAcquisitionTechnique
    MultibandAccelerationFactor ContrastBolusIngredient SkullStripped Units""".split()  # noqa: SIM905
)


def is_bids_root(directory: Path) -> bool:
    """Return whether `directory` is the root of a BIDS data set."""
    return (directory / BIDS_DESCRIPTION).is_file()


def resolve_raw_directory(directory: Path) -> Path:
    """Return the raw data set in rawbids/ if `directory` is a BIDS study data set, else `directory`."""
    raw_directory = directory / RAW_DIRECTORY_NAME
    is_study = is_bids_root(directory) and is_bids_root(raw_directory) and not any(directory.glob("sub-*/"))
    return raw_directory if is_study else directory


def find_dataset_root(directory: Path) -> Path | None:
    """Return the BIDS root of `directory`, or None.

    `directory` may be the root, a subject directory, or up to two levels below a subject directory.
    """
    absolute_path = Path(os.path.abspath(directory))  # noqa: PTH100 - do not resolve symlinks
    subject_directories = (
        candidate for candidate in (absolute_path, *absolute_path.parents[:2]) if candidate.name.startswith("sub-")
    )
    return next(filter(is_bids_root, (absolute_path, *(subject.parent for subject in subject_directories))), None)


def parse_entities(name: str) -> dict[str, str]:
    """Return the BIDS entities of the file `name`, with its last component under the key "suffix"."""
    *pairs, suffix = get_volume_stem(Path(name)).split("_")
    return {**dict(pair.partition("-")[::2] for pair in pairs), "suffix": suffix}


def add_description_label(stem: str, label: str, suffix: str = "") -> str:
    """Append `label` to the `desc` entity of `stem`, which BIDS puts last. A non-empty `suffix` replaces its own."""
    prefix, _, original_suffix = stem.rpartition("_")
    prefix, _, existing_label = prefix.partition("_desc-")
    return f"{prefix}_desc-{existing_label}{label}_{suffix or original_suffix}"


def set_entities(stem: str, entities: dict[str, str]) -> str:
    """Return `stem` with `entities`, each `space` or a later one, replaced or inserted in the order that BIDS sets."""
    *pairs, suffix = stem.split("_")
    for key, label in entities.items():
        pairs = [pair for pair in pairs if not pair.startswith(f"{key}-")]
        later_keys = _TRAILING_ENTITIES[_TRAILING_ENTITIES.index(key) :]
        index = next((index for index, pair in enumerate(pairs) if pair.partition("-")[0] in later_keys), len(pairs))
        pairs.insert(index, f"{key}-{label}")
    return "_".join([*pairs, suffix])


def read_sidecar_metadata(scan_path: Path) -> dict[str, Any]:
    """Return the merged content of the sidecars of `scan_path`."""
    metadata: dict[str, Any] = {}
    for sidecar in reversed(list(find_sidecars(scan_path))):
        # The pipeline reports an invalid sidecar if it needs one.
        with suppress(OSError, ValueError, TypeError):
            metadata |= json.loads(sidecar.read_bytes(), parse_constant=lambda _: None)
    return metadata


def read_acquisition_metadata(scan_path: Path) -> dict[str, Any]:
    """Return the sidecar metadata of `scan_path` that a result inherits."""
    return {
        key: value
        for key, value in read_sidecar_metadata(scan_path).items()
        if key in _INHERITED_SIDECAR_KEYS
        and all(isinstance(item, str | int | float) for item in (value if isinstance(value, list) else [value]))
    }


def is_own_dataset(directory: Path) -> bool:
    """Return whether `directory` has a data set description that names ThinSlice as a generator."""
    try:
        generators = json.loads((directory / BIDS_DESCRIPTION).read_bytes())["GeneratedBy"]
        return any(generator["Name"] == "ThinSlice" for generator in generators)
    except (OSError, ValueError, TypeError, KeyError):
        return False


def require_own_dataset(output_directory: Path) -> None:
    """Raise ThinSliceError if `output_directory` has a data set description that does not name ThinSlice."""
    if os.path.lexists(output_directory / BIDS_DESCRIPTION) and not is_own_dataset(output_directory):
        raise ThinSliceError(
            f"{output_directory} is another data set: its {BIDS_DESCRIPTION} is not from ThinSlice."
            " Choose another output directory.",
            hint=OptionHint("To write into it", "overwrite"),
        )


def write_derivative_description(output_directory: Path, source_root: Path, ignore_patterns: Sequence[str]) -> None:
    """Mark `output_directory` as a BIDS derivative of `source_root`, and add `ignore_patterns` to .bidsignore.

    Existing entries of both files are preserved.
    """
    description: dict[str, Any] = {
        "Name": "ThinSlice",
        "BIDSVersion": "1.10.0",
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": "ThinSlice", "Version": __version__}],
        "DatasetLinks": {"raw": source_root.as_uri()},
    }
    with suppress(ValueError):  # no relative path exists across Windows drives
        description["DatasetLinks"] = {"raw": PurePath(os.path.relpath(source_root, output_directory)).as_posix()}
    description_path = output_directory / BIDS_DESCRIPTION
    ignore_path = output_directory / ".bidsignore"
    with suppress(ValueError, TypeError):  # an unparsable description is left unchanged
        stored_description = json.loads(description_path.read_bytes()) if description_path.exists() else {}
        if (merged_description := description | stored_description) != stored_description:
            with write_atomically(description_path) as temporary_path:
                temporary_path.write_text(json.dumps(merged_description, indent=2))
    lines = ignore_path.read_bytes().splitlines() if ignore_path.exists() else []
    with write_atomically(ignore_path) as temporary_path:
        temporary_path.write_bytes(b"\n".join(dict.fromkeys([*lines, *map(str.encode, ignore_patterns)])) + b"\n")
