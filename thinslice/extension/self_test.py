"""The self-test of both modules. It needs no download and leaves the user's scene unchanged."""

import numpy as np
import slicer
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleTest

from .logic import Logic
from .scene.folders import find_result_folder
from .scene.nodes import get_node_grid
from .scene.table_nodes import read_table_rows


class SelfTest(ScriptedLoadableModuleTest):
    """Base test case. Each module's subclass sets `logic_class`."""

    logic_class: type[Logic]

    def runTest(self) -> None:
        """Run the test. Slicer's Reload and Test button calls this."""
        self.test_phantom_is_restored_better_than_by_interpolation()

    def test_phantom_is_restored_better_than_by_interpolation(self) -> None:
        """Check that the phantom's PSNR exceeds that of B-spline interpolation by more than 1 dB."""
        scene = slicer.mrmlScene
        logic = self.logic_class()
        initial_nodes = set(scene.GetNodes())
        folder_item = 0
        try:
            thick_scan = logic.sample()
            added_nodes = [node for node in scene.GetNodes() if node not in initial_nodes]
            ground_truth = next(
                node for node in added_nodes if node.IsA("vtkMRMLScalarVolumeNode") and node is not thick_scan
            )
            upsampled = logic.process(thick_scan, reference=ground_truth)
            folder_item = find_result_folder(upsampled)
            self.assertTrue(get_node_grid(upsampled).matches_grid(get_node_grid(ground_truth)))
            self.assertGreaterEqual(np.min(slicer.util.arrayFromVolume(upsampled)), 0)
            psnr = [row["psnr"] for row in read_table_rows(logic.table(upsampled))]
            self.assertGreater(psnr[1], psnr[0] + 1)
        finally:
            for node in [node for node in scene.GetNodes() if node not in initial_nodes]:
                if node.IsA("vtkMRMLVolumeNode") or node.IsA("vtkMRMLTableNode"):
                    scene.RemoveNode(node)
            if folder_item:
                scene.GetSubjectHierarchyNode().RemoveItem(folder_item)
        self.delayDisplay("ThinSlice works.")
