"""How ranks share gradients. The training loop sees only `Engine`."""

import os

from fieldwise.config.settings import TrainSettings
from training.engines.base import Engine

__all__ = ["Engine", "launcher_engine", "start_engine"]


def launcher_engine() -> str | None:
    """The engine whose launcher started this process as a rank, if any did."""
    if "HOROVOD_RANK" in os.environ:
        return "horovod"
    return "ddp" if {"RANK", "WORLD_SIZE", "LOCAL_RANK"} <= os.environ.keys() else None


def start_engine(settings: TrainSettings) -> Engine:
    if settings.engine == "horovod":
        from training.engines.horovod import HorovodEngine

        return HorovodEngine(settings.device)
    from training.engines.ddp import DdpEngine

    return DdpEngine(settings.device)
