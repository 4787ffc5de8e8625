"""Sections specific to DictionarySR: mode, training and parameter search."""

from typing import Any

import slicer

from ...errors import ThinSliceError
from ...methods.dictionary.validation import require_task
from ...models.dictionary_recipe import DictionaryRecipe
from ...models.model_file import MODEL_SUFFIX, load_dictionary
from ...pipeline.enlargement import plan_enlargement
from ...settings import EnlargeOptions, get_option_specs
from ..run_time import Workload
from ..scene import nodes, views
from ..scene.results import ResultNodes
from ..scene.search_plots import SearchNodes
from ..worker.jobs import Job
from . import controls
from .interfaces import SectionHost

_FACTORS_BY_MODE = {"Thin slices": None, "In-plane x2": 2, "In-plane x4": 4}


def _get_factor(ui: Any) -> int | None:
    return _FACTORS_BY_MODE[ui.mode.currentText]


def _get_recipe_name(ui: Any) -> str:
    return f"paper-x{_get_factor(ui)}" if _get_factor(ui) else "quick"


class ModeSection:
    """The mode selector above Apply. It replaces the Apply action, and delegates to it in thin-slice mode."""

    def __init__(self, panel: SectionHost) -> None:
        self._panel = panel
        ui = self._ui = panel.load_ui("DictionaryMode", panel.ui.methodControls.layout())
        ui.mode.addItems(list(_FACTORS_BY_MODE))
        panel.binding.bind_widgets(ui.mode)
        panel.advanced.bind_option_widgets()
        panel.runner.connect_button(ui.atomsButton, self._show_atoms)
        self._upsample_action = panel.main_section.apply_action
        panel.main_section.apply_action = self

    def _get_options(self) -> dict[str, Any]:
        options = self._panel.advanced.get_options() | {"factor": _get_factor(self._ui)}
        return {name: value for name, value in options.items() if name in get_option_specs(EnlargeOptions)}

    def describe(self) -> str:
        """Return the plan of the selected mode as text, or raise ThinSliceError if it cannot run."""
        ui = self._ui
        if not _get_factor(ui):
            require_task(load_dictionary(self._panel.advanced.get_model()), "slices")
            return self._upsample_action.describe()
        unsupported_nodes = (
            ui.likeVolume.currentNode(),
            ui.labelsNode.currentNode(),
            ui.maskVolume.currentNode(),
            *ui.otherPlanes.checkedNodes(),
        )
        if any(unsupported_nodes) or ui.uncertainty.checked:
            raise ThinSliceError(
                "In-plane enlargement takes no other planes, grid, labels, mask or uncertainty. Clear them."
            )
        return plan_enlargement(
            nodes.get_node_grid(ui.inputVolume.currentNode()), EnlargeOptions(**self._get_options())
        ).describe()

    def get_workload(self) -> Workload | None:
        """Return the workload of thin-slice mode, or None in an in-plane mode."""
        return None if _get_factor(self._ui) else self._upsample_action.get_workload()

    def start_job(self) -> Job[ResultNodes]:
        """Start upsampling or in-plane enlargement, according to the mode."""
        ui = self._ui
        if not _get_factor(ui):
            return self._upsample_action.start_job()
        volumes = (selector.currentNode() for selector in (ui.inputVolume, ui.outputVolume, ui.referenceVolume))
        return self._panel.logic.start_enlarge(*volumes, **self._get_options())

    def _show_atoms(self) -> None:
        model = self._panel.advanced.get_model()
        node = self._panel.logic.atoms(
            _get_recipe_name(self._ui) if _get_factor(self._ui) and model == "default" else model
        )
        node.GetDisplayNode().SetInterpolate(0)
        views.show_in_default_orientation(node)


class DictionaryTrainingSection:
    """Widgets for dictionary training, initialized from the selected mode's recipe."""

    def __init__(self, panel: SectionHost) -> None:
        self._panel = panel
        ui = self._ui = panel.load_ui("DictionaryTraining")
        controls.configure_file_field(ui.trainedModel, f"ThinSlice dictionary (*{MODEL_SUFFIX})", new=True)
        self._spin_boxes = {"balance": ui.balance, "patch_size": ui.patchSize, "overlap": ui.overlap}
        self._spin_boxes |= {"samples": ui.samples, "atoms": ui.atoms, "solver_steps": ui.solverSteps}
        self._load_recipe_defaults()
        panel.binding.bind_widgets(ui.trainedModel, *self._spin_boxes.values())
        panel.add_edit_callback(ui.mode, self._load_recipe_defaults)
        panel.runner.connect_button(
            ui.trainButton, lambda: panel.runner.start_job(self._start_training, panel.advanced.use_model)
        )

    def _load_recipe_defaults(self) -> None:
        recipe = DictionaryRecipe.from_name_or_file(_get_recipe_name(self._ui))
        for name, spin_box in self._spin_boxes.items():
            spin_box.value = getattr(recipe, name)

    def _start_training(self) -> Job[str]:
        ui = self._ui
        volumes = list(ui.trainingVolumes.checkedNodes()) or [ui.inputVolume.currentNode()]
        overrides = {name: spin_box.value for name, spin_box in self._spin_boxes.items()}
        return self._panel.logic.start_training(volumes, ui.trainedModel.currentPath, _get_recipe_name(ui), **overrides)


class SearchSection:
    """Widgets for the paper's sweep of four parameters."""

    def __init__(self, panel: SectionHost) -> None:
        self._panel = panel
        ui = self._ui = panel.load_ui("Search")
        controls.configure_directory_fields(ui.searchData, ui.searchFolder)
        panel.binding.bind_widgets(ui.searchData, ui.searchFolder)
        panel.runner.connect_button(
            ui.searchButton, lambda: panel.runner.start_job(self._start_search, self._show_result, ["charts"])
        )

    def _start_search(self) -> Job[SearchNodes]:
        ui = self._ui
        if not _get_factor(ui):
            raise ThinSliceError(
                f"The search is for in-plane dictionaries, but the mode is {ui.mode.currentText!r}."
                " Choose the mode In-plane x2 or x4."
            )
        sweeps = {
            "--balances": list(map(str, controls.parse_numbers(ui.balances, "balances"))),
            "--patch-sizes": controls.parse_integers(ui.patchSizes, "patch sizes"),
            "--overlaps": controls.parse_integers(ui.overlaps, "overlaps"),
            "--sample-counts": controls.parse_integers(ui.sampleCounts, "samples"),
            "--random-groups": controls.parse_integers(ui.randomGroups, "random trials")[:1],
        }
        arguments = [
            "--recipe",
            _get_recipe_name(ui),
            "--atoms",
            str(ui.atoms.value),
            "--solver-steps",
            str(ui.solverSteps.value),
        ]
        arguments += [argument for flag, values in sweeps.items() if values for argument in (flag, *values)]
        return self._panel.logic.start_search(ui.searchData.currentPath, ui.searchFolder.currentPath, arguments)

    def _show_result(self, search_nodes: SearchNodes) -> None:
        self._panel.advanced.use_model(search_nodes.best)
        slicer.modules.plots.logic().ShowChartInLayout(search_nodes.charts[0])
