"""The controls that concern the scan's study: the patient's name, and the other planes to fuse."""

from typing import Any

import slicer

from ..scene import comparison_views, identity, nodes, other_planes, views


class StudyControls:
    """Names the patient and series, and fills Other planes with the stacks that can be fused with the scan."""

    def __init__(self, ui: Any) -> None:
        self._ui = ui
        self._proposed_ids: set[str] = set()  # a stack is ticked once, so that the user can untick it

    def refresh_patient_label(self) -> None:
        """Name the scan's patient and series, and warn if the slice views show another."""
        lines = []
        if scan := self._ui.inputVolume.currentNode():
            if patient_name := identity.get_patient_name(scan):
                lines.append(f"{patient_name}, series {scan.GetName()}")
            backgrounds = views.get_visible_backgrounds()
            layers = (*backgrounds, *views.get_visible_foregrounds())
            if other := next((node for node in layers if identity.is_other_patient(node, scan)), None):
                lines.append(f"Warning: a view shows another patient, {identity.get_patient_name(other)}.")
            elif backgrounds and not (
                comparison_views.is_comparison_active() or views.find_displayed_volume(views.get_source_node(scan))
            ):
                lines.append(f"Warning: the views show {backgrounds[0].GetName()}, not the scan.")
        self._ui.patientLabel.text = "\n".join(lines)
        self._ui.patientLabel.visible = bool(lines)

    def clear_other_planes(self) -> None:
        """Untick every stack and list all volumes, after the scan or the scene has changed."""
        self._proposed_ids.clear()
        selector = self._ui.otherPlanes
        selector.sortFilterProxyModel().hiddenNodeIDs = []
        for node in selector.checkedNodes():
            selector.uncheck(node)

    def update_other_planes(self, tick_proposals: bool = True) -> None:
        """List only the stacks that can be fused with the scan, and tick new ones that are known to match it."""
        selector = self._ui.otherPlanes
        scan = self._ui.inputVolume.currentNode()
        volumes = slicer.util.getNodesByClass(nodes.SCALAR_VOLUME_CLASS)
        offered = [node for node in volumes if scan and other_planes.can_fuse(node, scan)]
        for node in selector.checkedNodes():
            if node not in offered:  # a hidden item would keep its check state
                selector.uncheck(node)
        selector.sortFilterProxyModel().hiddenNodeIDs = [node.GetID() for node in volumes if node not in offered]
        for node in offered:
            if node.GetID() not in self._proposed_ids and other_planes.should_propose(node, scan):
                self._proposed_ids.add(node.GetID())
                if tick_proposals and len(selector.checkedNodes()) < other_planes.MAX_OTHER_PLANES:
                    selector.check(node)
