"""Tiny scans whose intensity identifies them, for tests of discovery, pairing and ownership."""

import csv
import json
from dataclasses import replace

import numpy as np
import pydicom
from scans import make_axial_volume, write_dicom
from scipy.spatial.transform import Rotation

import thinslice
from thinslice.io.files import read_volume, write_volume

MARKER_STEP = 100


def make_marked_scan(marker=1, tilt_degrees=0, z_mm=0):
    """Return a 5 x 20 x 20 scan whose median is about `marker` * MARKER_STEP, centered at `z_mm`."""
    voxels = marker * MARKER_STEP + np.random.default_rng(marker).uniform(-30, 30, (5, 20, 20))
    volume = make_axial_volume(voxels.astype(np.float32))
    axis_vectors = volume.axis_vectors @ Rotation.from_euler("x", tilt_degrees, degrees=True).as_matrix()
    return replace(volume, axis_vectors=axis_vectors, origin=[0, 0, z_mm] - np.array([2, 9.5, 9.5]) @ axis_vectors)


def make_marked_labels(marker=1):
    """Return a label map on the grid of `make_marked_scan`, whose only label is `marker`."""
    voxels = np.zeros((5, 20, 20), np.uint8)
    voxels[1:4, 5:15, 5:15] = marker
    return make_marked_scan().with_voxels(voxels)


def read_marker(path):
    return round(float(np.median(read_volume(path).voxels)) / MARKER_STEP)


def save_volume(path, volume=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    write_volume(volume or make_marked_scan(), path)
    return path


def save_bids_dataset(root, subject_count=1, **sidecar):
    for number in range(1, subject_count + 1):
        stem = root / f"sub-{number}/anat/sub-{number}_FLAIR"
        save_volume(stem.with_suffix(".nii"), make_marked_scan(number))
        stem.with_suffix(".json").write_text(json.dumps(sidecar))
    (root / "dataset_description.json").write_text('{"Name": "raw", "BIDSVersion": "1.10.0"}')
    return root


def save_series(directory, volume, prefix, series=7, **changes):
    """Write `volume` as files named by `prefix`. Calls with one `series` write stacks of one series."""
    names = [f"{prefix}-{index}.dcm" for index in range(len(volume.voxels))]
    return write_dicom(volume, directory, series, names, SeriesInstanceUID=f"1.2.{series}", **changes)


def make_item(**elements):
    item = pydicom.Dataset()
    for keyword, value in elements.items():
        setattr(item, keyword, value)
    return item


def save_enhanced_file(directory, volumes, series=7, **changes):
    """Write `volumes` into one multi-frame file. The stack at index n is 2 + n mm thick."""
    groups = []
    pixel_data = b""
    for index, volume in enumerate(volumes):
        for path in save_series(directory, volume, f"enhanced{series}", series, **changes):
            dataset = pydicom.dcmread(path)
            path.unlink()
            pixel_data += dataset.PixelData
            groups.append(
                make_item(
                    PlanePositionSequence=[make_item(ImagePositionPatient=dataset.ImagePositionPatient)],
                    PlaneOrientationSequence=[make_item(ImageOrientationPatient=dataset.ImageOrientationPatient)],
                    PixelMeasuresSequence=[make_item(PixelSpacing=[1, 1], SliceThickness=2 + index)],
                    FrameContentSequence=[make_item(StackID=str(index))],
                )
            )
    dataset.PerFrameFunctionalGroupsSequence = groups
    dataset.NumberOfFrames = len(groups)
    dataset.PixelData = pixel_data
    dataset.save_as(path)


def run_linear_batch(input_directory, output_directory, method="linear", **options):
    """Run a batch, and return its rows by scan name."""
    rows = thinslice.batch(input_directory, output_directory, method, **options)
    assert len({row["scan"] for row in rows}) == len(rows)
    return {row["scan"]: row for row in rows}


def list_statuses(rows):
    return [row["status"] for row in rows.values()]


def read_table(output_directory):
    with (output_directory / "thinslice-batch.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))
