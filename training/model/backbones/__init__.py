"""Backbones: networks from the fields' vectors to the features that the tasks' heads read."""

from collections.abc import Mapping
from functools import partial

from torch import nn

from fieldwise.config.registry import configure
from training.model.backbones.attention import AutoInt
from training.model.backbones.base import Backbone, FieldShape
from training.model.backbones.cross import Dcn, DcnV2, XDeepFm
from training.model.backbones.deep import DeepFm, Dnn, Nfm, WideDeep
from training.model.backbones.ensemble import Ensemble
from training.model.backbones.gated import FinalMlp, MaskNet
from training.model.backbones.pairwise import Dlrm, FiBiNet, Pnn

__all__ = ["BACKBONES", "Backbone", "FieldShape", "configure_backbone"]

BACKBONES: dict[str, type[Backbone]] = {
    "ensemble": Ensemble,
    "dnn": Dnn,
    "wide_deep": WideDeep,
    "deepfm": DeepFm,
    "nfm": Nfm,
    "pnn": Pnn,
    "dcn": Dcn,
    "dcnv2": DcnV2,
    "autoint": AutoInt,
    "fibinet": FiBiNet,
    "xdeepfm": XDeepFm,
    "finalmlp": FinalMlp,
    "masknet": MaskNet,
    "dlrm": Dlrm,
}


def configure_backbone(name: str, options: Mapping[str, object]) -> partial[nn.Module]:
    """Check a name and its options before any data is read. Calling the result with a `FieldShape` builds it."""
    return configure("backbone", BACKBONES, name, options, given=1)
