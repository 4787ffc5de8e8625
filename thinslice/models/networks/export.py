"""Writing a trained network as a model file."""

import io
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch

from ..cards import NetworkCard, read_card
from ..model_file import Model, save_model
from ..recipe import NetworkConfig

# onnxruntime 1.19, the last for macOS 12, reads nothing newer.
_OPSET = 17
_IR_VERSION = 8


def export_network(network: Any, architecture: NetworkConfig, card: dict[str, Any], path: Path) -> None:
    """Write `network` to the model file `path`, with the entries of `card`."""
    save_model(path, _build_table(network, architecture, card), *serialize_network(network))


def replace_network(model: Model[NetworkCard], network: Any) -> Model[NetworkCard]:
    """Return `model` with the weights, graph and input layout of `network`, in memory."""
    table = _build_table(network, model.card.architecture, model.raw_card)
    card = read_card(table)
    assert isinstance(card, NetworkCard)
    return Model(model.path, card, table, serialize_network(network))


def _build_table(network: Any, architecture: NetworkConfig, card: dict[str, Any]) -> dict[str, Any]:
    input_spec = network.get_input_spec() | ({"views": architecture.views} if architecture.any_ratio else {})
    return {"method": "mlp-srgan", **card, "architecture": architecture.to_table(), "input": input_spec}


def serialize_network(network: Any) -> tuple[dict[str, np.ndarray], bytes]:
    """Return the weights and the graph. The network names its inputs in `make_example_inputs` and `free_axes`."""
    network = network.cpu().eval().to(memory_format=torch.contiguous_format)
    inputs = network.make_example_inputs()
    traced = io.BytesIO()
    # The newer exporter needs onnxscript and cannot write this opset.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network,
            tuple(inputs.values()),
            traced,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=getattr(network, "output_names", ["output"]),
            dynamic_axes=dict(network.free_axes),
            opset_version=_OPSET,
            dynamo=False,
        )
    graph = onnx.load_from_string(traced.getvalue())
    graph.ir_version = _IR_VERSION
    if network.get_input_spec().get("states"):
        _declare_plane_shapes(graph)
    return {name: tensor.numpy() for name, tensor in network.state_dict().items()}, graph.SerializeToString()


def _declare_plane_shapes(model: onnx.ModelProto) -> None:
    """Declare that each convolution of a streaming network keeps its plane's size, which ONNX cannot infer.

    onnxruntime fuses a sum into a convolution only if it knows that the shapes of both terms are equal.
    """
    inferred = onnx.shape_inference.infer_shapes(model, data_prop=True).graph.value_info
    convolution_outputs = {node.output[0] for node in model.graph.node if node.op_type == "Conv"}
    for value in inferred:
        dimensions = value.type.tensor_type.shape.dim
        if value.name in convolution_outputs:
            shape = [1, dimensions[1].dim_value, "slice", "pixel"]
            model.graph.value_info.append(onnx.helper.make_tensor_value_info(value.name, onnx.TensorProto.FLOAT, shape))
