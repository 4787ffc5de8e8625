"""The logic on real MRML nodes, as Slicer's console uses it."""

import re
from dataclasses import replace
from pathlib import Path

import nibabel as nib
import numpy as np
import pydicom
import pytest
import slicer
import vtk
from fake_slicer.application import install, load_volume
from scans import assert_same_in_world, tilt_volume, write_dicom

install()

import MLPSRGANUpsample
from thinslice import Cancelled, ThinSliceError
from thinslice.extension.scene import nodes
from thinslice.io.files import read_volume, write_volume
from thinslice.volumes.volume import NiftiTransforms, VolumeMetadata


@pytest.fixture
def logic(scene):
    return MLPSRGANUpsample.MLPSRGANUpsampleLogic()


def add_translation(scene, translation_mm):
    transform = scene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
    matrix = np.eye(4)
    matrix[0, 3] = translation_mm
    transform.SetMatrixTransformToParent(slicer.util.vtkMatrixFromArray(matrix))
    return transform


def test_result_inherits_scan_transform_and_study(logic, scene, thick_scan):
    scan = nodes.add_volume(thick_scan, "FLAIR")
    hierarchy = scene.GetSubjectHierarchyNode()
    scan.SetAndObserveTransformNodeID(add_translation(scene, 5).GetID())
    study = hierarchy.CreateStudyItem(hierarchy.GetSceneItemID(), "study")
    hierarchy.CreateItem(study, scan)
    result = logic.process(scan, spacing=2.0)
    assert result.GetSpacing() == (1, 1, 2)
    assert result.GetTransformNodeID() == scan.GetTransformNodeID()
    assert hierarchy.GetItemParent(hierarchy.GetItemParent(hierarchy.GetItemByDataNode(result))) == study
    assert logic.process(scan, result, method="linear") is result
    assert result.GetSpacing() == (1, 1, 1)
    assert scene.GetNumberOfNodesByClass("vtkMRMLTableNode") == 1


def test_process_accounts_for_different_linear_transforms(logic, scene, thick_scan, ground_truth):
    scan = nodes.add_volume(thick_scan, "FLAIR")
    origin = ground_truth.origin + np.array([5, 0, 0])
    translated = nodes.add_volume(type(ground_truth)(ground_truth.voxels, origin, ground_truth.axis_vectors), "T1")
    translated.SetAndObserveTransformNodeID(add_translation(scene, 5).GetID())
    result = logic.process(scan, like=translated, reference=translated)
    assert nodes.get_node_grid(result).matches_grid(ground_truth.grid)
    assert logic.table(result).GetTable().GetColumnByName("SSIM").GetValue(1) > 0.85


def test_process_applies_a_label_map_as_mask(logic, scene, thick_scan):
    scan = nodes.add_volume(thick_scan, "FLAIR")
    region = np.pad(np.ones((12, 40, 40), np.uint8), [(0, 0), (32, 0), (0, 24)])
    mask = nodes.add_volume(thick_scan.with_voxels(region), "brain", nodes.LABEL_MAP_CLASS)
    masked, unmasked = (
        slicer.util.arrayFromVolume(logic.process(scan, method="linear", mask=node)) for node in (mask, None)
    )
    assert np.allclose(masked, unmasked * region[0])
    with pytest.raises(ThinSliceError, match="mask must be a volume"):
        logic.process(scan, mask=scene.AddNewNodeByClass("vtkMRMLSegmentationNode"))


@pytest.mark.parametrize("acquisition_type", ["2D", "3D"])
def test_node_has_the_acquisition_type_and_passes_of_its_files(scene, thick_scan, tmp_path, acquisition_type):
    paths = write_dicom(
        thick_scan, tmp_path, MRAcquisitionType=acquisition_type, AcquisitionTime=lambda index: f"10{index % 3:02}00"
    )
    node = scene.AddNewNodeByClass(nodes.SCALAR_VOLUME_CLASS)
    nodes.write_node_volume(node, read_volume(tmp_path))
    node.RemoveAttribute("ThinSlice.SliceThickness")
    node.AddDefaultStorageNode(str(paths[0]))
    for path in paths[1:]:
        node.GetStorageNode().AddFileName(str(path))
    for _ in range(2):  # from the files, then from the node's attributes
        header = nodes.read_node_scan(node).header
        assert (header.is_3d, header.pass_count) == (acquisition_type == "3D", 3)


def test_nonlinear_transform_is_preserved_with_warning(logic, scene, thick_scan, ground_truth, caplog):
    scan = nodes.add_volume(thick_scan, "FLAIR")
    warp = scene.AddNewNodeByClass("vtkMRMLTransformNode")
    warp.SetAndObserveTransformToParent(vtk.vtkThinPlateSplineTransform())
    scan.SetAndObserveTransformNodeID(warp.GetID())
    assert logic.process(scan, method="linear").GetParentTransformNode() is warp
    assert "non-linear transform" in caplog.text
    with pytest.raises(ThinSliceError, match="one is not linear"):
        logic.process(scan, like=nodes.add_volume(ground_truth, "T1"))


