"""Storage of worker responses as MRML nodes."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import slicer

from ... import __version__
from ...errors import ThinSliceError
from ...pipeline import Plan
from ...settings import Options
from ...volumes.volume import Volume
from ..worker.responses import ComparisonResponse, MethodResponse, TableResponse, UpsampleResponse
from . import assessments, folders, nodes, uncertainty_nodes
from .label_nodes import LabelSnapshot
from .table_nodes import store_table

METRICS_REFERENCE = "ThinSlice.Metrics"
LABELS_REFERENCE = "ThinSlice.Labels"
_STACKS_REFERENCE = "ThinSlice.Stacks"
_STACK_NAMES_ATTRIBUTE = "ThinSlice.StackNames"
_logger = logging.getLogger("thinslice")


@dataclass(frozen=True)
class ResultNodes:
    """The volume and metrics table nodes of one result, with its status text."""

    node: Any
    table: Any
    plane: str  # the acquisition plane, if the result has new slices
    report: str
    seconds: float  # that the worker took


@dataclass(frozen=True)
class ComparisonNodes:
    """The nodes of a comparison or a self-check, with its status text."""

    source: Any
    plan: Plan
    plane: str  # the display plane that shows the estimated slices
    volumes: list[Any]  # one node per table row
    differences: list[Any]
    reference: Any
    table: Any
    report: str
    scan: Any  # differs from `source` in a self-check
    created_nodes: list[Any]


@dataclass(frozen=True)
class TableResult:
    """The table node of a batch or an evaluation, with the worker's response."""

    table: Any
    response: TableResponse


def validate_output_node(output: Any, inputs: Sequence[Any]) -> None:
    """Raise unless `output` is None, empty or a result of the scan `inputs[0]`, or if a node left the scene."""
    nodes.require_nodes_in_scene(*inputs, output)
    if output is None:
        return
    nodes.require_scan(output)
    if output in inputs:
        raise ThinSliceError(f"{output.GetName()} is also the input. Choose another volume for the output.")
    if nodes.has_voxels(output) and output.GetNodeReference(nodes.SOURCE_REFERENCE) is not inputs[0]:
        raise ThinSliceError(
            f"The output volume {output.GetName()} is not a result of {inputs[0].GetName()}, so it cannot be replaced."
            " Choose an earlier result of that scan, an empty volume, or none."
        )


def find_latest_result(scan: Any) -> Any:
    """Return the newest result node of `scan` that has a metrics table, or None."""
    result_nodes = (
        node
        for node in reversed(slicer.util.getNodesByClass(nodes.SCALAR_VOLUME_CLASS))
        if node.GetNodeReference(METRICS_REFERENCE)
    )
    return scan and next((node for node in result_nodes if node.GetNodeReference(nodes.SOURCE_REFERENCE) is scan), None)


def get_fused_stacks(result: Any) -> list[Any]:
    """Return the nodes of the additional stacks that were fused into `result`."""
    indices = range(result.GetNumberOfNodeReferences(_STACKS_REFERENCE))
    return [node for index in indices if (node := result.GetNthNodeReference(_STACKS_REFERENCE, index))]


def get_stack_names(table: Any) -> list[str]:
    """Return the names of the fused stacks that the metrics node `table` numbers from 2."""
    return list(json.loads(table.GetAttribute(_STACK_NAMES_ATTRIBUTE) or "[]"))


def _store_stack_names(table: Any, stacks: Sequence[Any]) -> None:
    table.SetAttribute(_STACK_NAMES_ATTRIBUTE, json.dumps([stack.GetName() for stack in stacks]))


def store_upsample_response(
    response: UpsampleResponse,
    source: Any,
    output: Any = None,
    labels: LabelSnapshot | None = None,
    stacks: Sequence[Any] = (),
) -> ResultNodes:
    """Store a result in `output` or a new node, with its metrics table, uncertainty and labels."""
    validate_output_node(output, [source])  # an empty output may have received voxels during the job
    node = _store_method_response(response.result, source, stacks, output)
    uncertainty_nodes.store_uncertainty(response.uncertainty, node)
    table = store_table(response.rows, f"{node.GetName()} metrics", node.GetNodeReference(METRICS_REFERENCE))
    _store_stack_names(table, stacks)
    assessments.store_assessments(table, source, response.assessments)
    node.SetNodeReferenceID(METRICS_REFERENCE, table.GetID())
    node.SetNodeReferenceID(LABELS_REFERENCE, labels and labels.store_labels(response.labels, node).GetID())
    assert response.result.volume.provenance
    report = _record_report(table, source, response.description, [response.result])
    return ResultNodes(node, table, response.result.volume.provenance.plane, report, response.seconds)


