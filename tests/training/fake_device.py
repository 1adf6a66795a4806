"""Train and score every encoder and backbone on a device that holds no values, and print what went wrong for each.

It stands for a GPU: reading a value raises, and so does a tensor that was left on the host. Registering the device
cannot be undone, so test_fake_device.py runs this in a process of its own.
"""

import json
from contextlib import contextmanager
from unittest import mock

import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from encoders.ops import kernels
from fieldwise.config.settings import TrainSettings
from tests.training.steps import DIRTY_LAYOUT, EVERY_PART, dirty_model
from training.data.padding import Batch
from training.engines import start_engine
from training.evaluation.accumulator import ScoredRows
from training.evaluation.binary_metrics import BinaryAccumulator
from training.evaluation.evaluate import BatchScorer
from training.loop.learner import Learner

ROWS = 16


class Launches(TorchDispatchMode):
    """Counts the operations that a GPU would run, within graphs and outside them."""

    def __init__(self):
        super().__init__()
        self.counts, self.where = {"inside": 0, "outside": 0, "graphs": 0}, "outside"

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        tensors = [leaf for leaf in tree_leaves([args, kwargs, result]) if isinstance(leaf, torch.Tensor)]
        if func.namespace != "prim":
            if any(tensor.is_cpu for tensor in tensors):
                raise RuntimeError(f"{func} meets a tensor on the host")
            self.counts[self.where] += not (func.is_view or "empty" in func.__name__ or "view" in func.__name__)
        return result

    def replayed(self, work, device):
        def replay():
            self.counts["graphs"] += 1
            self.where = "inside"
            work()
            self.where = "outside"

        return replay


class Planted(nn.Module):
    """A backbone with a fault that would stall or break a GPU."""

    def __init__(self, shape, fault: str):
        super().__init__()
        self.linear, self.fault = nn.Linear(shape.flat, 1), fault
        self.on_host = torch.tensor(2.0)  # no buffer, so it stays behind

    def forward(self, vectors):
        logits = self.linear(vectors.flatten(1))[:, 0]
        faults = {
            "item": lambda: logits.abs().max().item(),
            "host tensor": lambda: self.on_host,
            "mask": lambda: logits[logits > 0].sum(),
            "copy": lambda: torch.ones(1).to(logits.device),
        }
        return logits * faults[self.fault]()


def moved(tensor, device):
    return torch.empty(tensor.shape, dtype=tensor.dtype, device=device)


def moved_model(model, device):
    for module in model.modules():
        for name, parameter in module.named_parameters(recurse=False):
            setattr(module, name, nn.Parameter(moved(parameter, device), parameter.requires_grad))
        for name, buffer in module.named_buffers(recurse=False):
            setattr(module, name, moved(buffer, device))
    return model


@contextmanager
def moving_without_values():
    with mock.patch.object(torch.Tensor, "to", moved), mock.patch.object(nn.Module, "to", moved_model):
        yield


@contextmanager
def replaying(launches):
    with (
        mock.patch("training.loop.recipe.choose_replay", return_value=True),
        mock.patch("training.loop.learner.Replayed", launches.replayed),
        mock.patch("training.evaluation.evaluate.Replayed", launches.replayed),
    ):
        yield


def run(settings, device):
    """The launches of a step on a padded batch."""
    model, launches = dirty_model(settings), Launches()
    train = TrainSettings(device="cpu")
    engine = start_engine(train)
    engine.device = device
    with FakeTensorMode(allow_non_fake_inputs=True), replaying(launches):
        with moving_without_values():
            learner = Learner(model, train, engine, DIRTY_LAYOUT, ROWS, average=0.9)
            score = BatchScorer(model, Batch(ROWS, DIRTY_LAYOUT, device), replayed=True)
        metrics = BinaryAccumulator({"site": ["a", "b"]}, grouped=False, device=device)
        words = torch.empty(ROWS - 1, DIRTY_LAYOUT.words, dtype=torch.int32, device=device)
        with launches:
            learner.step(words, ROWS)  # DAES sorts its reservoir after the first of every hundred steps
            launches.counts = dict.fromkeys(launches.counts, 0)
            learner.step(words, ROWS)
            counts = dict(launches.counts)
            with learner.averaged():
                logits = score(words)[:, 0]
                metrics.add(ScoredRows(logits, logits, logits, words[:, :1], None))
    return counts


def outcome(settings, device):
    try:
        return run(settings, device)
    except RuntimeError as error:
        return {"error": f"{type(error).__name__}: {error}"}


if __name__ == "__main__":
    _setup_privateuseone_for_python_backend("npy")
    torch.npy.get_amp_supported_dtype = lambda: [torch.float16]
    torch.autograd.set_multithreading_enabled(False)
    kernels.on_gpu = lambda tensor: tensor.device.type == "npy"
    planted = {
        f"planted {fault}": {"backbone": {"name": "__main__:Planted", "fault": fault}}
        for fault in ("item", "host tensor", "mask", "copy")
    }
    models = {"default": {}} | EVERY_PART | planted
    print(json.dumps({name: outcome(settings, torch.device("npy", 0)) for name, settings in models.items()}))
