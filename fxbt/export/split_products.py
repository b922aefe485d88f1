"""Keeps fp32's accuracy where matrix products round their operands to TF32's 11 bits.

TensorRT-RTX does so even with its TF32 flag cleared. Each operand is split into leading bits, which
that rounding leaves alone, and a small rest: x w = x_high w_high + x_low w + x_high w_low.
"""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

_TF32_BITS = np.uint32(0xFFFFE000)


def with_split_products(graph: bytes) -> bytes:
    """Rewrites each product with a constant fp32 weight as one product of the split operands."""
    proto = onnx.load_model_from_string(graph)
    singles = {
        tensor.name: tensor
        for tensor in proto.graph.initializer
        if tensor.data_type == TensorProto.FLOAT and tensor.data_location != TensorProto.EXTERNAL
    }
    nodes: list[onnx.NodeProto] = []

    def op(kind: str, *inputs: str, **attributes: Any) -> str:
        output = f"split_{len(nodes)}"
        nodes.append(helper.make_node(kind, list(inputs), [output], output, **attributes))
        return output

    for node in proto.graph.node:
        if node.op_type == "MatMul" and node.input[1] in singles:
            x, weight = node.input[0], numpy_helper.to_array(singles[node.input[1]])
            weight_high = (weight.view(np.uint32) & _TF32_BITS).view(np.float32)
            stacked = np.concatenate([weight_high, weight, weight - weight_high])
            high = op("Cast", op("Cast", x, to=TensorProto.BFLOAT16), to=TensorProto.FLOAT)
            parts = op("Concat", high, op("Sub", x, high), high, axis=-1)
            proto.graph.initializer.append(numpy_helper.from_array(stacked, f"{parts}_weight"))
            node.input[:] = parts, f"{parts}_weight"
        nodes.append(node)
    proto.graph.ClearField("node")
    proto.graph.node.extend(nodes)
    return proto.SerializeToString()
