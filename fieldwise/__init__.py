"""The code that Spark, training and serving share. Nothing here imports Spark or torch."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

# ONNX Runtime reports usage to its makers unless this is set before it loads.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

if TYPE_CHECKING:
    from fieldwise.errors import InputError
    from fieldwise.serving.scorer import Scorer
    from fieldwise.stats.statistics import Statistics

__all__ = ["InputError", "Scorer", "Statistics"]

_MODULE_OF = {
    "InputError": "fieldwise.errors",
    "Scorer": "fieldwise.serving.scorer",
    "Statistics": "fieldwise.stats.statistics",
}


def __getattr__(name: str) -> Any:
    """Import a public name on first use, so that `fieldwise --help` and Spark's workers load only what they need."""
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'fieldwise' has no attribute {name!r}")
    return getattr(import_module(_MODULE_OF[name]), name)
