"""The files that accompany a batch result: sidecars, label map, uncertainty map and transform."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from .. import pipeline
from ..io import bids
from ..io.atomic_write import write_atomically
from ..io.files import write_volume
from ..io.transform_file import write_transform
from ..settings import UpsampleOptions, get_option_specs
from ..volumes.volume import Volume
from .derivatives import build_source_uri
from .label_maps import write_lookup_table
from .outputs import OutputPaths
from .resumption import IGNORED_OPTIONS


def write_auxiliary_outputs(
    result: pipeline.UpsampleResult, source_labels: Volume | None, outputs: OutputPaths, is_stripped: bool
) -> None:
    """Write what `outputs` name besides the result. `source_labels` is the label map before it was resampled."""
    item = outputs.item
    for name, stem in outputs.auxiliary_stems.items():
        volume = result.labels[0] if name == "labels" else result.uncertainty
        assert volume
        write_volume(volume, outputs.get_file_path(stem))
        if not item.bids:
            continue
        with write_atomically(stem.with_name(f"{stem.name}.json")) as temporary_path:
            temporary_path.write_text(json.dumps(build_sidecar(volume, outputs, is_stripped), indent=2))
        if name == "labels":
            assert source_labels and item.labels
            table_path = stem.with_name(f"{stem.name}.tsv")
            write_lookup_table(source_labels, item.labels.files[0], outputs.options.labels, table_path)
    if outputs.transform:
        write_transform(result.transform, outputs.transform)


def build_sidecar(volume: Volume, outputs: OutputPaths, is_stripped: bool) -> dict[str, Any]:
    """Return the JSON sidecar of the output `volume`: provenance, settings and, in BIDS, sources and acquisition data.

    `is_stripped` is whether the result was found to be skull-stripped. The scan's sidecar may also state that.
    """
    item = outputs.item
    options = outputs.options
    provenance = volume.provenance
    assert provenance
    settings = {
        name: getattr(options, name) for name in get_option_specs(UpsampleOptions) if name not in IGNORED_OPTIONS
    }
    sidecar = {
        "Description": provenance.describe(),
        "Provenance": {key: value for key, value in asdict(provenance).items() if value},
        "Settings": settings | {"model": Path(options.model).name, "align": options.align or item.is_follow_up},
    }
    if not item.bids:
        return sidecar
    labels = item.labels if provenance.kind == "labels" else None
    sources = [source for source in (item.scan, *item.stacks, item.like, labels, item.mask) if source]
    acquisition_metadata = bids.read_acquisition_metadata(item.scan.files[0])
    reference = item.like or (item.scan if options.align_sessions else None)
    voxel_size = " x ".join(f"{spacing_mm:.4g}" for spacing_mm in volume.grid.spacing[::-1])
    return {
        **(acquisition_metadata if provenance.kind == "upsampled" else {}),
        "SkullStripped": is_stripped or acquisition_metadata.get("SkullStripped") is True,
        **sidecar,
        "Sources": [build_source_uri(source, item.scan) for source in sources],
        "SpatialReference": build_source_uri(reference, item.scan) if reference else "orig",
        "Resolution": f"{voxel_size} mm voxels",
    }
