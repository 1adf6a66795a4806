"""The kinds of field that exist."""

from typing import Any

from fieldwise.data.kinds.base import FieldKind
from fieldwise.data.kinds.categorical.kind import CategoricalKind
from fieldwise.data.kinds.numeric.kind import NumericKind

NUMERIC = NumericKind()
CATEGORICAL = CategoricalKind()

# This is the order of a model's fields and of the blocks in a shard's row, so a new kind goes at the end.
KINDS: list[FieldKind[Any]] = [NUMERIC, CATEGORICAL]
