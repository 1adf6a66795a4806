"""The `edges` option: from a rule or a team's own edges to bins on an encoder's scale."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field

from encoders.lookup import Bins
from encoders.scaling import Scaling
from fieldwise.edges import MAX_BINS, EdgeRule
from fieldwise.errors import InputError
from fieldwise.numeric_field import NumericField
from fieldwise.roles import per_field
from fieldwise.statistics import Statistics
from fieldwise.transform import narrow

OwnEdges = Annotated[list[float], Field(min_length=1, max_length=MAX_BINS)]
Edges = EdgeRule | dict[str, EdgeRule | OwnEdges]  # one rule, or by name or pattern a rule or raw values


def make_bins(stats: Statistics, scaling: Scaling, bins: int, edges: Edges) -> Bins:
    return Bins(warped_edges(stats, scaling, raw_edges(stats, bins, edges)), bins)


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


def warped_edges(
    stats: Statistics, scaling: Scaling, edges: Sequence[NDArray[np.float64]]
) -> list[NDArray[np.float32]]:
    """Raw edges through the same arithmetic as the values: at least two a field, strictly increasing."""
    centred = [narrow(own, field.center) for own, field in zip(edges, stats.numeric.values(), strict=True)]
    padded = Bins([np.pad(own, (0, 2), "edge") if len(own) else np.zeros(2, np.float32) for own in centred]).edges
    with torch.no_grad():
        distinct = [np.unique(own) for own in scaling.warp(padded.T).T.numpy()]
    return [own if len(own) > 1 else own + np.array([-0.5, 0.5], np.float32) * max(1, abs(own[0])) for own in distinct]
