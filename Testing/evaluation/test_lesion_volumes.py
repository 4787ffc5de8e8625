"""Lesion volumes of `evaluate`, by the threshold rule and from an external segmenter's masks."""

import csv
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from cohorts import save_volume
from hypothesis import given
from hypothesis import strategies as st
from scans import make_axial_volume, reorder_axes
from scipy import ndimage

import thinslice
from thinslice.evaluation import lesion_volumes
from thinslice.evaluation.evaluator import list_result_keys
from thinslice.evaluation.saved_volumes import Segmentations, build_result_stems, build_scan_stems
from thinslice.io.discovery import DiscoveredScan
from thinslice.settings import EvaluationOptions

OPTIONS = {"methods": ["linear"], "protocols": ["4+1"]}


def make_lesion_scan(spacing=(1.0, 1.0, 1.0), lesion_intensity=200):
    """Return a noisy volume and the mask of its two lesions, of 400 and 18 voxels."""
    mask = np.zeros((30, 48, 36), np.uint8)
    mask[10:20, 4:12, 4:9] = mask[9:11, 22:25, 22:25] = 1
    voxels = np.where(mask, lesion_intensity, 100) + np.random.default_rng(0).uniform(-2, 2, mask.shape)
    voxels[:, 34:] *= 0.02
    return make_axial_volume(voxels.astype(np.float32), spacing), make_axial_volume(mask, spacing)


def read_rows(path):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def segment_saved_volumes(saved_directory, mask_directory, name_pattern="{}_seg.nii.gz"):
    """Threshold each saved volume as an external tool would, with its header copied."""
    for path in saved_directory.iterdir():
        image = nib.load(path)
        (mask_path := mask_directory / name_pattern.format(path.name.removesuffix(".nii.gz"))).parent.mkdir(
            parents=True, exist_ok=True
        )
        nib.save(nib.Nifti1Image((image.get_fdata() > 150).astype(np.uint8), image.affine, image.header), mask_path)


@pytest.fixture(scope="module")
def saved_cohort(tmp_path_factory):
    """A directory with two subjects in `fine`, only anna with a mask, and their evaluation in `scores`."""
    root = tmp_path_factory.mktemp("saved")
    scan, mask = make_lesion_scan()
    for name, volume in {"anna_flair": scan, "anna_lesion": mask, "joanna_flair": scan}.items():
        save_volume(root / "fine" / f"{name}.nii", volume)
    return root, thinslice.evaluate(root / "fine", root / "scores", lesions=True, save_volumes=True, **OPTIONS)


@given(
    st.tuples(*[st.floats(0.5, 1.4)] * 3),
    st.sampled_from([40, 200]),
    st.floats(0.01, 100),
    st.permutations(range(3)),
    st.sets(st.integers(0, 2)),
)
def test_threshold_rule_gives_known_volumes_in_any_units_polarity_and_axis_order(
    spacing, lesion_intensity, scale, order, flips
):
    scan, mask = make_lesion_scan(spacing, lesion_intensity)
    degraded = scan.voxels.copy()
    degraded[9:11, 22:25, 22:25] = 100  # erases the small lesion
    degraded[0:3, 15:18, 28:33] = lesion_intensity  # beyond the margin
    volumes = {"ground truth": scan.voxels, "degraded": degraded}
    exact, actual = lesion_volumes.score_by_threshold(
        {name: scan.with_voxels(scale * voxels) for name, voxels in volumes.items()}, reorder_axes(mask, order, flips)
    )
    voxel_ml = np.prod(spacing) / 1000
    assert [exact[key] for key in ("volume_ml", "error_ml", "dice", "found")] == pytest.approx(
        [418 * voxel_ml, 0, 1, 2]
    )
    assert exact["threshold"] / scale == pytest.approx((100 + lesion_intensity) / 2, abs=1)
    expected = {"volume_ml": 400 * voxel_ml, "error_ml": -18 * voxel_ml, "error_percent": -1800 / 418}
    expected |= {"dice": 800 / 818, "found": 1, "lesions": 2, "spurious": 0}
    assert {key: actual[key] for key in expected} == pytest.approx(expected)


def test_threshold_of_quantized_volume_lies_between_its_values():
    scan, mask = make_lesion_scan()
    quantized = scan.with_voxels(100 + mask.voxels)
    (row,) = lesion_volumes.score_by_threshold({"ground truth": quantized}, mask)
    assert (row["threshold"], row["mask_dice"]) == (100.5, 1)
    assert not list(lesion_volumes.score_by_threshold({"ground truth": scan}, mask.with_voxels(0 * mask.voxels)))


def test_spurious_components_are_counted_without_any_lesion():
    scan, mask = make_lesion_scan()
    empty = np.zeros(mask.voxels.shape, bool)
    segmentation = mask.voxels > 0
    segmentation[0, 0, 0] = True  # too small to count
    rows = lesion_volumes.score_segmentations({"ground truth": empty, "a": segmentation}, None, scan.grid)
    summary = lesion_volumes.summarize_lesion_volumes([{"protocol": "4", **row} for row in rows])[1]
    assert [summary[key] for key in ("spurious", "lesions", "dice", "error_ml")] == pytest.approx([2, 0, 0, 0.419])
    assert np.isnan(summary["error_percent"])


