"""A scene of release 0.3.0 still opens, and the panels and the console keep that release's names."""

import inspect
import json

import pytest
import slicer
from fake_slicer.application import click_and_wait
from stored_release import (
    RELEASE_DIRECTORY,
    assert_contains_items,
    assert_contains_names,
    enter_release_copy,
    read_snapshot,
)

import thinslice

PANELS = read_snapshot("panels")
CONSOLE_PARAMETERS = read_snapshot("console")
PANEL_FIXTURES = {"MLPSRGANUpsample": "panel", "DictionarySR": "dictionary_panel"}
MODEL_PATH = RELEASE_DIRECTORY / "models" / "sliding.thinslice"
RESULT_NAME = "mlp-srgan estimate of scan (sliding)"
RESULT_ROLES = ["ThinSlice.Source", "ThinSlice.Metrics", "ThinSlice.Labels", "ThinSlice.Uncertainty"]
COMMON_OPTIONS = {"axis": "k", "thickness": 3, "profile": "auto", "spacing": 2, "factor": None}
COMMON_OPTIONS |= {"device": "cpu", "solver": "auto", "adapt": False, "as_scan": True}


@pytest.fixture(params=PANEL_FIXTURES)
def panel_and_names(request):
    return request.getfixturevalue(PANEL_FIXTURES[request.param]), PANELS[request.param]


def open_stored_scene():
    assert slicer.mrmlScene.ReadFromMRB(str(RELEASE_DIRECTORY / "scene.mrb"), True)


def get_node(name):
    node = slicer.mrmlScene.GetFirstNodeByName(name)
    assert node, f"the scene has no node {name!r}"
    return node


def get_column_titles(table):
    return [table.GetColumnName(index) for index in range(table.GetNumberOfColumns())]


def test_panel_keeps_parameter_names_selectors_and_combo_box_texts(panel_and_names):
    panel, names = panel_and_names
    parameter_node = panel.logic.getParameterNode()
    assert_contains_names(parameter_node.GetParameterNamesAsCommaSeparatedList().split(","), names["parameters"])
    for name in names["selectors"]:
        assert getattr(panel.ui, name).objectName == name
    for name, texts in names["combo_boxes"].items():
        for text in texts:
            getattr(panel.ui, name).currentText = text
            assert parameter_node.GetParameter(name) == text


def test_stored_scene_restores_widget_values(panel_and_names):
    panel, names = panel_and_names
    open_stored_scene()
    for name, properties in names["saved_values"].items():
        assert {key: getattr(getattr(panel.ui, name), key) for key in properties} == properties, name


def test_stored_scene_restores_selections_results_and_tables(panel, tmp_path):
    open_stored_scene()
    for selector, node_name in {"inputVolume": "scan", "labelsNode": "lesions", "referenceVolume": "truth"}.items():
        assert getattr(panel.ui, selector).currentNode() is get_node(node_name)
    parameter_node = panel.logic.getParameterNode()
    assert [parameter_node.GetParameter(f"compare {name}") for name in ("linear", "bspline")] == ["True", "False"]
    assert parameter_node.GetNodeReference("shownTable") is get_node("scan comparison")
    assert parameter_node.GetNodeReference("batchTable") is get_node("ThinSlice batch")
    assert "bicubic" in panel.ui.figures.text

    result = get_node(RESULT_NAME)
    assert panel.logic.table(result) is get_node(f"{RESULT_NAME} metrics")
    assert panel.logic.uncertainty(result) is get_node(f"{RESULT_NAME} uncertainty")
    assert panel.logic.labels(result).IsA("vtkMRMLLabelMapVolumeNode")
    panel.logic.export_file(result, tmp_path / "export.nrrd", reformat="coronal", slab=2)
    provenance = json.loads(thinslice.read(tmp_path / "export.nrrd").GetMetaData("ThinSlice"))["ThinSlice"]
    assert_contains_items(provenance, {"version": "0.3.0", "model": "sliding", "thickness": 3.5, "slab": 2})


