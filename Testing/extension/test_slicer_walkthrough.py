"""The clinician's walk-through in both panels, with two patients loaded from DICOM."""

import sys

import numpy as np
import pytest
import slicer
from fake_slicer import modules
from fake_slicer.application import (
    click_and_wait,
    click_button,
    close_panel,
    dialog_log,
    load_volume,
    open_panel,
    qSlicerScriptedLoadableModule,
    unwrap_proxy,
    wait_until,
)
from fake_slicer.proxy import wrap_in_proxy
from in_slicer import (
    get_background_node,
    get_result_nodes,
    get_slice_widget,
    press_key,
    read_method_names,
    read_metrics_table,
)
from scans import reorder_axes, write_dicom

import DictionarySR
import MLPSRGANUpsample
from thinslice import ThinSliceError
from thinslice.extension import exporting
from thinslice.extension.export_protocol import ExportProtocol
from thinslice.extension.scene import folders, identity, nodes, reading_views
from thinslice.io.files import write_volume
from thinslice.volumes.simulation import simulate_thick_slices
from thinslice.volumes.slice_model import SliceModel

FLAIR_TAGS = {"EchoTime": 120, "InversionTime": 2500, "RepetitionTime": 9000, "SliceThickness": 4}
T1_TAGS = {"EchoTime": 9, "RepetitionTime": 500, "SeriesDescription": "T1"}


@pytest.fixture(scope="module")
def coronal_scan(ground_truth):
    return simulate_thick_slices(reorder_axes(ground_truth, (1, 0, 2), [0]), SliceModel(4, 4, "gaussian"), "k")


@pytest.fixture
def load_series(scene, tmp_path):
    def load(volume, name, patient, **tags):
        directory = tmp_path / f"{patient} {name}"
        tags = FLAIR_TAGS | {"PatientName": patient, "PatientID": f"ID{patient}", "StudyInstanceUID": "1.2.3"} | tags
        write_dicom(volume, directory, **tags)
        node = load_volume(directory, name)
        slicer.app.processEvents()
        return node

    return load


def list_offered_planes(panel):
    return [*panel.ui.otherPlanes.checkedNodes(), *panel.ui.otherPlanes.uncheckedNodes()]


def configure_destination(address):
    settings = sys.modules["qt"].QSettings()
    settings.setValue("DICOM/Send/URL", address)
    settings.setValue("DICOM/Send/AETitle", "PACS")


@pytest.mark.parametrize("module", [MLPSRGANUpsample, DictionarySR])
def test_walkthrough_from_loading_to_pacs(scene, module, load_series, thick_scan, coronal_scan):
    name = module.__name__
    getattr(module, name)(wrap_in_proxy(qSlicerScriptedLoadableModule())).setup()
    panel = open_panel(getattr(module, f"{name}Widget"))
    ui = panel.ui
    other_scan = load_series(thick_scan.with_voxels(thick_scan.voxels[:4] + 500), "FLAIR B", "B")
    scan = load_series(thick_scan, "FLAIR", "A")
    coronal = load_series(coronal_scan, "coronal", "A")
    assert ui.inputVolume.currentNode() is scan
    assert ui.patientLabel.text.startswith("A (IDA), series FLAIR")
    assert list(ui.otherPlanes.checkedNodes()) == list_offered_planes(panel) == [coronal]
    assert ui.purpose.currentText.startswith("Faithful, about ")

    click_button(ui.applyButton)
    statuses = set()
    wait_until(lambda: statuses.add(ui.statusLabel.text) or panel.runner.job is None)
    assert any(text.startswith("Fusing the planes, about ") and text.endswith(" left.") for text in statuses)
    assert ui.summaryLabel.text == "In model range; agrees with its slices."
    assert "\N{DOWNWARDS ARROW}" not in ui.figures.text
    (result,) = get_result_nodes()

    press_key("n")
    assert [get_background_node(get_slice_widget(view)) for view in reading_views.VIEW_NAMES] == [scan, result, result]
    assert ui.cursorLabel.text == "The cursor is on an acquired slice."

    for method, checkbox in panel.compare.method_checkboxes.items():
        checkbox.checked = method == panel.logic.method
    click_and_wait(panel, ui.compareButton)
    assert get_result_nodes() == [result]
    assert read_method_names(panel) == [f"{panel.logic.method} (default), 2 stacks"]

    configure_destination(modules.FAKE_PACS_ADDRESS)
    ui.exportPlane.currentText = "coronal and sagittal"
    ui.exportSlab.text = "8"
    for button in (ui.toDatabase, ui.sendSeries, ui.saveProtocolButton):
        click_button(button)
    configure_destination("127.0.0.1:9")  # a later, unrelated transfer does not redirect the protocol
    assert ui.protocolLabel.text == "coronal and sagittal, 8 mm, to the database, sent to PACS at 127.0.0.1:11112"
    modules.received_datasets.clear()
    click_and_wait(panel, ui.protocolButton)
    datasets = [dataset for _, dataset in modules.received_datasets]
    assert len(datasets) == 72 // 8 + 64 // 8
    assert len({dataset.SeriesInstanceUID for dataset in datasets}) == 2
    assert {(title, dataset.PatientID) for title, dataset in modules.received_datasets} == {("PACS", "IDA")}
    assert all(slicer.dicomDatabase.fileForInstance(dataset.SOPInstanceUID) for dataset in datasets)

    assert not modules.open_context_menu(result)
    modules.open_context_menu(other_scan)[getattr(module, f"{name}SubjectHierarchyPlugin").action_text].trigger()
    wait_until(lambda: panel.runner.job is None)
    assert [identity.get_patient_name(node) for node in get_result_nodes()] == ["A (IDA)", "B (IDB)"]
    assert ui.protocolButton.enabled
    ui.exportVolume.setCurrentNode(result)
    assert not ui.protocolButton.enabled

    close_panel(panel)
    scene.Clear(0)
    panel = open_panel(getattr(module, f"{name}Widget"))
    assert panel.ui.protocolLabel.text.startswith("coronal and sagittal, 8 mm")
    click_button(panel.ui.deleteProtocolButton)
    assert not panel.ui.protocolButton.visible
    close_panel(panel)


