"""Removal of the nodes that a scan's previous comparison or self-check created."""

import re
from collections.abc import Sequence
from typing import Any

import slicer

from . import nodes, results


def replace_previous_nodes(scan: Any, role: str, created_nodes: Sequence[Any], nodes_in_use: Sequence[Any]) -> None:
    """Remove the nodes that refer to `scan` by `role`, and give `created_nodes` that reference and their names.

    `nodes_in_use` are kept, as is a volume that has since been used as the output of Apply.
    """
    candidates = [
        node for name in (nodes.SCALAR_VOLUME_CLASS, "vtkMRMLTableNode") for node in slicer.util.getNodesByClass(name)
    ]
    sources = [node.GetNodeReference(nodes.SOURCE_REFERENCE) for node in candidates]
    removed_names = set()
    for node in candidates:
        is_in_use = node in nodes_in_use or node in sources or node.GetNodeReference(results.METRICS_REFERENCE)
        if node.GetNodeReference(role) is scan and not is_in_use:
            removed_names.add(node.GetName())
            slicer.mrmlScene.RemoveNode(node)
    for node in created_nodes:
        node.SetNodeReferenceID(role, scan.GetID())
        if (base_name := re.sub(r"_\d+$", "", node.GetName())) in removed_names:  # GenerateUniqueName's suffix
            removed_names.remove(base_name)
            node.SetName(base_name)
