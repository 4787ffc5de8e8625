"""The data that a comparison report embeds: encoding, size, the face, and notices about the inputs."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from report_page import decode_volume, read_page_data
from scans import make_axial_volume, make_textured_stack, reorder_axes, tilt_volume

import thinslice
from thinslice.comparison import report
from thinslice.comparison.runner import run_comparison
from thinslice.comparison.volume_encoding import VolumeEncoder, choose_step
from thinslice.io.files import write_volume
from thinslice.progress import ignore_progress
from thinslice.settings import ComparisonOptions, FigureOptions
from thinslice.volumes.face import locate_face
from thinslice.volumes.simulation import simulate_thick_slices
from thinslice.volumes.slice_model import SliceModel
from thinslice.volumes.volume import VolumeMetadata

LINEAR = ComparisonOptions(methods=["linear"])
FACE = 260


@cache
def make_head_with_face():
    """Return a head of intensity 70 to 130 in 6 x 3 x 3 mm voxels, whose nose and eyes have the intensity `FACE`."""
    points = np.moveaxis(np.indices((34, 80, 58)), 0, -1) * [6, 3, 3]
    voxels = np.float32(np.random.default_rng(0).uniform(70, 130, points.shape[:3]))
    voxels *= np.linalg.norm((points - [105, 130, 87]) / [90, 95, 75], axis=-1) < 1
    for center in ((60, 35, 87), (85, 52, 55), (85, 52, 119)):
        voxels[np.linalg.norm(points - center, axis=-1) < 13] = FACE
    return make_axial_volume(voxels, (6, 3, 3))


@given(st.tuples(*[st.integers(1, 40)] * 3), st.integers(-20, 20), st.floats(0, 1e6), st.integers(0, 99))
def test_encoding_round_trips_to_half_a_step_without_clipping(shape, exponent, outlier, seed):
    rng = np.random.default_rng(seed)
    voxels = np.float32(rng.normal(size=shape))
    voxels.flat[rng.integers(voxels.size, size=3)] = outlier, -outlier, np.nan
    voxels *= np.float32(2.0**exponent)
    step = choose_step(2.0**exponent, 256)
    decoded, omitted = decode_volume(VolumeEncoder(make_axial_volume(voxels), step).choose_predictor().encode())
    assert np.array_equal(omitted, np.isnan(voxels))
    assert (np.abs(decoded - voxels)[~omitted] <= step / 2).all()


@given(st.permutations(range(3)), st.sets(st.integers(0, 2)), st.booleans(), st.sampled_from([8, 17, 20, 28, 34]))
def test_face_region_covers_nose_and_eyes_in_any_layout_and_coverage(order, flips, is_tilted, slice_count):
    head = make_head_with_face().crop_to_bbox((slice(0, slice_count), slice(0, None), slice(0, None)))
    head = reorder_axes(tilt_volume(head) if is_tilted else head, order, flips)
    mask = locate_face(head).compute_mask(head.grid)
    assert mask[head.voxels == FACE].all()
    assert mask[head.voxels > 0].mean() < (0.2 if slice_count == 34 else 0.6)


def test_face_is_absent_from_every_embedded_volume_unless_kept(tmp_path):
    scan = make_head_with_face()
    for keep_face in (False, True):
        path = tmp_path / f"{keep_face}.html"
        arguments = {"reference": scan, "others": [("other", scan)], "figure": FigureOptions(keep_face=keep_face)}
        run_comparison(scan, LINEAR, ignore_progress, html=path, **arguments)
        peaks = [decode_volume(layer["volume"])[0].max() for layer in read_page_data(path)["layers"]]
        assert len(peaks) == 4
        assert min(peaks) >= FACE if keep_face else max(peaks) < 190


@pytest.mark.parametrize("self_check", [False, True])
def test_report_has_no_volumes_if_the_face_cannot_be_located(tmp_path, self_check):
    scan = replace(make_textured_stack((10, 32, 32), (3, 1, 1)), header=VolumeMetadata(has_orientation=False))
    comparison = run_comparison(scan, LINEAR, ignore_progress, self_check=self_check, html=tmp_path / "report.html")
    assert read_page_data(tmp_path / "report.html")["layers"] == []
    assert "--keep-face" in comparison.notices[0]


def test_quantization_coarsens_to_fit_the_size_budget(thick_scan, tmp_path, monkeypatch):
    def measure_report():
        run_comparison(thick_scan, LINEAR, ignore_progress, html=tmp_path / "report.html", overwrite=True)
        volumes = [layer["volume"] for layer in read_page_data(tmp_path / "report.html")["layers"]]
        return sum(len(brick) for volume in volumes for brick in volume["bricks"]), volumes[0]["step"]

    byte_count, step = measure_report()
    monkeypatch.setattr(report, "_MAX_VOLUME_BYTES", byte_count - 1)
    smaller_byte_count, coarser_step = measure_report()
    assert smaller_byte_count < byte_count
    assert coarser_step == 2 * step


def test_estimate_as_reference_is_reported_everywhere(thick_scan_file, ground_truth, tmp_path, caplog):
    thinslice.write(thinslice.upsample(thick_scan_file, "bspline"), estimate := tmp_path / "estimate.nii")
    write_volume(ground_truth, acquired := tmp_path / "acquired.nii")
    for reference in (estimate, acquired):
        caplog.clear()
        path = reference.with_suffix(".html")
        result = thinslice.compare(thick_scan_file, ["linear"], reference=reference, html=path)
        thinslice.metrics(acquired, reference=reference)
        data = read_page_data(path)
        texts = [result.methods_text, " ".join(data["notices"]), data["layers"][-1]["name"], *caplog.messages]
        assert sum("an estimate" in text for text in texts) == (5 if reference == estimate else 0)


def test_command_fuses_stacks_and_a_low_weight_gets_a_notice(
    run_cli, run_cli_expect_error, ground_truth, thick_scan, thick_scan_file, tmp_path
):
    coronal = simulate_thick_slices(ground_truth, SliceModel(4, 4, "gaussian"), "coronal")
    write_volume(coronal, tmp_path / "coronal.nii")
    arguments = ["compare", thick_scan_file, tmp_path / "r.html", "--stacks", tmp_path / "coronal.nii"]
    assert "scan alone" in run_cli_expect_error(*arguments, "--self-check")
    assert "Counted (%) 2" in run_cli(*arguments, "--methods", "linear", "--keep-face")
    data = read_page_data(tmp_path / "r.html")
    assert [layer["name"] for layer in data["layers"]] == ["Thick slices", "Stack 2: coronal.nii", "linear, 2 stacks"]
    assert not data["notices"]

    slab = coronal.crop_to_bbox((slice(0, None), slice(11, 14), slice(0, None)))
    comparison = run_comparison(thick_scan, LINEAR, ignore_progress, stacks=[("slab", slab)])
    assert "Stack 2 (slab) hardly counted" in comparison.notices[0]
