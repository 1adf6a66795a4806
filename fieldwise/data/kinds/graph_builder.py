"""What a kind of field needs in order to write its transform as ONNX nodes.

This package must load without `onnx`, so the implementation is in `training/export/preprocessing.py`.
"""

from collections.abc import Callable
from typing import Any, Literal, Protocol

GraphDtype = Literal["bool", "int32", "int64", "float32", "float64", "string"]


class GraphBuilder(Protocol):
    """Values are referred to by name. Each method adds to the graph, and returns the name of its result."""

    def node(self, operator: str, *inputs: str, output: str = "", unused_outputs: int = 0, **attributes: Any) -> str:
        """Apply an ONNX operator. `output` names its first result, and `unused_outputs` counts any further ones."""

    def constant(self, values: Any) -> str:
        """Add text, a number or an array. Python floats become float64, and Python integers int64."""

    def cast(self, value: str, dtype: GraphDtype, output: str = "") -> str:
        """Convert a value to another type."""

    def choose(self, condition: str, then: Callable[[], str], otherwise: Callable[[], str], dtype: GraphDtype) -> str:
        """Add two branches, of which only one runs. Each function adds a branch's nodes and returns its result."""
