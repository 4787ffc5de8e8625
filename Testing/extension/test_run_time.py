"""Time estimates, assessments and export protocols, none of which needs Slicer."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scans import make_axial_volume, make_textured_stack

from thinslice import ThinSliceError
from thinslice.extension.assessment import Assessment
from thinslice.extension.export_protocol import DicomDestination, ExportProtocol
from thinslice.extension.run_time import (
    Workload,
    compute_foreground_fraction,
    estimate_remaining_seconds,
    estimate_run_seconds,
    format_duration,
)
from thinslice.models.model_file import load_generator
from thinslice.pipeline import make_plan
from thinslice.settings import PLANES, UpsampleOptions


def make_workload(slice_count):
    return Workload(make_plan(make_axial_volume(np.zeros((slice_count, 64, 64))), UpsampleOptions()))


def test_estimate_scales_with_scan_views_and_stacks():
    model, workload = load_generator("default"), make_workload(10)
    seconds = estimate_run_seconds(model, workload)
    assert estimate_run_seconds(model, make_workload(20)) == pytest.approx(2 * seconds)
    assert estimate_run_seconds(load_generator("best"), workload) > seconds
    assert estimate_run_seconds(model, replace(workload, uncertainty=True)) > seconds
    assert estimate_run_seconds(model, replace(workload, stack_count=1)) > seconds
    assert estimate_run_seconds(model, replace(workload, foreground_fraction=0.5)) < seconds


def test_foreground_fraction_halves_when_background_doubles_the_volume():
    scan = make_textured_stack((6, 96, 96))
    padded = scan.with_voxels(np.pad(scan.voxels, [(0, 0), (0, 0), (48, 48)]))
    assert compute_foreground_fraction(padded) == pytest.approx(compute_foreground_fraction(scan) / 2, rel=0.1)


@given(st.floats(10, 1000), st.floats(0.25, 1), st.none() | st.floats(1, 1000))
def test_remaining_time_follows_steady_progress_whatever_was_expected(total_seconds, fraction, expected_seconds):
    remaining_seconds = estimate_remaining_seconds(total_seconds * fraction, fraction, expected_seconds)
    assert remaining_seconds == pytest.approx(total_seconds * (1 - fraction), abs=1e-6)
    assert estimate_remaining_seconds(0, 0, expected_seconds) == expected_seconds


def test_duration_is_rounded():
    assert [format_duration(seconds) for seconds in (0.1, 7.4, 33, 170)] == ["1 s", "7 s", "35 s", "3 min"]


def test_assessment_flags_each_problem():
    sound = Assessment("mlp-srgan (default)", True, 1.0, 2.0)
    assert not sound.needs_attention
    problems = {
        "Outside model range": {"is_in_range": False},
        "differs from its slices by 8.0%": {"slice_error": 8},
        "-0.3 dB": {"gain_db": -0.3},
    }
    for text, changes in problems.items():
        assert replace(sound, **changes).needs_attention
        assert text in replace(sound, **changes).describe()


@given(
    st.lists(st.sampled_from(PLANES), unique=True),
    st.none() | st.floats(0.5, 10),
    st.text(),
    st.none() | st.builds(DicomDestination, st.text(min_size=1)),
)
def test_protocol_survives_json(planes, slab, directory, destination):
    protocol = ExportProtocol(planes, slab, "dicom", directory, True, destination)
    assert ExportProtocol.from_json(protocol.to_json()) == protocol
    assert ExportProtocol.from_json(protocol.to_json()[:-1]) is None


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"planes": ["oblique"], "database": True}, "no reformat 'oblique'"),
        ({"slab": 0, "database": True}, "slab must be a number above zero"),
        ({"format": "nrrd", "database": True}, "require format='dicom'"),
        ({}, "Choose a folder"),
    ],
)
def test_invalid_protocol_is_rejected(fields, message):
    with pytest.raises(ThinSliceError, match=message):
        ExportProtocol(**fields)