def test_process_rejects_invalid_input_nodes_and_unknown_model(logic, scene, thick_scan):
    cases = {
        "No volume was given": None,
        "holds no voxels": scene.AddNewNodeByClass(nodes.SCALAR_VOLUME_CLASS),
        "is a label map": scene.AddNewNodeByClass(nodes.LABEL_MAP_CLASS),
        "Not a grey-scale volume": scene.AddNewNodeByClass("vtkMRMLVectorVolumeNode"),
    }
    for message, node in cases.items():
        with pytest.raises(ThinSliceError, match=message):
            logic.process(node)
    with pytest.raises(ThinSliceError, match="No such model"):
        logic.process(nodes.add_volume(thick_scan, "FLAIR"), model="none")


def test_progress_callback_can_cancel(logic, scene, thick_scan):
    def cancel_job(progress_fraction):
        raise Cancelled

    with pytest.raises(Cancelled):
        logic.process(nodes.add_volume(thick_scan, "FLAIR"), progress=cancel_job)
    assert scene.GetNumberOfNodesByClass(nodes.SCALAR_VOLUME_CLASS) == 1


def test_label_map_and_overlapping_segments_are_resampled(logic, scene, thick_scan):
    scan = nodes.add_volume(thick_scan, "FLAIR")
    masks = np.zeros((2, *thick_scan.voxels.shape), np.uint8)
    masks[0, 3:7, 10:30, 10:30] = masks[1, 5:9, 20:40, 20:45] = 1
    label_map = nodes.add_volume(thick_scan.with_voxels(5 * masks[0]), "labels", nodes.LABEL_MAP_CLASS)
    resampled_labels = logic.labels(logic.process(scan, method="linear", labels=label_map))
    assert slicer.util.arrayFromVolume(resampled_labels).sum() == pytest.approx(20 * masks[0].sum(), rel=0.03)

    segmentation = scene.AddNewNodeByClass("vtkMRMLSegmentationNode")
    for name, mask in zip("ab", masks, strict=True):
        node = nodes.add_volume(thick_scan.with_voxels(mask), name, nodes.LABEL_MAP_CLASS)
        image = slicer.vtkSlicerSegmentationsModuleLogic.CreateOrientedImageDataFromVolumeNode(node)
        clip = vtk.vtkImageConstantPad()  # segments are stored cropped
        clip.SetInputData(image)
        clip.SetOutputWholeExtent(5, 50, 8, 45, 2, 9)
        clip.Update()
        image.SetExtent(clip.GetOutput().GetExtent())
        image.GetPointData().SetScalars(clip.GetOutput().GetPointData().GetScalars())
        segmentation.AddSegmentFromBinaryLabelmapRepresentation(image, name, [1, 0, 0], name)
    result = logic.process(scan, method="linear", labels=segmentation)
    for name, mask in zip("ab", masks, strict=True):
        upsampled_mask = slicer.util.arrayFromSegmentInternalBinaryLabelmap(logic.labels(result), name)
        assert upsampled_mask.shape == (48, 72, 64)
        assert (upsampled_mask != mask.repeat(4, 0)).sum() < 0.25 * 4 * mask.sum()


def test_dicom_scan_provides_thickness_and_exports_derived_series(logic, thick_scan, tmp_path):
    write_dicom(thick_scan, tmp_path / "in")
    scan = load_volume(tmp_path / "in")
    assert logic.plan(scan).slice_model.thickness == 3
    logic.export_dicom(result := logic.process(scan), tmp_path / "out")
    assert_same_in_world(nodes.read_node_volume(result), read_volume(tmp_path / "out"), 1e-3)
    assert "Upsampled by ThinSlice" in pydicom.dcmread(tmp_path / "out" / "0001.dcm").DerivationDescription
    with pytest.raises(ThinSliceError, match="was not loaded from one"):
        logic.export_dicom(logic.process(nodes.add_volume(thick_scan, "plain"), method="linear"), tmp_path / "other")


def test_export_rejects_nonlinear_or_hardened_transform(logic, scene, thick_scan, tmp_path):
    write_dicom(thick_scan, tmp_path / "in")
    scan = load_volume(tmp_path / "in")
    warp = scene.AddNewNodeByClass("vtkMRMLTransformNode")
    warp.SetAndObserveTransformToParent(vtk.vtkThinPlateSplineTransform())
    scan.SetAndObserveTransformNodeID(warp.GetID())
    result = logic.process(scan, method="linear")
    for export, name in ((logic.export_dicom, "out"), (logic.export_file, "out.nii")):
        with pytest.raises(ThinSliceError, match="non-linear transform"):
            export(result, tmp_path / name)
    scan.SetAndObserveTransformNodeID(add_translation(scene, 3.3).GetID())
    logic.export_dicom(logic.process(scan, method="linear"), tmp_path / "unmoved")
    assert read_volume(tmp_path / "unmoved").origin[:2] == pytest.approx(thick_scan.origin[:2])
    scan.HardenTransform()
    with pytest.raises(ThinSliceError, match="was moved"):
        logic.export_dicom(logic.process(scan, method="linear"), tmp_path / "out")
    assert not list(tmp_path.glob("out*"))


