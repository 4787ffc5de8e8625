"""What a batch reports of a carried label map: each label's volume, and its BIDS lookup table."""

import csv
from pathlib import Path

from ..errors import ThinSliceError
from ..io.atomic_write import write_atomically
from ..io.files import read_volume
from ..io.formats import get_volume_stem
from ..pipeline.output import measure_label_volumes
from ..volumes.volume import Volume
from .cohort import read_optional_table
from .sources import ScanFiles

_CUBIC_MM_PER_ML = 1000
_MAX_INHERITANCE_DEPTH = 4  # from anat/ up to the data set's root


def compute_label_columns(source: Volume, resampled: Volume) -> dict[str, float]:
    """Return the table columns with the volume in mL of each label of `source`, before and after resampling."""
    before, after = map(measure_label_volumes, (source, resampled))
    return {
        f"label_{value:.0f}_{stage}_ml": float(f"{volumes.get(value, 0) / _CUBIC_MM_PER_ML:.6g}")
        for value in before
        for stage, volumes in (("before", before), ("after", after))
    }


def read_label_columns(source: ScanFiles, resampled_path: Path) -> dict[str, float]:
    """Return `compute_label_columns` of the stored files, or no columns if one is unreadable."""
    try:
        return compute_label_columns(source.read_volume()[0], read_volume(resampled_path))
    except ThinSliceError:
        return {}


def write_lookup_table(source: Volume, source_path: Path, keyword: str, path: Path) -> None:
    """Write the BIDS lookup table `path` for the label map `source`. Without one, label 1 would mean grey matter.

    Names come from the lookup table of `source_path`, else from the `keyword` that selected it.
    """
    indices = [f"{value:.0f}" for value in measure_label_volumes(source)] or ["1"]
    names = _read_label_names(source_path)
    with write_atomically(path) as temporary_path, temporary_path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter="\t", lineterminator="\n")
        writer.writerow(["index", "name"])
        for index in indices:
            writer.writerow([index, names.get(index) or (keyword if indices == ["1"] else f"{keyword} {index}")])


def _read_label_names(source_path: Path) -> dict[str, str]:
    """Return the names by index in the most specific lookup table that `source_path` inherits."""
    name_parts = get_volume_stem(source_path).split("_")
    for directory in source_path.parents[:_MAX_INHERITANCE_DEPTH]:
        for table_path in sorted(directory.glob(f"*{name_parts[-1]}.tsv"), key=lambda path: -len(path.name)):
            if set(table_path.stem.split("_")) <= set(name_parts):
                return {row["index"]: row.get("name", "") for row in read_optional_table(table_path, "index")}
    return {}
