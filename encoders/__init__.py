"""Numeric encoders: modules that turn each numeric field's value into a vector."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from torch import nn

from encoders.adaptive import Dae, DaesGate, DaesTran
from encoders.autodis import AutoDis, AutoDisMlp
from encoders.base import NumericEncoder
from encoders.bspline import BSpline
from encoders.buckets import LogBucket, Quantile
from encoders.deer import Deer
from encoders.knots import Knots
from encoders.narydis import NaryDis, NaryDisLite
from encoders.periodic import Pbld, Periodic, Plr
from encoders.piecewise import PleA, PleB, PleRelu
from encoders.pointwise import DlrmBottom, FieldVector, Linear, LinearRelu, Power
from fieldwise.config.registry import configure
from fieldwise.errors import InputError
from fieldwise.stats.statistics import Statistics

__all__ = ["ENCODERS", "NumericEncoder", "build_encoder"]

ENCODERS: dict[str, type[NumericEncoder]] = {
    "knots": Knots,
    "field": FieldVector,
    "linear": Linear,
    "linear_relu": LinearRelu,
    "quantile": Quantile,
    "log_bucket": LogBucket,
    "autodis": AutoDis,
    "autodis_mlp": AutoDisMlp,
    "periodic": Periodic,
    "plr": Plr,
    "pbld": Pbld,
    "bspline": BSpline,
    "ple_a": PleA,
    "ple_b": PleB,
    "ple_relu": PleRelu,
    "deer": Deer,
    "narydis": NaryDis,
    "narydis_lite": NaryDisLite,
    "dae": Dae,
    "daes_gate": DaesGate,
    "daes_tran": DaesTran,
    "power": Power,
    "dlrm_bottom": DlrmBottom,
}


def configure_encoder(name: str, options: Mapping[str, Any]) -> partial[Any]:
    """Check a name and its options before any data is read. The result takes `stats` and `dim`."""
    return configure("encoder", ENCODERS, name, options, given=2)


def build_encoder(name: str, stats: Statistics, dim: int = 16, **options: Any) -> nn.Module:
    """An encoder by its name in `ENCODERS`, or by import path (`package.module:Class`)."""
    if not stats.width:
        raise InputError("These statistics have no numeric field to encode.")
    return configure_encoder(name, options)(stats, dim)