def test_other_planes_offers_only_acquired_stacks_of_study_and_contrast(
    panel, load_series, thick_scan, coronal_scan, ground_truth
):
    other_patient = load_series(coronal_scan, "coronal", "B")
    load_series(coronal_scan, "earlier", "A", StudyInstanceUID="1.2.5")
    load_series(coronal_scan, "T1", "A", **T1_TAGS)
    load_series(coronal_scan, "reformat", "A", ImageType=["DERIVED", "SECONDARY", "MPR"])
    load_series(ground_truth, "isotropic", "A")
    repeat = load_series(thick_scan, "repeat", "A")
    scan = load_series(thick_scan, "FLAIR", "A")
    coronal = load_series(coronal_scan, "coronal", "A")
    panel.ui.inputVolume.setCurrentNode(scan)
    assert list_offered_planes(panel) == [coronal, repeat]
    assert list(panel.ui.otherPlanes.checkedNodes()) == [coronal]
    panel.ui.otherPlanes.uncheck(coronal)
    nodes.add_volume(thick_scan, "of no study")
    slicer.app.processEvents()
    assert list(panel.ui.otherPlanes.uncheckedNodes()) == [repeat, coronal]
    for keyword in ("like", "reference", "labels", "mask"):
        with pytest.raises(ThinSliceError, match=r"is of another patient, B \(IDB\)"):
            panel.logic.start(scan, **{keyword: other_patient})


def test_file_names_decide_which_planes_are_offered_and_proposed(panel, thick_scan, coronal_scan, tmp_path):
    def load_file(volume, name):
        write_volume(volume, tmp_path / f"{name}.nii")
        node = load_volume(tmp_path / f"{name}.nii", name)
        slicer.app.processEvents()
        return node

    for name in ("sub-2_acq-cor_FLAIR", "sub-1_acq-cor_T1w"):
        load_file(coronal_scan, name)
    unknown = load_file(coronal_scan, "image")
    scan = load_file(thick_scan, "sub-1_acq-ax_FLAIR")
    coronal = load_file(coronal_scan, "sub-1_acq-cor_FLAIR")
    assert panel.ui.inputVolume.currentNode() is scan
    assert list(panel.ui.otherPlanes.checkedNodes()) == [coronal]
    assert list(panel.ui.otherPlanes.uncheckedNodes()) == [unknown]