def store_comparison(
    response: ComparisonResponse,
    source: Any,
    reference: Any,
    others: Sequence[Any],
    stacks: Sequence[Any],
    reused_nodes: Mapping[Options, Any],
) -> ComparisonNodes:
    """Add each method's output unless `reused_nodes` has it, its difference from `reference`, and the metrics table."""
    nodes.require_nodes_in_scene(source, reference, *others, *reused_nodes.values())
    outputs = [
        reused_nodes.get(method_response.options) or _store_method_response(method_response, source, stacks)
        for method_response in response.results
    ]
    volumes = [*outputs, *others]
    differences = [
        _add_difference(volume, f"{name} less {reference.GetName()}", source)
        for name, volume in response.differences.items()
    ]
    table = store_table(response.rows, f"{source.GetName()} comparison")
    _store_stack_names(table, stacks)
    assessments.store_assessments(table, source, response.assessments)
    report = _record_report(table, source, response.description, [*response.results, response])
    created_nodes = [*(node for node in outputs if node not in reused_nodes.values()), *differences, table]
    return ComparisonNodes(
        source, response.plan, response.plane, volumes, differences, reference, table, report, source, created_nodes
    )


def store_self_check(response: ComparisonResponse, source: Any) -> ComparisonNodes:
    """Add a self-check's input, each method's output, the ground truth and the metrics table."""
    nodes.require_nodes_in_scene(source)
    assert response.scan
    assert response.reference
    volumes_by_name = {"Given slices": response.scan, "Acquired slices": response.reference}
    input_node, ground_truth_node = (
        nodes.add_volume(volume, f"{name}, check of {source.GetName()}") for name, volume in volumes_by_name.items()
    )
    output_nodes = [
        nodes.add_volume(method_response.volume, _build_node_name(method_response, f"check of {source.GetName()}"))
        for method_response in response.results
    ]
    for node in (input_node, ground_truth_node, *output_nodes):
        nodes.copy_window(source, node)
        folders.add_to_result_folder(node, source)
    table = store_table(response.rows, f"{source.GetName()} check")
    assessments.store_assessments(table, source, response.assessments)
    report = _record_report(table, source, response.description, response.results)
    created_nodes = [input_node, ground_truth_node, *output_nodes, table]
    return ComparisonNodes(
        input_node,
        response.plan,
        response.plane,
        output_nodes,
        [],
        ground_truth_node,
        table,
        report,
        source,
        created_nodes,
    )


def store_table_response(response: TableResponse, name: str) -> TableResult:
    """Add the table of a batch or an evaluation as `name`, and the lesion table if there is one."""
    if response.lesions:
        store_table(response.lesions, "ThinSlice lesion test")
    return TableResult(store_table(response.rows, name), response)


def _build_node_name(method_response: MethodResponse, infix: str) -> str:
    """Return "METHOD infix (MODEL)", because a view's corner annotation shows only the two ends of a name."""
    provenance = method_response.volume.provenance
    assert provenance
    return f"{provenance.method} {infix}{provenance.label.removeprefix(provenance.method)}"


def _store_method_response(
    method_response: MethodResponse, source: Any, stacks: Sequence[Any], node: Any = None
) -> Any:
    """Store one method's volume and provenance in `node` or a new node.

    Slicer saves no description in a file but names the file after its node, so the name includes "estimate".
    """
    provenance = method_response.volume.provenance
    assert provenance
    node = node or nodes.create_node(
        nodes.SCALAR_VOLUME_CLASS, _build_node_name(method_response, f"estimate of {source.GetName()}")
    )
    node.CreateDefaultDisplayNodes()
    nodes.copy_window(source, node)  # before the voxels, which Slicer would otherwise scan for an automatic window
    nodes.write_node_volume(node, method_response.volume, copy=False)
    record = {"version": __version__, **asdict(method_response.options), **json.loads(provenance.to_json())}
    record |= {"label": provenance.label, "thickness": provenance.thickness}
    record |= {"device": method_response.device, "notices": list(method_response.notices)}
    node.SetAttribute(nodes.PROVENANCE_ATTRIBUTE, json.dumps(record, default=str))
    node.SetNodeReferenceID(nodes.SOURCE_REFERENCE, source.GetID())
    node.RemoveNodeReferenceIDs(_STACKS_REFERENCE)
    for stack in stacks:
        node.AddNodeReferenceID(_STACKS_REFERENCE, stack.GetID())
    folders.add_to_result_folder(node, source)
    return node


def _add_difference(volume: Volume, name: str, source: Any) -> Any:
    node = nodes.add_volume(volume, name)
    if source_display := source.GetDisplayNode():
        with slicer.util.NodeModify(node.GetDisplayNode()):
            node.GetDisplayNode().AutoWindowLevelOff()
            node.GetDisplayNode().SetWindowLevel(source_display.GetWindow() / 2, 0)
    folders.add_to_result_folder(node, source)
    return node


def _record_report(
    table: Any, source: Any, description: str, responses: Sequence[MethodResponse | ComparisonResponse]
) -> str:
    """Log the description and notices, store them on `table`, and return them as text."""
    notices = list(dict.fromkeys(notice for response in responses for notice in response.notices))
    if nodes.has_nonlinear_transform(source):
        notices.append("The scan is under a non-linear transform, as with uneven slices. The result is kept under it.")
    _logger.info("%s", description)
    for notice in notices:
        _logger.warning("%s", notice)
    table.SetDescription(" ".join([description, *notices]))
    folders.add_to_result_folder(table, source)
    return "\n".join([description, *notices])
