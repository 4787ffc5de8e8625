"""The Batch section: upsampling or evaluation of a directory of scans."""

from pathlib import Path
from typing import Any

import qt

from ...settings import BATCH_FORMATS, QUALITY_PAGE_FILENAME
from ..scene.results import TableResult
from ..worker.jobs import Job
from . import controls, metrics_html
from .advanced import SCAN_SPECIFIC_OPTIONS
from .interfaces import SectionHost

_TABLE_REFERENCE = "batchTable"


class BatchSection:
    """Widgets for batches and evaluations. An evaluation opens a window, as its plots are wider than the panel."""

    def __init__(self, panel: SectionHost) -> None:
        self._panel = panel
        ui = self._ui = panel.load_ui("Batch")
        self.window, children = controls.load_ui("Evaluation")
        ui.evaluationPage = children["evaluationPage"]
        ui.batchFormat.addItems(list(BATCH_FORMATS))
        controls.configure_directory_fields(ui.batchInput, ui.batchOutput)
        panel.binding.bind_widgets(ui.batchInput, ui.batchOutput, ui.batchFormat, ui.protocols, ui.lesionTest)
        panel.binding.bind_widgets(ui.batchFuse, ui.batchInt16)
        controls.connect_signal(ui.qualityButton, "clicked(bool)", self._open_quality_page)
        runner = panel.runner
        get_required_packages = panel.advanced.get_required_packages
        runner.connect_button(
            ui.batchButton,
            lambda: runner.start_job(
                self._start_batch, self._show_result, ["cluster"] if ui.scheduler.text else get_required_packages()
            ),
        )
        runner.connect_button(
            ui.evaluateButton,
            lambda: runner.start_job(
                self._start_evaluation, self._show_evaluation, ["charts", *get_required_packages()]
            ),
        )

    def restore_from_scene(self) -> None:
        """Show the batch table that the scene references, if any."""
        self._show_table(self._panel.binding.node.GetNodeReference(_TABLE_REFERENCE))

    def refresh_widgets(self) -> None:
        """Name on the batch button the reformat that the Export section requests."""
        reformat = self._panel.export.describe_reformat()
        self._ui.batchButton.text = f"Upsample to {reformat}" if reformat else "Upsample every scan"

    def _build_arguments(self, options: dict[str, Any]) -> dict[str, Any]:
        ui = self._ui
        common_options = {name: value for name, value in options.items() if name not in SCAN_SPECIFIC_OPTIONS}
        directories = {"inputFolder": ui.batchInput.currentPath, "outputFolder": ui.batchOutput.currentPath}
        return {**common_options, **directories, "overwrite": ui.overwrite.checked}

    def _start_batch(self) -> Job[TableResult]:
        ui = self._ui
        panel = self._panel
        arguments = self._build_arguments(panel.advanced.get_options() | panel.export.get_options())
        arguments |= {"format": ui.batchFormat.currentText, "scheduler": ui.scheduler.text.strip()}
        arguments |= {"fuse": ui.batchFuse.checked, "int16": ui.batchInt16.checked}
        return panel.logic.start_batch(**arguments, uncertainty=ui.uncertainty.checked)

    def _open_quality_page(self) -> None:
        if (page_path := Path(self._ui.batchOutput.currentPath, QUALITY_PAGE_FILENAME).expanduser()).is_file():
            qt.QDesktopServices.openUrl(qt.QUrl.fromLocalFile(str(page_path.absolute())))
        else:
            self._panel.runner.show_status("The results folder has no quality page yet. Upsample the scans first.")
            self._panel.runner.scroll_to_status()

    def _start_evaluation(self) -> Job[TableResult]:
        ui = self._ui
        arguments = self._build_arguments(self._panel.compare.get_options())
        protocols = ui.protocols.text.split()
        return self._panel.logic.start_evaluate(**arguments, protocols=protocols, lesions=ui.lesionTest.checked)

    def _show_table(self, table: Any) -> None:
        self._panel.logic.getParameterNode().SetNodeReferenceID(_TABLE_REFERENCE, table and table.GetID())
        self._ui.batchTable.setMRMLTableNode(table)
        self._ui.batchTable.resizeColumnsToContents()
        self._ui.batchTable.visible = bool(table)

    def _show_result(self, result: TableResult) -> None:
        self._ui.overwrite.checked = False  # consent to overwrite applies to one run only
        self._show_table(result.table)
        self._panel.main_section.show_metrics(None, result.response.description)

    def _show_evaluation(self, result: TableResult) -> None:
        self._show_result(result)
        response = result.response
        self._ui.evaluationPage.html = metrics_html.format_evaluation_page(
            {"Summary": response.rows, "Lesion test": response.lesions}, response.plots
        )
        self.window.show()
