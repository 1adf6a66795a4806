"""A user's own encoder and backbone. The backbone can fail on cue."""

import os
import signal
import time
from enum import Enum
from pathlib import Path

import torch
from torch import nn


class Tanh(nn.Module):
    def __init__(self, stats, dim, gain=1.0):
        super().__init__()
        self.weight = nn.Parameter(gain * torch.randn(stats.width, dim))

    def forward(self, x):
        return x.nan_to_num().tanh()[..., None] * self.weight


class Logistic(nn.Module):
    def __init__(self, shape, fault: str = ""):
        super().__init__()
        self.linear, self.fault, self.steps = nn.Linear(shape.flat, 1), fault, 0

    def forward(self, vectors):
        if self.fault and os.environ.get("HOROVOD_RANK", os.environ.get("RANK")) == "1":
            self.steps += 1
            if self.steps == 3:
                FAULTS[self.fault]()
        return self.linear(vectors.flatten(1))[:, 0]


FAULTS = {"raise": lambda: 1 / 0, "die": lambda: os.kill(os.getpid(), signal.SIGKILL), "hang": lambda: time.sleep(1000)}


class Squash(Enum):
    sin = "sin"
    cos = "cos"


class Forgetful(Logistic):
    """Its random vector is neither a parameter nor a buffer, so a checkpoint lacks it."""

    def __init__(self, shape: "OnlyForTypeCheckers", squash: Squash = Squash.sin, size: int = None, **rest):  # noqa: F821, RUF013
        super().__init__(shape)
        self.squash, self.offsets = getattr(torch, squash.value), torch.randn(shape.dim) * rest["noise"]

    def forward(self, vectors):
        return super().forward(self.squash(vectors + self.offsets))


class Deadly(Tanh):
    def forward(self, x):
        FAULTS["die"]()


class Stuck(Logistic):
    def forward(self, vectors):
        if self.training and torch.is_grad_enabled():
            FAULTS["hang"]()
        return super().forward(vectors)


class Witness(Logistic):
    """Each rank writes down which network it is in."""

    def __init__(self, shape, folder: str):
        super().__init__(shape)
        engine, rank = ("horovod", "HOROVOD_RANK") if "HOROVOD_RANK" in os.environ else ("ddp", "RANK")
        Path(folder, f"{engine}-rank{os.environ[rank]}").write_text(os.readlink("/proc/self/ns/net"))
