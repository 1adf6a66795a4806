"""Named blocks: the form in which rows reach a model.

Each kind of field fills one block, which is a matrix with a row for each row of data. The fields of that kind take up
its columns, in order.
"""

from collections.abc import Mapping
from typing import Any, Literal

from numpy.typing import NDArray

INPUTS = "inputs"  # the numeric fields, each minus its centre; NaN where missing
IDS = "ids"  # the ids of the categorical fields

Blocks = Mapping[str, NDArray[Any]]

# Shards hold 32-bit words. A float32 block holds ordered numbers, and an int32 block holds ids.
BlockDtype = Literal["float32", "int32"]
