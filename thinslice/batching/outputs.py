"""Output paths of a batch item."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

from ..io import bids
from ..io.transform_file import TRANSFORM_SUFFIX
from ..settings import BatchOptions
from .digests import compute_name_digest
from .discovery import BatchItem
from .migration import get_legacy_uncertainty_stem

PREVIEW_DIRECTORY = "qc"


def get_preview_path(output_directory: Path, stem: Path) -> Path:
    """Return the JPEG preview of the result whose path without a suffix is `stem`."""
    name_digest = compute_name_digest(stem.relative_to(output_directory).as_posix())
    return output_directory / PREVIEW_DIRECTORY / f"{name_digest}.jpg"


@dataclass(frozen=True)
class OutputPaths:
    """The output paths of `item`. `stem` is the result's path without a suffix."""

    item: BatchItem
    output_directory: Path
    options: BatchOptions
    stem: Path
    has_legacy_layout: bool = False  # see `OutputRecord.Layout`

    def _build_labeled_stem(self, tag: str, bids_suffix: str = "") -> Path:
        if not self.item.bids:
            return self.stem.with_name(f"{self.stem.name}-{tag}")
        label = "".join(part[:1].upper() + part[1:] for part in re.findall("[A-Za-z0-9]+", tag))
        return self.stem.with_name(bids.add_description_label(self.stem.name, label, bids_suffix))

    def with_suffix(self, suffix: str) -> "OutputPaths":
        """Return paths labeled with a model's `suffix`, for when another model holds the unsuffixed name."""
        return replace(self, stem=self._build_labeled_stem(suffix))

    def _build_auxiliary_stem(self, tag: str, bids_suffix: str) -> Path:
        """Return the stem of an auxiliary output. In BIDS, the scan's suffix moves into `desc`."""
        if not self.item.bids:
            return self._build_labeled_stem(tag)
        return self._build_labeled_stem(bids.parse_entities(self.item.name)["suffix"], bids_suffix)

    @property
    def auxiliary_stems(self) -> dict[str, Path]:
        """The stems of the requested label and uncertainty outputs, by option name."""
        stems = {
            "labels": self._build_auxiliary_stem("labels", "dseg"),
            "uncertainty": self._build_auxiliary_stem("uncertainty", "uncertainty"),
        }
        if self.item.bids and self.has_legacy_layout:
            stems["uncertainty"] = get_legacy_uncertainty_stem(self.stem)
        return {name: stem for name, stem in stems.items() if getattr(self.options, name)}

    @property
    def transform(self) -> Path | None:
        """The transform file, if it is requested."""
        stem = self._build_auxiliary_stem("transform", "xfm")
        return stem.with_name(stem.name + TRANSFORM_SUFFIX) if self.options.save_transform else None

    def list_auxiliary_sidecars(self) -> list[Path]:
        """Return the JSON sidecars and lookup tables that the auxiliary outputs may have in BIDS."""
        stems = self.auxiliary_stems.values() if self.item.bids else ()
        return [stem.with_name(stem.name + suffix) for stem in stems for suffix in (".json", ".tsv")]

    def get_file_path(self, stem: Path) -> Path:
        """Return the path of `stem` in the output format. With DICOM, auxiliary outputs are NIfTI."""
        if self.options.format == "dicom":
            return stem if stem == self.stem else stem.with_name(f"{stem.name}.nii.gz")
        return stem.with_name(f"{stem.name}.{self.options.format}")

    @property
    def result(self) -> Path:
        """The result's file, or its DICOM directory."""
        return self.get_file_path(self.stem)

    @property
    def preview(self) -> Path:
        """The JPEG preview for the quality control page."""
        return get_preview_path(self.output_directory, self.stem)

    def list_files(self) -> list[Path]:
        """Return the existing files of the result and of the auxiliary outputs, including broken symlinks."""
        paths = [self.result, *map(self.get_file_path, self.auxiliary_stems.values()), *filter(None, [self.transform])]
        files = (file for path in paths for file in (sorted(path.glob("[!.]*")) if path.is_dir() else [path]))
        return [file for file in files if os.path.lexists(file) and not file.is_dir()]

    def compute_total_bytes(self) -> int:
        """Return the total file size of the result and the auxiliary outputs."""
        return sum(file.stat().st_size for file in self.list_files() if file.is_file())