def test_comparison_uses_the_layout_id_of_the_stored_scene(panel):
    open_stored_scene()
    stored_layout_id = slicer.app.layoutManager().layout
    slicer.app.layoutManager().setLayout(slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView)
    panel.ui.modelFile.currentPath = str(MODEL_PATH)
    click_and_wait(panel, panel.ui.compareButton)
    assert slicer.app.layoutManager().layout == stored_layout_id == 74_105
    assert int(slicer.util.settingsValue("ThinSlice/UsersLayout", 0)) == slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView


def test_new_result_keeps_attributes_references_and_column_titles(panel):
    open_stored_scene()
    stored_result = get_node(RESULT_NAME)
    result = panel.logic.process(
        get_node("scan"),
        **COMMON_OPTIONS,
        **{"method": "mlp-srgan", "model": MODEL_PATH, "voxel": None, "reformat": None, "slab": None},
        **{"stacks": [], "like": None, "align": False, "reference": get_node("truth"), "labels": get_node("lesions")},
        uncertainty=True,
        progress=lambda fraction: None,
    )
    assert_contains_names(result.GetAttributeNames(), stored_result.GetAttributeNames())
    assert_contains_names((role for role in RESULT_ROLES if result.GetNodeReference(role)), RESULT_ROLES)
    assert panel.logic.uncertainty(result).GetAttribute("ThinSlice.Uncertainty")
    actual, expected = (json.loads(node.GetAttribute("ThinSlice.Provenance")) for node in (result, stored_result))
    assert_contains_names(actual, expected)
    assert_contains_names(actual["ThinSlice"], expected["ThinSlice"])
    assert_contains_names(*(get_column_titles(panel.logic.table(node)) for node in (result, stored_result)))


@pytest.mark.parametrize("module_name", CONSOLE_PARAMETERS)
def test_logic_keeps_its_methods_and_parameter_order(scene, module_name):
    logic = getattr(__import__(module_name), f"{module_name}Logic")()
    for method_name, expected in CONSOLE_PARAMETERS[module_name].items():
        assert list(inspect.signature(getattr(logic, method_name)).parameters)[: len(expected)] == expected


def test_console_comparisons_keep_their_keywords_and_attributes(panel):
    open_stored_scene()
    scan = get_node("scan")
    reference = get_node("truth")
    assert panel.logic.plan(scan, like=None, **COMMON_OPTIONS)
    figure_options = {"html": "", "figure": "", "point": (), "plane": None}
    comparison = panel.logic.compare(
        scan, methods=["linear"], like=None, reference=reference, others=[], **figure_options, **COMMON_OPTIONS
    )
    assert len(comparison.volumes) == len(comparison.differences) == 1
    assert_contains_names(get_column_titles(comparison.table), get_column_titles(get_node("scan comparison")))
    wide_scan = slicer.util.loadVolume(str(RELEASE_DIRECTORY / "stacks" / "axial.nii.gz"), {"name": "wide scan"})
    check = panel.logic.self_check(wide_scan, methods=["linear"], html="", device="cpu")
    assert all(node.IsA("vtkMRMLScalarVolumeNode") for node in (check.volumes[0], check.reference))
    assert check.table.IsA("vtkMRMLTableNode")


def test_console_studies_keep_their_keywords(panel, tmp_path, monkeypatch):
    enter_release_copy(tmp_path, monkeypatch)
    table = panel.logic.batch(
        "scans/dicom", "batches/dicom", method="linear", format="dicom", reformat="coronal", slab=4, scheduler=""
    )
    assert get_column_titles(table)[:4] == ["Scan", "Status", "Output", "Message"]
    assert table.GetCellText(0, 1) == "up to date"
    with pytest.raises(thinslice.ThinSliceError, match="absent-directory"):  # keywords are validated before paths
        panel.logic.evaluate(
            "absent-directory", "scores", methods=["linear"], protocols=["4"], fold_models=[], noise=0, lesions=False
        )


@pytest.mark.parametrize(
    ("widget_name", "key"),
    [("interpreter", "ThinSlice/Interpreter"), ("trainingPython", "ThinSlice/TrainingInterpreter")],
)
def test_interpreter_is_stored_under_its_settings_key(panel, tmp_path, widget_name, key):
    widget = getattr(panel.ui, widget_name)
    widget.currentPath = str(tmp_path / "python")
    stored_path = slicer.util.settingsValue(key, "")
    widget.currentPath = ""
    assert stored_path == str(tmp_path / "python")
