"""Print the statistics by which fusion and alignment accept or refuse real pairs, right and wrong (docs/fusion.md)."""

import argparse
import itertools
import re
from functools import cache
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from thinslice import ThinSliceError, pipeline
from thinslice.io.discovery import find_scans
from thinslice.io.files import read_volume
from thinslice.pipeline import alignment, correspondence, fusion
from thinslice.settings import UpsampleOptions
from thinslice.volumes.orientation import has_thick_slices
from thinslice.volumes.rigid_transform import RigidTransform
from thinslice.volumes.simulation import simulate_thick_slices
from thinslice.volumes.slice_model import SliceModel
from thinslice.volumes.volume import Volume

HEADS = ["stacks/head_left", "stacks/head_right", "stacks/head_prone", "clinical/dicom_siemens_t1_sag"]
KNEES, PROSTATES = ([f"stacks/{part}_{plane}" for plane in ("ax", "cor", "sag")] for part in ("knee", "prostate"))
FLAIR, T1 = "clinical/ubermuda_flair", "formats/sagittal_oblique_t1"
CSTAR = [f"train/cstar_{contrast}" for contrast in ("flair", "t1", "t2")]
TABRIZ = [f"train_thick/ms_tabriz_{letter}_flair" for letter in "abcde"]
SAME_CONTRAST = [pair for visit in (HEADS, KNEES, PROSTATES) for pair in itertools.combinations(visit, 2)]
OTHER_CONTRAST = [
    (FLAIR, T1),
    (T1, FLAIR),
    *itertools.combinations(CSTAR, 2),
    ("validation/usc1_flair", HEADS[3]),
    ("formats/dicom_dual_echo:0", "formats/dicom_dual_echo:1"),
]
OTHER_PERSON = [
    *itertools.pairwise(TABRIZ),
    (HEADS[3], T1),
    ("clinical/ljub_long01_s1_flair", "clinical/ljub_long03_s1_flair"),
    ("clinical/ljub_long12_s2_flair", FLAIR),
]
MIRRORED = [(HEADS[0], HEADS[1]), (HEADS[2], HEADS[3]), *(tuple(visit[:2]) for visit in (KNEES, PROSTATES))]


class StatisticsComplete(Exception):
    """Ends a fusion once its stack has been judged."""


@cache
def read_scan(data_directory, name):
    """Return the scan `name`, without the header values that would refuse it before its images are compared."""
    stem, _, echo = name.partition(":")
    if echo:
        volume = find_scans([data_directory / stem])[int(echo)].read_volume()
    else:
        volume = read_volume(data_directory / (stem if "dicom" in stem else f"{stem}.nii.gz"))
    return Volume(volume.voxels, volume.origin, volume.axis_vectors, volume.thickness)


def thicken(volume, plane):
    """Return `volume` if it has thick slices, and otherwise a stack that is simulated from it."""
    spacing = max(5, 2 * volume.grid.spacing.max())
    return (
        volume if has_thick_slices(volume.grid) else simulate_thick_slices(volume, SliceModel(spacing, spacing), plane)
    )


def mirror(volume):
    return volume.with_voxels(np.flip(volume.voxels, np.abs(volume.grid.directions[:, 0]).argmax()))


def rotate_slab(volume):
    """Return the four middle slices of `volume`, with a header that is rotated by 60 degrees about their normal."""
    axis = int(volume.grid.spacing.argmax())
    box = [slice(0, size) for size in volume.voxels.shape]
    box[axis] = slice(box[axis].stop // 2, box[axis].stop // 2 + 4)
    slab = volume.crop_to_bbox(tuple(box))
    rotation = Rotation.from_rotvec(slab.grid.directions[axis] * np.radians(60)).as_matrix()
    return RigidTransform.from_center(slab.grid.center, rotation, np.zeros(3)).apply_to_volume(slab)


def record_calls(owner, name, statistics):
    """Make `owner.name` store its latest result in `statistics`."""
    function = getattr(owner, name)

    def call_and_record(*arguments, **keywords):
        statistics[name.removeprefix("compute_")] = result = function(*arguments, **keywords)
        return result

    setattr(owner, name, call_and_record)


def fuse_pair(scan, stack):
    def stop_fusion(*arguments):
        raise StatisticsComplete

    fusion.match_intensities = stop_fusion
    try:
        pipeline.upsample_volume(
            thicken(scan, "axial"), UpsampleOptions("bspline"), stacks=[("it", thicken(stack, "coronal"))]
        )
    except StatisticsComplete:
        return "accepted"
    raise AssertionError("the fusion was not intercepted")


def align_pair(reference, scan):
    return alignment.align_volumes(thicken(scan, "axial"), reference)[1]


def main(data_directory, pattern):
    statistics = {}
    record_calls(fusion, "compute_median_local_correlation", statistics)
    for module in (fusion, alignment):
        record_calls(module, "compute_mirror_residual_ratio", statistics)
    for name in ("compute_peak_ratio", "compute_inverted_fraction"):
        record_calls(correspondence.Correspondence, name, statistics)
    groups = {
        "fuse right": (fuse_pair, SAME_CONTRAST, None),
        "fuse other contrast": (fuse_pair, OTHER_CONTRAST, None),
        "fuse other person": (fuse_pair, OTHER_PERSON, None),
        "fuse mirrored": (fuse_pair, MIRRORED, mirror),
        "align right": (align_pair, [*MIRRORED, tuple(PROSTATES[1:]), *OTHER_CONTRAST], None),
        "align rotated slab": (align_pair, [(T1, FLAIR), (FLAIR, T1), tuple(HEADS[2:]), tuple(KNEES[:2])], rotate_slab),
        "align other person": (align_pair, OTHER_PERSON, None),
        "align mirrored": (align_pair, [*MIRRORED, (T1, FLAIR), tuple(CSTAR[:2])], mirror),
    }
    for group, (run_pair, pairs, corrupt) in groups.items():
        for names in pairs:
            title = f"{group}: {' '.join(Path(name).name for name in names)}"
            if not re.search(pattern, title):
                continue
            first, second = (read_scan(data_directory, name) for name in names)
            statistics.clear()
            try:
                outcome = run_pair(first, corrupt(second) if corrupt else second)
            except ThinSliceError:
                outcome = "refused"
            print(title, *(f"{name} {value:.3f}" for name, value in statistics.items()), outcome, sep=" | ", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, help="the directory that THINSLICE_TEST_DATA names")
    parser.add_argument("--pattern", default="", help="a regular expression that selects rows by their title")
    main(**vars(parser.parse_args()))
