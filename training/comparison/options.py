"""The options of an encoder or a backbone, as a config gives them."""

import json
from collections.abc import Mapping
from typing import Any

Options = dict[str, Any]

# A candidate may hold this setting of `train` among the encoder's options.
ENCODER_RATE = "encoder_rate"


def describe_options(options: Mapping[str, Any]) -> str:
    """Write options as in "bins=8, scaling=log1p"."""
    descriptions = []
    for key, value in options.items():
        text = value if isinstance(value, str) else json.dumps(value)
        descriptions.append(f"{key}={text}")
    return ", ".join(descriptions)
