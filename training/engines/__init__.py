"""The engines through which ranks share gradients. The training loop sees only `Engine`."""

from fieldwise.config.settings import TrainSettings
from training.engines.base import Engine

__all__ = ["Engine", "start_engine"]


def start_engine(settings: TrainSettings) -> Engine:
    """Join the other ranks, if there are any, and open this rank's device."""
    if settings.engine == "horovod":
        from training.engines.horovod import HorovodEngine

        return HorovodEngine(settings.device)
    from training.engines.ddp import DdpEngine

    return DdpEngine(settings.device)
