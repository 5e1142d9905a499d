"""Rewrite a transformer's graph to multiply in 8 bits, with a scale for each token.

ONNX Runtime's own dynamic quantisation takes one scale from the whole batch, so that a text's
result moves with its neighbours. Here nothing is shared between rows.
"""

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper
from onnx.helper import make_node, make_opsetid

from quorabust.core.arrays import Array

# Seven bits: processors without VNNI add two products in 16 bits, which eight would overflow.
_WEIGHT_LEVELS, _INPUT_LEVELS = 63, 127
_RUNTIME = "com.microsoft"


def quantised(graph: bytes) -> bytes:
    model = onnx.load_from_string(graph)
    opset = next(used.version for used in model.opset_import if used.domain in ("", "ai.onnx"))
    rewrite = _Rewrite(model.graph, opset)
    nodes = [new for node in model.graph.node for new in rewrite(node)]
    used = {name for node in nodes for name in node.input}
    constants = [tensor for name, tensor in rewrite.constants.items() if name in used]
    old = model.graph
    new = onnx.helper.make_graph(nodes, "quantised", old.input, old.output[:1], constants)
    opsets = [make_opsetid("", opset), make_opsetid(_RUNTIME, 1)]
    result = onnx.helper.make_model(new, opset_imports=opsets, ir_version=model.ir_version)
    return bytes(result.SerializeToString())


class _Rewrite:
    def __init__(self, graph: onnx.GraphProto, opset: int) -> None:
        self.constants = {tensor.name: tensor for tensor in graph.initializer}
        self.opset = opset
        self.scaled: set[str] = set()

    def __call__(self, node: onnx.NodeProto) -> list[onnx.NodeProto]:
        if node.op_type == "MatMul" and (weights := self._matrix(node.input[1])) is not None:
            return self._product(node.input[0], weights, node.output[0])
        if node.op_type == "Gather" and (table := self._matrix(node.input[0])) is not None:
            # The vocabulary's table is most of the file, and half precision is plenty for it.
            half = self._constant(f"{node.input[0]}/half", table.astype(np.float16))
            return self._through(node, [half, node.input[1]], [])
        if node.op_type == "Gemm":
            # A head's last digits depend on the batch's size. Double precision hides them.
            wide = [f"{node.output[0]}/{k}" for k in range(len(node.input))]
            casts = [
                make_node("Cast", [name], [double], to=TensorProto.DOUBLE)
                for name, double in zip(node.input, wide, strict=True)
            ]
            return self._through(node, wide, casts)
        return [node]

    def _matrix(self, name: str) -> Array | None:
        tensor = self.constants.get(name)
        if tensor is None or tensor.data_type != TensorProto.FLOAT or len(tensor.dims) != 2:
            return None
        return numpy_helper.to_array(tensor)

    def _constant(self, name: str, value: Array | np.generic) -> str:
        self.constants[name] = numpy_helper.from_array(np.asarray(value), name)
        return name

    def _through(
        self, node: onnx.NodeProto, inputs: list[str], before: list[onnx.NodeProto]
    ) -> list[onnx.NodeProto]:
        """The same operation in another precision."""
        out = node.output[0]
        same = make_node(node.op_type, inputs, [f"{out}/other"])
        same.attribute.extend(node.attribute)
        return [*before, same, make_node("Cast", [f"{out}/other"], [out], to=TensorProto.FLOAT)]

    def _product(self, x: str, weights: Array, out: str) -> list[onnx.NodeProto]:
        step = np.maximum(np.abs(weights).max(axis=0), 1e-20) / _WEIGHT_LEVELS
        zero = self._constant("int8/zero", np.uint8(128))
        unit = self._constant("int8/unit", np.float32(1 / _INPUT_LEVELS))
        levels = self._constant(f"{out}/levels", np.round(weights / step).astype(np.int8))
        inputs = [f"{x}/int8", levels, unit, self._constant(f"{out}/step", step), zero]
        return [
            *self._token_levels(x, unit, zero),
            make_node("MatMulIntegerToFloat", inputs, [f"{out}/unit"], domain=_RUNTIME),
            make_node("Mul", [f"{out}/unit", f"{x}/peak"], [out]),
        ]

    def _token_levels(self, x: str, unit: str, zero: str) -> list[onnx.NodeProto]:
        if x in self.scaled:
            return []
        self.scaled.add(x)
        if self.opset >= 18:
            last = self._constant("int8/last_axis", np.array([-1]))
            peak = make_node("ReduceMax", [f"{x}/size", last], [f"{x}/peak"])
        else:
            peak = make_node("ReduceMax", [f"{x}/size"], [f"{x}/peak"], axes=[-1])
        return [
            make_node("Abs", [x], [f"{x}/size"]),
            peak,
            make_node("Div", [x, f"{x}/peak"], [f"{x}/share"]),
            make_node("QuantizeLinear", [f"{x}/share", unit, zero], [f"{x}/int8"]),
        ]
