"""The selector that offers the shipped models by purpose, each with its expected time on the selected scan."""

from contextlib import suppress
from typing import Any

import qt
import slicer

from ...errors import ThinSliceError
from ...models.cards import NetworkCard
from ...models.checkpoint_loading import is_checkpoint
from ...models.model_file import Model, load_model
from ..run_time import Workload, estimate_run_seconds, format_duration
from . import controls
from .interfaces import SectionHost

_PURPOSES = {
    "mlp-srgan": {"default": "Faithful", "best": "Steadiest", "sharp": "Sharp-looking"},
    "dictionary": {"default": "Faithful"},
}
_OTHER_PURPOSE = "As under Advanced"
_CALIBRATION_SETTING = "ThinSlice/TimeFactor"
_MIN_CALIBRATION_SECONDS = 1.0  # of the uncalibrated estimate; a shorter run is mostly overhead
_CALIBRATION_WEIGHT = 0.5  # of the latest run


class ModelChoice:
    """Mirrors the model selector under Advanced, whose value is the one that a scene stores."""

    def __init__(self, panel: SectionHost) -> None:
        self._panel = panel
        ui = self._ui = panel.ui
        self._purposes = _PURPOSES[panel.logic.method]
        self._workload: Workload | None = None
        self._running_estimate: tuple[str, float] | None = None  # the setting's key, and the uncalibrated seconds
        ui.purpose.addItems([*self._purposes.values(), _OTHER_PURPOSE])
        controls.connect_signal(ui.purpose, "activated(int)", self._select_model)

    def _select_model(self, index: int) -> None:
        if index < len(self._purposes):
            self._ui.model.currentText = list(self._purposes)[index]
        else:
            self._ui.advancedSection.collapsed = False
            self.refresh_widgets(self._workload)

    def refresh_widgets(self, workload: Workload | None) -> None:
        """Select the current model's purpose, and label each with its expected time for `workload`, if there is one."""
        ui = self._ui
        self._workload = workload
        purposes = [*self._purposes.values(), _OTHER_PURPOSE]
        names = list(self._purposes)
        current_index = names.index(ui.model.currentText) if ui.model.currentText in names else len(names)
        for index, purpose in enumerate(purposes):
            seconds = None
            if index < len(names) or index == current_index:
                seconds = _calibrate_estimate(self._estimate_run(names[index] if index < len(names) else ""))
            ui.purpose.setItemText(index, f"{purpose}, about {format_duration(seconds)}" if seconds else purpose)
        ui.purpose.currentIndex = current_index
        ui.purpose.toolTip = ui.model.toolTip

    def _estimate_run(self, name: str = "") -> tuple[str, float] | None:
        """Return the calibration key and the uncalibrated seconds of the model `name`, by default the selected one."""
        with suppress(ThinSliceError):  # the plan's label reports an unusable model or option
            options = self._panel.advanced.get_common_options()
            name = name or self._panel.advanced.get_model()
            if self._workload and not (options.get("adapt") or options.get("solver") == "lasso" or is_checkpoint(name)):
                model = load_model(name, self._panel.logic.method)
                if seconds := estimate_run_seconds(model, self._workload):
                    return _build_calibration_key(model, options, self._workload), seconds
        return None

    def begin_run(self) -> float | None:
        """Return the expected seconds of the selected model, and keep the estimate for `record_run`."""
        self._running_estimate = self._estimate_run()
        return _calibrate_estimate(self._running_estimate)

    def record_run(self, seconds: float) -> None:
        """Calibrate later estimates with the measured `seconds` of the run that `begin_run` estimated."""
        if not self._running_estimate or self._running_estimate[1] < _MIN_CALIBRATION_SECONDS:
            return
        key, estimated_seconds = self._running_estimate
        factor = seconds / estimated_seconds
        previous_factor = _read_time_factor(key) or factor
        qt.QSettings().setValue(key, str(previous_factor + _CALIBRATION_WEIGHT * (factor - previous_factor)))


def _build_calibration_key(model: Model[Any], options: dict[str, Any], workload: Workload) -> str:
    architecture = model.card.architecture.kind if isinstance(model.card, NetworkCard) else model.card.method
    return (
        f"{_CALIBRATION_SETTING}/{architecture}-{options.get('device', 'cpu')}{'-fused' * bool(workload.stack_count)}"
    )


def _read_time_factor(key: str) -> float | None:
    try:
        factor = float(slicer.util.settingsValue(key, ""))
    except ValueError:
        return None
    return factor if 0 < factor < float("inf") else None


def _calibrate_estimate(estimate: tuple[str, float] | None) -> float | None:
    return estimate[1] * (_read_time_factor(estimate[0]) or 1) if estimate else None
