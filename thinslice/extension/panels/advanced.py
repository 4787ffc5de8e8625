"""The Advanced section. A widget named after a field of `CommonOptions` supplies that option."""

from html import escape
from typing import Any

from ...errors import ThinSliceError
from ...methods.method import get_method_class
from ...models.checkpoint_loading import is_checkpoint
from ...models.model_file import MODEL_SUFFIX, list_shipped_models, load_model
from ...settings import CommonOptions, get_option_specs
from ..worker.jobs import INTERPRETER_SETTING
from . import controls
from .interfaces import SectionHost

FROM_FILE = "from a file"
SCAN_SPECIFIC_OPTIONS = ("axis", "thickness", "profile", "as_scan")  # silently wrong for another scan


class AdvancedSection:
    """Widgets for the common options and the model selection."""

    def __init__(self, panel: SectionHost) -> None:
        self._panel = panel
        self._method = panel.logic.method
        self._widgets: dict[str, Any] = {}
        ui = self._ui = panel.load_ui("Advanced")
        ui.model.addItems([*list_shipped_models(self._method), FROM_FILE])
        controls.configure_file_field(ui.modelFile, f"Model or checkpoint (*{MODEL_SUFFIX} *.pth *.pt)")
        controls.bind_to_settings(ui.interpreter, INTERPRETER_SETTING)
        self._node_selectors = (ui.outputVolume, ui.likeVolume, ui.referenceVolume, ui.labelsNode, ui.maskVolume)
        panel.binding.bind_widgets(*self._node_selectors, ui.model, ui.modelFile, ui.uncertainty, ui.alignLike)
        self.bind_option_widgets()
        panel.add_edit_callback(ui.inputVolume, self._reset_scan_specific_widgets)
        panel.add_edit_callback(ui.spacing, lambda: ui.spacing.text and ui.factor.clear())
        panel.add_edit_callback(ui.factor, lambda: ui.factor.text and ui.spacing.clear())
        panel.runner.connect_button(
            ui.doctorButton, lambda: panel.runner.start_job(panel.logic.start_doctor, panel.runner.show_status)
        )

    def bind_option_widgets(self) -> None:
        """Bind the widgets that are named after options, and disable those that the method does not support."""
        for name, option in get_option_specs(CommonOptions).items():
            if name in self._widgets or (widget := getattr(self._ui, name, None)) is None:
                continue
            if option.method_specific and name not in get_method_class(self._method).supported_options:
                widget.enabled = False
                continue
            if option.choices:
                widget.addItems(list(option.choices))
            self._widgets[name] = widget
            self._panel.binding.bind_widgets(widget)

    def _reset_scan_specific_widgets(self) -> None:
        self._panel.binding.reset_widgets(*SCAN_SPECIFIC_OPTIONS)
        for selector in self._node_selectors:
            selector.setCurrentNode(None)

    def refresh_widgets(self) -> None:
        """Update the widgets that depend on the selected model and output grid."""
        self._ui.modelFile.visible = self._ui.model.currentText == FROM_FILE
        self._ui.alignLike.enabled = bool(self._ui.likeVolume.currentNode())
        try:
            self._ui.model.toolTip = f"<p>{escape(self.describe_model())}</p>"
        except ThinSliceError:
            self._ui.model.toolTip = ""

    def get_common_options(self) -> dict[str, Any]:
        """Return the option widgets' values as keyword arguments, without the model."""
        readers = {
            "QComboBox": lambda widget, name: widget.currentText,
            "QCheckBox": lambda widget, name: widget.checked,
            "QLineEdit": controls.parse_number,
        }
        return {name: readers[widget.className()](widget, name) for name, widget in self._widgets.items()}

    def get_options(self) -> dict[str, Any]:
        """Return the common options and the selected model as keyword arguments."""
        return {**self.get_common_options(), "model": self.get_model()}

    def get_model(self) -> str:
        """Return the selected model's name or path."""
        if self._ui.model.currentText != FROM_FILE:
            return str(self._ui.model.currentText)
        if not self._ui.modelFile.currentPath:
            raise ThinSliceError("Choose a model file under Advanced.")
        return str(self._ui.modelFile.currentPath)

    def describe_model(self) -> str:
        """Return the selected model's description, or raise ThinSliceError if it is unusable."""
        if is_checkpoint(self.get_model()):
            return "A checkpoint of the published MLP-SRGAN. It is converted on first use, which needs torch."
        return str(load_model(self.get_model(), self._method).card.description)

    def use_model(self, path: str) -> None:
        """Select the newly trained model at `path`."""
        self._ui.modelFile.currentPath = path
        self._ui.model.currentText = FROM_FILE
        self._panel.runner.show_status(f"Wrote {path}. It is now the model under Advanced.")

    def get_required_packages(self) -> list[str]:
        """Return the requirement groups that a run needs beyond the engine's."""
        return ["torch"] if self._ui.adapt.checked or is_checkpoint(self.get_model()) else []
