"""The first half of a bundle's graph: from raw values to the model's blocks. Each kind of field adds its nodes."""

from collections.abc import Callable
from itertools import count
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from fieldwise.data.blocks import BlockDtype
from fieldwise.data.kinds.graph_builder import GraphDtype
from fieldwise.stats.statistics import Statistics

ROWS = "rows"  # the name of the axis whose length varies
# The operator sets that a kind may use besides the standard one, with their versions.
DOMAINS = {"ai.onnx.ml": 2, "com.microsoft": 1}
# A block's type in the graph. Ids are int64, as torch's lookups need.
BLOCK_DTYPES: dict[BlockDtype, GraphDtype] = {"float32": "float32", "int32": "int64"}

_ONNX_TYPES: dict[GraphDtype, int] = {
    "bool": TensorProto.BOOL,
    "int32": TensorProto.INT32,
    "int64": TensorProto.INT64,
    "float32": TensorProto.FLOAT,
    "float64": TensorProto.DOUBLE,
    "string": TensorProto.STRING,
}


class Preprocessing:
    """The pieces of the graph. `inputs` and `outputs` have an entry for each kind of which there is a field."""

    def __init__(self, stats: Statistics) -> None:
        builder = OnnxBuilder()
        self.inputs: list[ValueInfoProto] = []
        self.outputs: list[ValueInfoProto] = []
        for kind in stats.kinds:
            width = stats.rules.part(kind.block).width
            self.inputs.append(_matrix(kind.name, kind.feed_dtype, width))
            self.outputs.append(_matrix(kind.block, BLOCK_DTYPES[kind.dtype], width))
            kind.add_to_graph(builder, stats.of_kind(kind))

        # The network takes every block. One without fields is made by taking no columns of another.
        for part in stats.rules.parts:
            if not part.width:
                no_indices = builder.constant(np.empty(0, np.int64))
                no_columns = builder.node("Gather", stats.kinds[0].block, no_indices, axis=1)
                builder.cast(no_columns, BLOCK_DTYPES[part.dtype], output=part.name)

        self.nodes = builder.nodes
        self.constants = builder.constants


def _matrix(name: str, dtype: GraphDtype, width: int) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, _ONNX_TYPES[dtype], [ROWS, width])


class OnnxBuilder:
    """The `GraphBuilder` that the kinds of field are given. That protocol documents the methods."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self._value_numbers = count()

    def node(self, operator: str, *inputs: str, output: str = "", unused_outputs: int = 0, **attributes: Any) -> str:
        output = output or f"preprocessing/{next(self._value_numbers)}"
        unused = [f"{output}/{number}" for number in range(unused_outputs)]
        node = helper.make_node(operator, inputs, [output, *unused], name=f"{output}/{operator}", **attributes)
        self.nodes.append(node)
        return output

    def constant(self, values: Any) -> str:
        array = np.array(values, dtype=object if isinstance(values, str) else None)
        name = f"preprocessing/constant/{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(array, name))
        return name

    def cast(self, value: str, dtype: GraphDtype, output: str = "") -> str:
        return self.node("Cast", value, to=_ONNX_TYPES[dtype], output=output)

    def choose(self, condition: str, then: Callable[[], str], otherwise: Callable[[], str], dtype: GraphDtype) -> str:
        then_branch = self._branch(then, dtype)
        else_branch = self._branch(otherwise, dtype)
        return self.node("If", condition, then_branch=then_branch, else_branch=else_branch)

    def _branch(self, add_nodes: Callable[[], str], dtype: GraphDtype) -> GraphProto:
        """Collect the nodes that `add_nodes` adds into a graph of their own."""
        outer_nodes = self.nodes
        self.nodes = []
        output = helper.make_tensor_value_info(add_nodes(), _ONNX_TYPES[dtype], None)
        branch = helper.make_graph(self.nodes, output.name, [], [output])
        self.nodes = outer_nodes
        return branch
