"""rtdl-num-embeddings' PLE-B with the edges and weights of ours, so that both compute the same."""

import copy
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import rtdl_num_embeddings as rtdl
import torch
from torch import Tensor, nn

from benchmarks.synthetic import KINDS
from encoders.piecewise import PleB
from fieldwise import Statistics
from fieldwise.config.settings import ModelSettings
from training.model.click_model import ClickModel

COMPLETE_KINDS = tuple(kind for kind in KINDS if kind != "often_missing")  # the peer has no missing values


def in_rtdl_slots(steps: Tensor, bins: list[int]) -> Tensor:
    """rtdl keeps a field's last bin in the last slot, and pads in the middle, up to the most bins of any field."""
    orders = [[*range(count - 1), *range(count, max(bins)), count - 1] for count in bins]
    return torch.stack([field_steps[order] for field_steps, order in zip(steps, orders, strict=True)])


def rtdl_encoder(ours: PleB) -> nn.Module:
    """It takes z-scores."""
    bins = (ours.bins.last + 1).tolist()
    edges = ours.scaling.finish(ours.bins.edges.T).T
    with warnings.catch_warnings(action="ignore"):
        unpadded_edges = [field[: count + 1] for field, count in zip(edges, bins, strict=True)]
        peer = rtdl.PiecewiseLinearEmbeddings(unpadded_edges, ours.weight.shape[1], activation=False, version="B")
    peer.linear.weight.data = in_rtdl_slots(ours.steps.data, bins)
    peer.linear0.weight.data = ours.weight.data.clone()
    peer.linear0.bias.data = ours.bias.data.clone()
    return peer


def with_rtdl_encoder(model: ClickModel) -> ClickModel:
    peer = copy.deepcopy(model)
    peer.encoder = rtdl_encoder(peer.encoder)
    return peer


def shaken_model(stats: Statistics, settings: Mapping[str, Any]) -> ClickModel:
    """PLE-B with 64 bins and random steps, large enough that a wrong bin would show in the scores."""
    torch.manual_seed(0)
    model = ClickModel(stats, ModelSettings.model_validate({"encoder": {"name": "ple_b", "bins": 64}, **settings}))
    nn.init.normal_(model.encoder.steps, std=0.05)
    return model.eval()


class RtdlScorer:
    """Raw values to probabilities in eager torch."""

    def __init__(self, model: ClickModel, stats: Statistics) -> None:
        self.encoder = rtdl_encoder(model.encoder)
        self.backbone = model.backbone
        self.prior = model.head.prior
        self.means, self.scales = np.array([(field.mean, field.scale) for field in stats.numeric.values()]).T.copy()

    @torch.inference_mode()
    def predict(self, rows: Any, to_matrix: Callable[[Any], np.ndarray]) -> np.ndarray:
        scores = torch.from_numpy(((to_matrix(rows) - self.means) / self.scales).astype(np.float32, order="C"))
        logits = self.backbone(self.encoder(scores))
        return (logits.reshape(len(scores), -1).mean(dim=1) + self.prior).sigmoid().numpy()
