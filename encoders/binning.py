"""The `edges` option: from a rule or a team's own edges to bins on an encoder's scale."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field

from encoders.ops.lookup import Bins
from encoders.scaling import Scaling
from fieldwise.data.field_plan import per_field
from fieldwise.errors import InputError
from fieldwise.stats.edges import MAX_BINS, EdgeRule
from fieldwise.stats.numeric_field import NumericField
from fieldwise.stats.statistics import Statistics
from fieldwise.stats.transform import narrow

OwnEdges = Annotated[list[float], Field(min_length=1, max_length=MAX_BINS)]
Edges = EdgeRule | dict[str, EdgeRule | OwnEdges]  # one rule, or by name or pattern a rule or raw values


def make_bins(stats: Statistics, scaling: Scaling, bins: int, edges: Edges) -> Bins:
    raw = raw_edges(stats, bins, edges)
    made = as_bins(warp_values(stats, scaling, raw), bins)
    made.raw_edges = dict(zip(stats.numeric, raw, strict=True))
    return made


def raw_edges(stats: Statistics, bins: int, edges: Edges) -> list[NDArray[np.float64]]:
    rules = per_field({"*": edges} if isinstance(edges, str) else edges, stats.numeric, "edges")
    if "tree" in rules.values() and stats.positives is None:
        raise InputError("Tree edges follow the label. Pass `label=` to `Statistics.fit`.")
    return [_field_edges(field, bins, rules.get(name, "quantile")) for name, field in stats.numeric.items()]


def _field_edges(field: NumericField, bins: int, rule: EdgeRule | list[float]) -> NDArray[np.float64]:
    if isinstance(rule, str):
        return field.edges(bins, rule)
    if (np.diff(rule) <= 0).any():
        raise InputError(f"The `edges` of {field.name!r} must be strictly increasing, but are {rule!r:.100}.")
    ends = field.edges(1)
    return np.concatenate([ends[:1][ends[:1] < rule[0]], rule, ends[-1:][ends[-1:] > rule[-1]]])


def as_inputs(stats: Statistics, raw: Sequence[NDArray[np.float64]]) -> torch.Tensor:
    """Each field's raw values as a column of model inputs, padded with zeros."""
    padded = np.zeros((max(1, *map(len, raw)), stats.width), np.float32)
    for place, (own, field) in enumerate(zip(raw, stats.numeric.values(), strict=True)):
        padded[: len(own), place] = narrow(own, field.center)
    return torch.from_numpy(padded)


def warp_values(stats: Statistics, scaling: Scaling, raw: Sequence[NDArray[np.float64]]) -> list[NDArray[np.float32]]:
    """Each field's raw values, through the same arithmetic as the rows that will be compared with them."""
    warped = scaling.warp(as_inputs(stats, raw)).numpy()
    return [warped[: len(own), place] for place, own in enumerate(raw)]


def as_bins(edges: Sequence[NDArray[np.float32]], most: int = 1) -> Bins:
    """Without duplicates. A field with fewer than two edges gets one bin around its value."""
    distinct = [np.unique(own) if len(own) else np.zeros(1, np.float32) for own in edges]
    margin = np.array([-0.5, 0.5], np.float32)
    return Bins([own if len(own) > 1 else own + margin * max(1, abs(own[0])) for own in distinct], most)
