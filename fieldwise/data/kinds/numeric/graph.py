"""The arithmetic of `rule.py` as ONNX nodes. The parity audit checks that the two agree."""

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from fieldwise.data.kinds.graph_builder import GraphBuilder
from fieldwise.data.kinds.numeric.rule import INPUT_LIMIT, NumericRule


def add_numeric_nodes(graph: GraphBuilder, rules: Sequence[NumericRule], raw: str, output: str) -> None:
    """Lead from the float64 matrix `raw` to the float32 matrix `output`. Both have a column for each rule."""
    values = _replace_markers(graph, rules, raw)
    values = _fill_missing(graph, rules, values)
    centred = graph.node("Sub", values, graph.constant([rule.center for rule in rules]))
    clipped = graph.node("Clip", centred, graph.constant(-INPUT_LIMIT), graph.constant(INPUT_LIMIT))
    # This keeps a missing value NaN, whatever a runtime's Clip makes of NaN and the infinities.
    marked = graph.node("Add", clipped, _zero_or_nan(graph, values))
    graph.cast(marked, "float32", output=output)


def _replace_markers(graph: GraphBuilder, rules: Sequence[NumericRule], values: str) -> str:
    """Each pass compares with one marker of every field. A field with fewer markers gets NaN, which equals nothing."""
    markers_by_field = [rule.missing.markers() for rule in rules]
    for markers in zip_longest(*markers_by_field, fillvalue=np.nan):
        is_marker = graph.node("Equal", values, graph.constant(markers))
        values = graph.node("Where", is_marker, graph.constant(np.nan), values)
    return values


def _fill_missing(graph: GraphBuilder, rules: Sequence[NumericRule], values: str) -> str:
    if all(rule.missing.fill is None for rule in rules):
        return values
    fills = graph.constant([np.nan if rule.missing.fill is None else rule.missing.fill for rule in rules])
    is_missing = graph.node("IsNaN", _zero_or_nan(graph, values))
    return graph.node("Where", is_missing, fills, values)


def _zero_or_nan(graph: GraphBuilder, values: str) -> str:
    """x - x is 0 where x is finite, and NaN elsewhere."""
    return graph.node("Sub", values, values)
