"""Test-time adaptation of the generator."""

import numpy as np
import pytest
from scans import make_axial_volume

from thinslice import ThinSliceError, pipeline
from thinslice.methods import adaptation
from thinslice.quality.metrics import compute_psnr_gain
from thinslice.settings import UpsampleOptions
from thinslice.volumes.simulation import simulate_thick_slices
from thinslice.volumes.slice_model import SliceModel


def test_adaptation_improves_psnr_without_side_effects(ground_truth, tmp_path, monkeypatch):
    for name in ("TMPDIR", "HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    scan = simulate_thick_slices(ground_truth, SliceModel(3, 3))
    fractions = []
    baseline = pipeline.upsample_volume(scan, UpsampleOptions())
    adapted = pipeline.upsample_volume(scan, UpsampleOptions(adapt=True), fractions.append)
    assert adapted.label == "mlp-srgan (default), adapted"
    assert compute_psnr_gain(adapted.volume.voxels, baseline.volume.voxels, ground_truth.voxels) > 0.05
    assert fractions == sorted(fractions)
    assert np.array_equal(pipeline.upsample_volume(scan, UpsampleOptions()).volume.voxels, baseline.volume.voxels)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_adaptation_is_discarded_when_validation_error_increases(thick_scan, monkeypatch):
    monkeypatch.setattr(adaptation, "_STEP_COUNT", 2)
    monkeypatch.setattr(adaptation, "_LEARNING_RATE", 0.01)
    result = pipeline.upsample_volume(thick_scan, UpsampleOptions(adapt=True))
    assert "did not help (-" in result.notices[0]
    assert result.label == "mlp-srgan (default)"
    assert np.array_equal(result.volume.voxels, pipeline.upsample_volume(thick_scan, UpsampleOptions()).volume.voxels)


@pytest.mark.parametrize("shape", [(2, 80, 80), (12, 30, 80), (3, 2, 2)])
def test_adaptation_is_skipped_for_small_scan(shape):
    assert (
        "too small"
        in pipeline.upsample_volume(make_axial_volume(np.ones(shape)), UpsampleOptions(adapt=True)).notices[0]
    )


def test_adapt_is_rejected_for_dictionary(thick_scan):
    with pytest.raises(ThinSliceError, match="adapt applies to mlp-srgan"):
        pipeline.upsample_volume(thick_scan, UpsampleOptions("dictionary", adapt=True))
