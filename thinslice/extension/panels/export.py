"""The Export section: writing a result as DICOM series or files, once or by the saved protocol."""

from itertools import combinations
from typing import Any

from ...errors import ThinSliceError
from ...settings import BATCH_FORMATS, PLANES
from .. import exporting
from ..export_protocol import ExportProtocol
from ..scene import views
from . import controls
from .interfaces import SectionHost

_PLANES_BY_TEXT: dict[str, tuple[str, ...]] = {
    "as acquired": (),
    **{" and ".join(planes): planes for count in (1, 2) for planes in combinations(PLANES, count)},
    "all three": PLANES,
}
_NO_DESTINATION_MESSAGE = (
    "Slicer has no DICOM destination. In the DICOM module, right-click a series, choose Send to DICOM server,"
    " and enter the address."
)


class ExportSection:
    """Widgets for export and for the saved protocol. The Batch section uses the same plane and slab thickness."""

    def __init__(self, panel: SectionHost) -> None:
        self._panel = panel
        ui = self._ui = panel.load_ui("Export")
        ui.exportPlane.addItems(list(_PLANES_BY_TEXT))
        ui.exportFormat.addItems(sorted(BATCH_FORMATS, key=lambda name: name != "dicom"))
        controls.configure_directory_fields(ui.dicomFolder)
        panel.binding.bind_widgets(ui.exportPlane, ui.exportSlab, ui.exportFormat, ui.toDatabase)
        runner = panel.runner
        runner.connect_button(ui.exportButton, lambda: self._start_export(self._build_protocol()))
        runner.connect_button(ui.protocolButton, lambda: self._start_export(None))
        runner.connect_button(ui.saveProtocolButton, lambda: self._save_protocol(self._build_protocol()))
        runner.connect_button(ui.deleteProtocolButton, lambda: self._save_protocol(None))
        controls.connect_signal(ui.exportVolume, "currentNodeChanged(vtkMRMLNode*)", self.refresh_widgets)

    def refresh_widgets(self) -> None:
        """Show the saved protocol and the destination, and enable the controls that apply."""
        ui = self._ui
        protocol = exporting.load_saved_protocol()
        destination = exporting.get_configured_destination()
        is_idle = self._panel.runner.job is None
        result = ui.exportVolume.currentNode()
        scan = ui.inputVolume.currentNode()
        ui.toDatabase.enabled = ui.sendSeries.enabled = ui.exportFormat.currentText == "dicom"
        ui.destinationLabel.text = destination.describe() if destination else _NO_DESTINATION_MESSAGE
        ui.destinationLabel.visible = ui.sendSeries.checked and ui.sendSeries.enabled
        ui.protocolButton.visible = ui.protocolLabel.visible = bool(protocol)
        ui.protocolLabel.text = protocol.describe() if protocol else ""
        # This button is beside the patient's name, so it exports no other scan's result.
        ui.protocolButton.enabled = is_idle and bool(result) and result is not scan is views.get_source_node(result)
        ui.deleteProtocolButton.enabled = is_idle and bool(protocol)

    def get_options(self) -> dict[str, Any]:
        """Return the `reformat` plane and the `slab` thickness (mm) of a batch as keyword arguments."""
        text = self._ui.exportPlane.currentText
        if len(planes := _PLANES_BY_TEXT[text]) > 1:
            raise ThinSliceError(f"A batch writes one plane, but the plane under Export is {text!r}. Choose one.")
        return {"reformat": planes[0] if planes else None, "slab": self._parse_slab()}

    def _parse_slab(self) -> float | None:
        return controls.parse_number(self._ui.exportSlab, "slab thickness")

    def describe_reformat(self) -> str:
        """Return a batch's reformat, such as "coronal slabs", or "" if there is none."""
        planes = _PLANES_BY_TEXT[self._ui.exportPlane.currentText]
        has_slab = bool(self._ui.exportSlab.text.strip())
        if len(planes) != 1:
            return "slabs" if has_slab else ""
        return f"{planes[0]} {'slabs' if has_slab else 'slices'}"

    def _build_protocol(self) -> ExportProtocol:
        ui = self._ui
        is_dicom = ui.exportFormat.currentText == "dicom"
        destination = None
        if is_dicom and ui.sendSeries.checked and not (destination := exporting.get_configured_destination()):
            raise ThinSliceError(_NO_DESTINATION_MESSAGE)
        return ExportProtocol(
            _PLANES_BY_TEXT[ui.exportPlane.currentText],
            self._parse_slab(),
            ui.exportFormat.currentText,
            ui.dicomFolder.currentPath,
            is_dicom and ui.toDatabase.checked,
            destination,
        )

    def _save_protocol(self, protocol: ExportProtocol | None) -> None:
        exporting.save_protocol(protocol)
        self._panel.runner.show_status("Saved the protocol." if protocol else "Deleted the protocol.")
        self.refresh_widgets()

    def _start_export(self, protocol: ExportProtocol | None) -> None:
        panel = self._panel
        result = self._ui.exportVolume.currentNode()
        panel.runner.start_job(lambda: panel.logic.start_export_protocol(result, protocol), panel.runner.show_status)
