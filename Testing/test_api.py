"""Tests of the library API."""

import inspect
import pkgutil
import re
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from scans import make_textured_stack, tilt_volume, write_dicom

import thinslice
from thinslice import api, pipeline
from thinslice.io.files import write_volume
from thinslice.settings import UpsampleOptions


def test_output_type_matches_input_type(thick_scan, tmp_path):
    write_volume(scan := tilt_volume(thick_scan), path := tmp_path / "a.nii")
    expected = pipeline.upsample_volume(scan, UpsampleOptions(model="best")).volume
    image = nib.load(path)
    from_nibabel = thinslice.upsample(image, "mlp-srgan:best")
    channel_first = thinslice.upsample((image.get_fdata()[None], image.affine), model="best")
    assert channel_first[0].shape == (1, 64, 72, 48)
    thinslice.write(thinslice.upsample(path, "mlp-srgan:best"), tmp_path / "thin.nii")
    from_path = nib.load(tmp_path / "thin.nii")
    for voxels, affine in (
        channel_first,
        *((output.get_fdata(), output.affine) for output in (from_nibabel, from_path)),
    ):
        assert np.allclose(np.squeeze(voxels).T, expected.voxels, atol=0.05)
        assert np.allclose(affine, expected.grid.affine, atol=1e-3)


def test_every_keyword_is_annotated_and_documented():
    for function in (thinslice.upsample, thinslice.batch, thinslice.compare, thinslice.evaluate, thinslice.simulate):
        parameters = inspect.signature(function).parameters.values()
        assert all(parameter.annotation is not parameter.empty for parameter in parameters)
        assert all(
            f"    {parameter.name}: " in function.__doc__
            for parameter in parameters
            if parameter.default is not parameter.empty
        )
    with pytest.raises(thinslice.ThinSliceError, match="no option 'spaceing'"):
        thinslice.upsample("scan.nii", spaceing=1)


@pytest.mark.parametrize(
    ("function_name", "options_class"),
    [
        ("upsample", api._UpsampleArguments),
        ("upsample_with_uncertainty", api._UpsampleArguments),
        ("upsample_labels", api._UpsampleArguments),
        ("enlarge", api._EnlargeArguments),
        ("simulate", api._SimulationArguments),
        ("metrics", api._MetricArguments),
        ("compare", api._ComparisonArguments),
        ("batch", api._BatchArguments),
        ("evaluate", api._EvaluationArguments),
    ],
)
def test_signature_matches_options_class(function_name, options_class):
    parameters = inspect.signature(getattr(thinslice, function_name)).parameters.values()
    optional_parameters = [parameter for parameter in parameters if parameter.default is not parameter.empty]
    assert optional_parameters == list(inspect.signature(options_class).parameters.values())


def test_no_submodule_shadows_a_library_function():
    submodule_names = {module.name for module in pkgutil.iter_modules(thinslice.__path__)}
    assert "batching" in submodule_names
    assert submodule_names.isdisjoint(thinslice.__all__)


def test_manual_examples_without_torchio_or_monai_run(ground_truth, thick_scan, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for directory, volume in (("scans", thick_scan), ("fine", ground_truth)):
        Path(directory).mkdir()
        write_volume(volume, Path(directory, "a.nii.gz"))
    write_volume(thick_scan, Path("flair.nii.gz"))
    write_volume(ground_truth, Path("fine.nii.gz"))
    page = (Path(__file__).parents[1] / "docs" / "library.md").read_text()
    examples = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    # TorchIO and MONAI are not test dependencies, so their two examples are only compiled. The channel-first tuple
    # that both pass is covered by test_output_type_matches_input_type.
    scripts = [example for example in examples if not re.search("import (torchio|monai)", example)]
    assert len(examples) - len(scripts) == 2
    compile("\n".join(examples), "library.md", "exec")
    exec("\n".join(scripts), namespace := {})
    assert [row["status"] for row in namespace["rows"]] == ["done"]
    assert namespace["scores"].summary[-1]["gain"] > 1


@pytest.mark.parametrize("layout", ["p{}/flair.nii", "p{}/ms_flair.nii", "dicom"])
def test_evaluate_distinguishes_subjects_by_directory(ground_truth, tmp_path, layout):
    for index in range(2):
        volume = ground_truth.with_voxels(ground_truth.voxels + 9 * index)
        if layout == "dicom":
            write_dicom(volume, tmp_path / "in" / str(index), PatientID=str(index), SliceThickness=1)
        else:
            (path := tmp_path / "in" / layout.format(index)).parent.mkdir(parents=True)
            write_volume(volume, path)
    thinslice.evaluate(tmp_path / "in", tmp_path / "out", methods=["linear", "bspline"])
    assert ",2," in (tmp_path / "out" / "tests.csv").read_text().splitlines()[1]


def test_evaluate_does_not_apply_lesion_mask_to_another_subject(ground_truth, tmp_path):
    mask = np.zeros(ground_truth.voxels.shape, np.uint8)
    mask[20:22, 40:43, 20:23] = 1
    for name in ("p0", "p1"):
        (tmp_path / "in" / name).mkdir(parents=True)
        write_volume(ground_truth, tmp_path / "in" / name / "ms_flair.nii")
    write_volume(ground_truth.with_voxels(mask), tmp_path / "in" / "p0" / "ms_lesion.nii")
    result = thinslice.evaluate(tmp_path / "in", tmp_path / "out", methods=["bspline"], protocols=["4"], lesions=True)
    assert max(row["lesions"] for row in result.lesions if row["source"] == "real") == 1


def test_evaluate_propagates_cancelled(high_resolution_directory, tmp_path):
    def cancel_run(fraction):
        raise thinslice.Cancelled

    with pytest.raises(thinslice.Cancelled):
        thinslice.evaluate(high_resolution_directory, tmp_path, methods=["linear"], progress=cancel_run)


def test_series_selects_one_of_several_and_other_images_get_their_own_advice(tmp_path):
    scan = make_textured_stack()
    write_dicom(scan, tmp_path, series=2)
    write_dicom(scan.with_voxels(2 * scan.voxels), tmp_path, series=3)
    with pytest.raises(thinslice.ThinSliceError, match="pass series=NUMBER"):
        thinslice.upsample(tmp_path, "linear")
    first, second = (thinslice.upsample(tmp_path, "linear", series=series) for series in (2, "FLAIR 3"))
    assert second[16, 16, 15] == pytest.approx(2 * first[16, 16, 15])
    with pytest.raises(thinslice.ThinSliceError, match=r"pass thinslice\.read\(path, series=NUMBER\)"):
        thinslice.upsample(tmp_path, "linear", series=2, like=tmp_path)


def test_dir_lists_the_public_functions():
    assert set(thinslice.__all__) <= set(dir(thinslice))
