"""The ONNX graph of an architecture other than the default, by torch's exporter."""

import logging
import warnings

import onnx
import torch
from torch import Tensor, nn

from fxbt.export.streaming import module_of
from fxbt.model.architectures.base import Architecture
from fxbt.model.artifact import Model


class _Stateless(nn.Module):
    def __init__(self, network: Architecture) -> None:
        super().__init__()
        self.network = network

    def forward(self, features: Tensor) -> Tensor:
        return self.network(features, features.new_zeros(0))[0]


def traced(model: Model, opset: int) -> onnx.ModelProto:
    network = module_of(model)
    count = 2 if network.state_size else 1
    # The exporter takes a size of 0 or 1 for fixed, and two equal sizes for one.
    example = torch.zeros(97, model.shape.features), torch.zeros(network.state_size)
    chatty = [logging.getLogger(name) for name in ("torch.onnx", "onnxscript", "onnx_ir")]
    levels = [logger.level for logger in chatty]
    try:
        for logger in chatty:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                network if network.state_size else _Stateless(network).eval(),
                example[:count],
                input_names=["features", "state"][:count],
                output_names=["q", "next_state"][:count],
                dynamic_shapes=[{0: "bars"}, None][:count],
                opset_version=opset,
                dynamo=True,
                verbose=False,
            )
    finally:
        for logger, level in zip(chatty, levels, strict=True):
            logger.setLevel(level)
    assert program is not None
    proto = program.model_proto
    graph = proto.graph
    # They hold stack traces, with the paths of this machine.
    for part in (
        graph,
        *graph.node,
        *graph.input,
        *graph.output,
        *graph.value_info,
        *graph.initializer,
    ):
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    return proto