def test_reported_volumes_equal_those_counted_in_the_saved_files(saved_cohort):
    root, result = saved_cohort
    rows = read_rows(root / "scores" / "lesion-volumes.csv")
    assert [row["method"] for row in rows] == ["ground truth", "thick slices", "bspline", "linear"]
    region = ndimage.distance_transform_edt(make_lesion_scan()[1].voxels.T == 0) <= 3
    for row in rows[2:]:
        voxels = nib.load(root / f"scores/saved-volumes/anna_flair_4+1_{row['method']}.nii.gz").get_fdata()
        assert float(row["volume_ml"]) == pytest.approx((voxels[region] > float(row["threshold"])).sum() / 1000)
    assert [(row["volumes"], row["reference_ml"]) for row in result.lesion_volumes] == [(1, pytest.approx(0.418))] * 4
    assert "within 3 mm of the mask" in result.report
    assert "in its name: joanna_flair.nii." in result.report
    with pytest.raises(thinslice.ThinSliceError, match="already exists"):
        thinslice.evaluate(root / "fine", root / "scores", save_volumes=True, **OPTIONS)


@pytest.mark.parametrize("name_pattern", ["ples_m{}_seg.nii", "{}/seg.nii.gz"])
def test_segmenter_masks_are_scored_against_its_mask_of_the_fine_volume(saved_cohort, tmp_path, run_cli, name_pattern):
    root, _ = saved_cohort
    segment_saved_volumes(root / "scores" / "saved-volumes", tmp_path / "masks", name_pattern)
    arguments = ["--methods", "linear", "--protocols", "4+1", "--segmentations", tmp_path / "masks"]
    assert "Volume (mL)" in run_cli("evaluate", root, tmp_path, *arguments)  # `root` holds the saved volumes too
    rows = read_rows(tmp_path / "segmenter-volumes.csv")
    assert [row["subject"] for row in rows] == ["anna"] * 4 + ["joanna"] * 4
    for row in rows:
        assert row["segmentation"] == name_pattern.format(
            f"{row['subject']}_flair_4+1_{row['method'].replace(' ', '-')}"
        )
        image = nib.load(tmp_path / "masks" / row["segmentation"])
        assert float(row["volume_ml"]) == pytest.approx(
            image.get_fdata().sum() * np.prod(image.header.get_zooms()) / 1e3
        )
        assert (row["reference"], float(row["reference_ml"])) == ("ground truth", pytest.approx(0.418))


def test_missing_and_ambiguous_masks_are_reported(saved_cohort, tmp_path):
    root, _ = saved_cohort
    masks = tmp_path / "masks"
    segment_saved_volumes(root / "scores" / "saved-volumes", masks)

    def score_masks(**changes):
        return thinslice.evaluate(root / "fine", tmp_path, segmentations=masks, overwrite=True, **OPTIONS | changes)

    with pytest.raises(thinslice.ThinSliceError, match="such as anna_flair_3_linear"):
        score_masks(protocols=["3"])
    (masks / "joanna_flair_4+1_linear_seg.nii.gz").unlink()
    assert "has joanna_flair_4+1_linear in its path" in score_masks().failures["joanna_flair.nii"]
    for path in masks.glob("*ground-truth*"):
        path.unlink()
    result = score_masks()
    assert "no reference" in result.failures["joanna_flair.nii"]
    assert {row["reference"] for row in result.lesion_volumes} == {"mask"}
    assert "ground truth at 4+1" in result.report
    save_volume(masks / "anna_flair_4+1_linear_brain.nii", make_lesion_scan()[1])
    with pytest.raises(thinslice.ThinSliceError, match="several masks"):
        score_masks()


def test_probability_map_is_chosen_by_keyword_and_multi_label_map_is_rejected(tmp_path):
    scan, mask = make_lesion_scan()
    probabilities = mask.with_voxels(scan.voxels / scan.voxels.max())
    multi_label = mask.with_voxels(mask.voxels + 2)
    for name, volume in {"a_n4": scan, "a_brain": mask, "a_lesion": probabilities, "b_seg": multi_label}.items():
        save_volume(tmp_path / f"{name}.nii", volume)
    segmentations = Segmentations.from_directory(tmp_path, ["a_", "b_"])
    assert segmentations.read_mask("a_", "lesion")[0] == "a_lesion.nii"
    with pytest.raises(thinslice.ThinSliceError, match="Save the lesion label alone"):
        segmentations.read_mask("b_", "lesion")


@given(st.lists(st.from_regex(r"([ab]/)?[aAb][ ._-]?[12]\.(nii|mha)", fullmatch=True), unique=True, max_size=8))
def test_saved_volume_names_are_distinct_and_portable(names):
    keys = list_result_keys(
        EvaluationOptions(["linear"], protocols=["4", "4:bicubic", "5+1.5"], planes=["axial", "coronal"])
    )
    scan_stems = build_scan_stems([DiscoveredScan(name, Path(name)) for name in names]).values()
    stems = [stem for scan_stem in scan_stems for stem in build_result_stems(scan_stem, keys).values()]
    assert len({stem.lower() for stem in stems}) == 15 * len(names)
    assert not set("".join(stems)) & set(" .:/,()")
