"""The model's parts for further kinds of field, which are all kinds but numeric and categorical.

Those two have the numeric encoder and the id table, each of which the optimiser treats in a special way.
"""

from collections.abc import Callable, Mapping
from typing import Any

from fieldwise.data.kinds.base import FieldKind
from fieldwise.data.kinds.registry import CATEGORICAL, NUMERIC
from fieldwise.errors import listing
from fieldwise.stats.statistics import Statistics
from training.model.embedders.base import Embedder

# The class of each further kind's embedder, by the name of the kind.
EMBEDDERS: dict[str, Callable[[Mapping[str, Any], int], Embedder]] = {}


def further_kinds(stats: Statistics) -> list[FieldKind[Any]]:
    """List the further kinds of which there is a field, in the order of their vectors."""
    return [kind for kind in stats.kinds if kind not in (NUMERIC, CATEGORICAL)]


def build_embedder(kind: FieldKind[Any], stats: Statistics, dim: int) -> Embedder:
    fields = stats.of_kind(kind)
    if kind.name not in EMBEDDERS:
        raise NotImplementedError(
            f"The model cannot read {listing(list(fields))}, because the kind `{kind.name}` has no embedder. "
            "Add one to `EMBEDDERS` in training/model/embedders."
        )
    return EMBEDDERS[kind.name](fields, dim)
