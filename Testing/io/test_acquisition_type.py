"""The acquisition type, the passes and the assumed thickness, from the header to the plan and the result."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scans import make_axial_volume, write_dicom

import thinslice
from thinslice import pipeline
from thinslice.batching.quality_control import compute_quality_metrics
from thinslice.io.conversion import convert_to_volume
from thinslice.io.files import read_volume, write_volume
from thinslice.io.passes import count_passes
from thinslice.quality.metrics import compute_psnr
from thinslice.settings import UpsampleOptions
from thinslice.volumes.simulation import simulate_thick_slices
from thinslice.volumes.slice_model import SliceModel
from thinslice.volumes.volume import VolumeMetadata


def plan_slice_model(scan, **options):
    return pipeline.make_plan(scan, UpsampleOptions(**options)).slice_model


@pytest.mark.parametrize(("acquisition_type", "profile"), [("3D", "fourier"), ("2D", "auto")])
def test_acquisition_type_sets_the_profile_in_every_format(thick_scan, tmp_path, acquisition_type, profile):
    write_dicom(thick_scan, tmp_path / "dicom", MRAcquisitionType=acquisition_type)
    write_volume(replace(thick_scan, provenance=None), tmp_path / "scan.nii")
    (tmp_path / "scan.json").write_text(json.dumps({"MRAcquisitionType": acquisition_type}))
    image = thinslice.read(tmp_path / "dicom")
    thinslice.write(image, tmp_path / "scan.nrrd")
    for source in (tmp_path / "dicom", tmp_path / "scan.nii", tmp_path / "scan.nrrd", image):
        scan = convert_to_volume(source)
        assert plan_slice_model(scan).profile == profile
        assert plan_slice_model(scan, profile="gaussian").profile == "gaussian"
        assert plan_slice_model(scan, axis="i", factor=2).profile == "auto"


def test_simulated_3d_scan_needs_no_option(ground_truth, tmp_path):
    write_volume(simulate_thick_slices(ground_truth, SliceModel(4, 4, "fourier")), tmp_path / "scan.nii")
    learned, baseline = (
        pipeline.upsample_volume(read_volume(tmp_path / "scan.nii"), UpsampleOptions(method)).volume
        for method in ("mlp-srgan", "bspline")
    )
    assert learned.provenance.profile == "fourier"
    assert (
        compute_psnr(learned.voxels, ground_truth.voxels, 1)
        > compute_psnr(baseline.voxels, ground_truth.voxels, 1) + 1.3
    )


@pytest.mark.parametrize("recorded_thickness", [4, 2, None])
def test_zero_filled_partitions_are_interpolated(ground_truth, recorded_thickness):
    scan = simulate_thick_slices(ground_truth, SliceModel(2, 4, "fourier"))
    scan = replace(
        scan,
        voxels=np.abs(scan.voxels),
        thickness=recorded_thickness,
        provenance=None,
        header=VolumeMetadata(is_3d=True),
    )
    result = pipeline.upsample_volume(scan, UpsampleOptions(model="best"))
    assert np.array_equal(
        result.volume.voxels, pipeline.upsample_volume(scan, UpsampleOptions("bspline")).volume.voxels
    )
    assert result.label == "bspline"
    assert "zero-filled" in result.notices[0]
    with pytest.raises(thinslice.ThinSliceError, match=r"zero-filled.*no uncertainty"):
        pipeline.upsample_volume(scan, UpsampleOptions(), uncertainty=True)


@given(order=st.integers(2, 4).flatmap(lambda count: st.permutations(range(count))), slice_count=st.integers(10, 50))
def test_passes_are_counted_in_any_order(order, slice_count):
    pass_starts = 90 * np.resize(order, slice_count)
    assert count_passes(pass_starts + np.random.default_rng(0).uniform(0, 9, slice_count)) == len(order)


@pytest.mark.parametrize(
    "times", [[], [0] * 12, range(12), [0, 6, 1, 7, 2, 8, 3, 9, 4, 10, 5, 11], [0] * 6 + [90] * 6, [np.nan] * 12]
)
def test_times_without_interleaved_passes_give_no_count(times):
    assert count_passes(times) == 0


def test_passes_are_read_from_dicom_and_sidecar(thick_scan, tmp_path):
    names = [f"{5 * index % 12:02}.dcm" for index in range(12)]
    write_dicom(
        thick_scan, tmp_path / "timed", names=names, AcquisitionTime=lambda index: f"10{index % 3:02}0{index // 3}.5"
    )
    write_dicom(thick_scan, tmp_path / "untimed", AcquisitionTime="")
    assert [read_volume(tmp_path / name).header.pass_count for name in ("timed", "untimed")] == [3, 0]
    write_volume(thick_scan, tmp_path / "scan.nii")
    for timing, expected in (([0, 60] * 6, 2), ("n/a", 0), (7, 0), ([None] * 12, 0)):
        (tmp_path / "scan.json").write_text(json.dumps({"SliceTiming": timing}))
        assert read_volume(tmp_path / "scan.nii").header.pass_count == expected


@pytest.mark.parametrize(("spacing", "expected"), [(2, 2), (3, 3), (3.3, 3), (3.6, 3), (4, 4), (4.8, 4), (6, 5)])
def test_unknown_thickness_takes_the_usual_gap(spacing, expected):
    scan = make_axial_volume(np.zeros((4, 4, 4)), (spacing, 1, 1))
    assert plan_slice_model(scan).thickness == pytest.approx(expected)
    assert plan_slice_model(scan).thickness_source == "assumed"
    assert plan_slice_model(scan, profile="bicubic").thickness == spacing
    assert plan_slice_model(replace(scan, header=VolumeMetadata(is_3d=True))).thickness == spacing


@pytest.mark.parametrize(("thickness", "attention"), [(None, "thickness assumed"), (4, "")])
def test_assumed_thickness_is_flagged_under_attention(thick_scan, thickness, attention):
    scan = replace(thick_scan, thickness=thickness)
    options = UpsampleOptions("linear")
    assert compute_quality_metrics(scan, pipeline.upsample_volume(scan, options), options)["attention"] == attention
