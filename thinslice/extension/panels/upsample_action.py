"""The default action of the Apply button."""

from typing import Any

from ...pipeline import Plan
from ..run_time import Workload, compute_foreground_fraction
from ..scene import nodes, results
from ..worker.jobs import Job
from .interfaces import SectionHost


class UpsampleAction:
    """Through-plane upsampling with the options under Advanced."""

    def __init__(self, panel: SectionHost) -> None:
        self._panel = panel
        self._foreground_cache = (0, 1.0)  # the modification time of an image, and its foreground fraction

    def _make_plan(self) -> Plan:
        ui = self._panel.ui
        return self._panel.logic.plan(ui.inputVolume.currentNode(), ui.likeVolume.currentNode(), **self._get_options())

    def describe(self) -> str:
        """Return the plan as text, or raise ThinSliceError if the scan, model or options are unusable."""
        self._panel.advanced.describe_model()
        stack_names = ", ".join(node.GetName() for node in self._panel.ui.otherPlanes.checkedNodes())
        return self._make_plan().describe() + (f" They are fused with {stack_names}." if stack_names else "")

    def get_workload(self) -> Workload:
        """Return what determines the duration of the run, or raise as `describe` does."""
        ui = self._panel.ui
        plan = self._make_plan()
        scan = ui.inputVolume.currentNode()
        if (modified_time := scan.GetImageData().GetMTime()) != self._foreground_cache[0]:
            fraction = compute_foreground_fraction(nodes.read_node_volume(scan, copy=False))
            self._foreground_cache = modified_time, fraction
        return Workload(plan, self._foreground_cache[1], ui.uncertainty.checked, len(ui.otherPlanes.checkedNodes()))

    def _get_options(self) -> dict[str, Any]:
        ui = self._panel.ui
        return self._panel.advanced.get_options() | {
            "align": ui.alignLike.checked and bool(ui.likeVolume.currentNode())
        }

    def start_job(self) -> Job[results.ResultNodes]:
        """Start upsampling the selected scan."""
        ui = self._panel.ui
        return self._panel.logic.start(
            ui.inputVolume.currentNode(),
            ui.outputVolume.currentNode(),
            like=ui.likeVolume.currentNode(),
            reference=ui.referenceVolume.currentNode(),
            labels=ui.labelsNode.currentNode(),
            uncertainty=ui.uncertainty.checked,
            stacks=list(ui.otherPlanes.checkedNodes()),
            mask=ui.maskVolume.currentNode(),
            **self._get_options(),
        )
