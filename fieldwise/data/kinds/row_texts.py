"""Values of any shape as text, in which form the audit of a serving log can compare and show them."""

import json
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fieldwise.data.columns import Column


def row_texts(column: Column) -> NDArray[np.object_]:
    """Return each row's value as JSON, or empty text if it is missing. Equal values of one type give equal texts."""
    values = _canonical(column.to_pylist())
    texts = ["" if value is None else json.dumps(value, ensure_ascii=False) for value in values]
    return np.array(texts, object)


def _canonical(value: Any) -> Any:
    """Replace NaN with None, and -0.0 with 0.0, also within lists."""
    if isinstance(value, list):
        return [_canonical(item) for item in value]
    if isinstance(value, float):
        return None if math.isnan(value) else value + 0.0
    return value
