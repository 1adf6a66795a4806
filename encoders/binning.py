"""The `edges` option: from a rule, or from edges that a user gives, to bins on an encoder's scale."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field

from encoders.interface import Floats, Tuning
from encoders.ops.lookup import Bins
from encoders.scaling import Scaling
from fieldwise.data.kinds.numeric.field import NumericField
from fieldwise.data.kinds.numeric.rule import narrow
from fieldwise.data.name_patterns import per_field
from fieldwise.errors import InputError
from fieldwise.stats.edges import MAX_BINS, EdgeRule
from fieldwise.stats.statistics import Statistics

GivenEdges = Annotated[list[float], Field(min_length=1, max_length=MAX_BINS)]
# One rule for all fields; or, by a field's name or pattern, a rule or a list of raw values.
Edges = EdgeRule | dict[str, EdgeRule | GivenEdges]

BIN_TUNING = Tuning("bins", (64, 8, 32))


def make_bins(stats: Statistics, scaling: Scaling, bins: int, edges: Edges) -> Bins:
    raw = raw_edges(stats, bins, edges)
    result = as_bins(warp_values(stats, scaling, raw), bins)
    result.raw_edges = dict(zip(stats.numeric, raw, strict=True))
    return result


def raw_edges(stats: Statistics, bins: int, edges: Edges) -> list[Floats]:
    """Each field's edges in raw units."""
    rules_by_pattern = {"*": edges} if isinstance(edges, str) else edges
    rules = per_field(rules_by_pattern, stats.numeric, "edges")
    if "tree" in rules.values() and stats.positives is None:
        raise InputError("Tree edges follow the label. Pass `label=` to `Statistics.fit`.")
    return [_field_edges(field, bins, rules.get(name, "quantile")) for name, field in stats.numeric.items()]


def _field_edges(field: NumericField, bins: int, rule: EdgeRule | list[float]) -> Floats:
    if isinstance(rule, str):
        return field.edges(bins, rule)
    if (np.diff(rule) <= 0).any():
        raise InputError(f"The `edges` of {field.name!r} must be strictly increasing, but are {rule!r:.100}.")
    # The train range's ends join the given edges where they lie outside them. An empty field has no ends.
    train_range = field.edges(1)
    minimum = train_range[:1]
    maximum = train_range[-1:]
    return np.concatenate([minimum[minimum < rule[0]], rule, maximum[maximum > rule[-1]]])


def as_inputs(stats: Statistics, raw: Sequence[Floats]) -> torch.Tensor:
    """Each field's raw values as a column of model inputs, padded with zeros."""
    padded = np.zeros((max(1, *map(len, raw)), stats.width), np.float32)
    for column, (values, field) in enumerate(zip(raw, stats.numeric.values(), strict=True)):
        padded[: len(values), column] = narrow(values, field.center)
    return torch.from_numpy(padded)


def warp_values(stats: Statistics, scaling: Scaling, raw: Sequence[Floats]) -> list[NDArray[np.float32]]:
    """Put each field's raw values through the same arithmetic as the rows that will be compared with them."""
    warped = scaling.warp(as_inputs(stats, raw)).numpy()
    return [warped[: len(values), column] for column, values in enumerate(raw)]


def unwarp_edges(stats: Statistics, scaling: Scaling, bins: Bins, edges: torch.Tensor) -> list[Floats]:
    """Each field's `edges`, which have the shape of `bins.edges`, back in raw units and without padding."""
    train_values = [field.summary.values if field.count else np.zeros(1) for field in stats.numeric.values()]
    warped_values = warp_values(stats, scaling, train_values)
    result = []
    for column, (raw, warped) in enumerate(zip(train_values, warped_values, strict=True)):
        edge_count = int(bins.last[column]) + 2
        # The warp is increasing, so interpolating between the train values undoes it.
        result.append(np.interp(edges[column, :edge_count].numpy(), warped, raw))
    return result


def as_bins(edges: Sequence[NDArray[np.float32]], min_bins: int = 1) -> Bins:
    """Bins from each field's edges, padded to at least `min_bins`."""
    return Bins([_distinct_edges(field_edges) for field_edges in edges], min_bins)


def _distinct_edges(edges: NDArray[np.float32]) -> NDArray[np.float32]:
    """The edges without duplicates. A field with fewer than two gets one bin around its value."""
    distinct = np.unique(edges) if len(edges) else np.zeros(1, np.float32)
    if len(distinct) > 1:
        return distinct
    return distinct + np.array([-0.5, 0.5], np.float32) * max(1, abs(distinct[0]))
