"""Keeps fp32's accuracy where matrix products round their operands to TF32's 11 bits.

TensorRT-RTX does so even with its TF32 flag cleared. Each operand is split into leading bits, which
that rounding leaves alone, and a small rest: x w = x_high w_high + x_low w + x_high w_low.
"""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from fxbt.export.lstm_scan import lstm_as_scan
from fxbt.export.onnx_file import precision_of

_TF32_BITS = np.uint32(0xFFFFE000)
_PRODUCTS = ("MatMul", "Gemm", "Einsum")


def with_split_products(graph: bytes) -> bytes:
    """Rewrites each product of an fp32 graph. A graph of lower precision is left as it is."""
    if precision_of(graph) != "fp32":
        return graph
    proto = onnx.load_model_from_string(graph)
    _split(proto.graph, "split")
    return proto.SerializeToString()


def _split(graph: onnx.GraphProto, prefix: str) -> None:
    matrices = {
        tensor.name: tensor
        for tensor in graph.initializer
        if len(tensor.dims) == 2 and tensor.data_location != TensorProto.EXTERNAL
    }
    sizes = {
        each.name: [size.dim_value for size in each.type.tensor_type.shape.dim]
        for each in graph.value_info
    }
    nodes: list[onnx.NodeProto] = []

    def is_outer_product(node: onnx.NodeProto) -> bool:
        x, w = (sizes.get(name, []) for name in node.input)
        return x[-1:] == w[-2:-1] == [1] and len(x) > 1

    def op(kind: str, *inputs: str, **attributes: Any) -> str:
        output = f"{prefix}_{len(nodes)}"
        nodes.append(helper.make_node(kind, list(inputs), [output], output, **attributes))
        return output

    def parts_of(x: str) -> tuple[str, str]:
        high = op("Cast", op("Cast", x, to=TensorProto.BFLOAT16), to=TensorProto.FLOAT)
        return high, op("Sub", x, high)

    for node in (own for given in graph.node for own in lstm_as_scan(given)):
        settings = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        if node.op_type == "Scan":
            _split(settings["body"], f"{prefix}_{len(nodes)}")
        elif node.op_type == "MatMul" and is_outer_product(node):
            # It has no sum to round. TensorRT-RTX 1.4 also gives garbage for a sum of three.
            node.op_type = "Mul"
        elif node.op_type == "MatMul" and node.input[1] in matrices:
            # A constant weight is split here, and the three products run as one.
            weight = numpy_helper.to_array(matrices[node.input[1]])
            weight_high = (weight.view(np.uint32) & _TF32_BITS).view(np.float32)
            stacked = np.concatenate([weight_high, weight, weight - weight_high])
            high, low = parts_of(node.input[0])
            parts = op("Concat", high, low, high, axis=-1)
            graph.initializer.append(numpy_helper.from_array(stacked, f"{parts}_weight"))
            node.input[:] = parts, f"{parts}_weight"
        elif node.op_type in _PRODUCTS:
            x, w, *bias = node.input
            (x_high, x_low), (w_high, w_low) = parts_of(x), parts_of(w)
            terms = (x_low, w), (x_high, w_low), (x_high, w_high, *bias)
            products = [op(node.op_type, *operands, **settings) for operands in terms]
            node = helper.make_node("Sum", products, node.output, node.name)
        nodes.append(node)
    graph.ClearField("node")
    graph.node.extend(nodes)