def test_monochrome1_export_matches_cli(logic, thick_scan, tmp_path, run_cli):
    inverted = thick_scan.with_voxels(4000 - thick_scan.voxels)
    write_dicom(inverted, tmp_path / "in", PhotometricInterpretation="MONOCHROME1", PixelRepresentation=0)
    run_cli("upsample", tmp_path / "in", tmp_path / "by-command", "--dicom", "--method", "linear")
    logic.export_dicom(logic.process(load_volume(tmp_path / "in"), method="linear"), tmp_path / "out")
    assert_same_in_world(read_volume(tmp_path / "by-command"), read_volume(tmp_path / "out"), 1e-3)


@pytest.mark.parametrize("suffix", [".nrrd", ".mha", ".nii.gz"])
def test_simulated_file_thickness_and_result_match_cli(logic, ground_truth, tmp_path, run_cli, suffix):
    write_volume(ground_truth, tmp_path / "fine.nii")
    run_cli(
        "simulate", tmp_path / "fine.nii", thick_scan_path := tmp_path / f"thick{suffix}", "--thickness", 3, "--gap", 2
    )
    run_cli("upsample", thick_scan_path, tmp_path / "thin.nii", "--reformat", "coronal", "--slab", 3)
    scan = load_volume(thick_scan_path)
    assert logic.plan(scan).slice_model.thickness == 3
    result = logic.process(scan, reformat="coronal", slab=3)
    assert_same_in_world(read_volume(tmp_path / "thin.nii"), nodes.read_node_volume(result), 1e-4)


def test_unsupported_option_is_rejected(logic, thick_scan, high_resolution_directory, tmp_path):
    with pytest.raises(ThinSliceError, match="solver applies to dictionary"):
        logic.process(nodes.add_volume(thick_scan, "FLAIR"), solver="lasso")
    with pytest.raises(ThinSliceError, match="adapt applies to mlp-srgan"):
        logic.evaluate(high_resolution_directory, tmp_path, methods=["bspline"], adapt=True)


def test_thickness_is_read_from_sidecar(logic, thick_scan_file):
    thick_scan_file.with_suffix(".json").write_text('{"SliceThickness": 3.2}')
    assert logic.plan(load_volume(thick_scan_file)).slice_model.thickness == 3.2


def test_documented_console_scripts_run(scene, thick_scan, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("scans").mkdir()
    write_volume(thick_scan, Path("scans", "a.nii.gz"))
    scripts = re.findall(
        r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs" / "slicer.md").read_text(), re.DOTALL
    )
    assert scripts
    exec("\n".join(scripts), {"slicer": slicer})
    assert read_volume(Path("thin", "a_thin.nii.gz")).voxels.shape == (48, 72, 64)


@pytest.mark.parametrize("form_codes", [(1, 1), (2, 1), (1, 2), (0, 1), (2, 0), (0, 0)])
def test_cli_output_overlays_scan_for_each_sform_and_qform_code(scene, run_cli, thick_scan, tmp_path, form_codes):
    affine = tilt_volume(thick_scan).grid.affine
    image = nib.Nifti1Image(thick_scan.voxels.T, None)
    image.set_qform(nib.affines.from_matvec(np.eye(3), [8, 5, 0]) @ affine, form_codes[1])
    image.set_sform(affine, form_codes[0])
    nib.save(image, tmp_path / "in.nii")
    run_cli("upsample", tmp_path / "in.nii", tmp_path / "out.nii", "--method=linear")
    scan, result = (nodes.get_node_grid(load_volume(tmp_path / name)) for name in ("in.nii", "out.nii"))
    assert result.matches_grid(scan.reslice_axis(0, 48, 1))


def test_comparison_reports_that_another_tool_was_rescaled(logic, thick_scan, ground_truth):
    other = nodes.add_volume(ground_truth.with_voxels(3 * ground_truth.voxels), "other tool")
    comparison = logic.compare(nodes.add_volume(thick_scan, "FLAIR"), ["linear"], others=[other])
    assert "other tool was on another intensity scale" in comparison.report


def test_template_keeps_the_sform_code_of_its_file(scene, thick_scan, tmp_path):
    write_volume(replace(thick_scan, header=VolumeMetadata(forms=NiftiTransforms(4, 4))), tmp_path / "mni.nii.gz")
    node = load_volume(tmp_path / "mni.nii.gz")
    assert nodes.read_node_like(node, node).header.forms.sform_code == 4