def test_failed_or_cancelled_send_reports_what_was_sent(panel, load_series, thick_scan, tmp_path):
    ui = panel.ui
    result = panel.logic.process(load_series(thick_scan, "FLAIR", "A"), method="linear")
    ui.exportVolume.setCurrentNode(result)
    ui.dicomFolder.currentPath = str(tmp_path / "out")
    click_button(ui.sendSeries)
    click_and_wait(panel, ui.exportButton)
    assert "Slicer has no DICOM destination" in dialog_log.errors.pop()
    configure_destination("127.0.0.1:9")
    click_and_wait(panel, ui.exportButton)
    assert "failed after 0 of 48 images" in dialog_log.errors.pop()
    configure_destination(modules.FAKE_PACS_ADDRESS)
    modules.received_datasets.clear()
    click_button(ui.exportButton)
    wait_until(lambda: modules.received_datasets)
    click_button(ui.cancelButton)
    assert ui.statusLabel.text.endswith(f"Cancelled after sending {len(modules.received_datasets)} of 48 images.")
    with pytest.raises(ThinSliceError, match="No protocol is saved"):
        panel.logic.export_protocol(result)
    exporting.save_protocol(ExportProtocol(["axial", "coronal"], format="nrrd", output_directory=str(tmp_path)))
    assert panel.logic.export_protocol(result).startswith("Wrote estimate-axial.nrrd and estimate-coronal.nrrd in")


def test_results_share_one_folder_and_comparison_reuses_only_unchanged_result(panel, scene, load_series, thick_scan):
    ui, logic = panel.ui, panel.logic
    other_result = logic.process(load_series(thick_scan, "FLAIR B", "B"), method="linear")
    scan = load_series(thick_scan, "FLAIR", "A")
    result = logic.process(scan, method="linear")
    assert logic.compare(scan, ["linear"]).volumes == [result]
    assert logic.compare(scan, ["linear"], factor=2).volumes != [result]
    slicer.util.arrayFromVolume(result)[0] = 0
    slicer.util.arrayFromVolumeModified(result)
    assert logic.compare(scan, ["linear"]).volumes != [result]

    click_and_wait(panel, ui.applyButton)
    for method, checkbox in panel.compare.method_checkboxes.items():
        checkbox.checked = method in ("linear", "mlp-srgan")
    click_and_wait(panel, ui.checkButton)
    gain_db = float(read_metrics_table(panel)[1][2])
    assert ui.summaryLabel.text == (
        f"mlp-srgan (default): in model range; agrees with its slices; Check: {gain_db:+.1f} dB over interpolation."
    )
    hierarchy = scene.GetSubjectHierarchyNode()
    outputs = [*slicer.util.getNodesByClass("vtkMRMLVolumeNode"), *slicer.util.getNodesByClass("vtkMRMLTableNode")]
    parents = {hierarchy.GetItemParent(hierarchy.GetItemByDataNode(node)) for node in outputs}
    scans = (scan, other_result.GetNodeReference(nodes.SOURCE_REFERENCE))
    assert parents == {*map(folders.find_result_folder, scans), *map(identity.get_study_item, scans)}
    assert hierarchy.GetItemName(folders.find_result_folder(scan)) == "FLAIR results"


def test_purpose_selects_model_and_measured_run_calibrates_time(panel, load_series, thick_scan, monkeypatch):
    ui = panel.ui
    scan = load_series(thick_scan, "FLAIR", "A")
    monkeypatch.setattr("thinslice.extension.run_time._SECONDS_PER_OUTPUT_VOXEL", 600 / (48 * 72 * 64))
    unwrap_proxy(ui.purpose).activated.emit(2)
    assert (ui.model.currentText, ui.purpose.currentText) == ("sharp", "Sharp-looking, about 10 min")
    ui.model.currentText = "default"
    region = np.pad(np.ones((12, 40, 64), np.uint8), [(0, 0), (32, 0), (0, 0)])
    ui.maskVolume.setCurrentNode(nodes.add_volume(thick_scan.with_voxels(region), "brain", nodes.LABEL_MAP_CLASS))
    ui.thickness.text = "1"
    click_and_wait(panel, ui.applyButton)
    assert ui.purpose.currentText.startswith("Faithful, about ")
    assert ui.purpose.currentText.endswith(" s")
    assert "Outside model range" in ui.summaryLabel.text
    voxels = slicer.util.arrayFromVolume(get_result_nodes()[0])
    assert slicer.util.arrayFromVolume(scan)[:, :32].any()
    assert np.ptp(voxels[:, :32]) == 0
