"""Find out whether a launcher, such as `torchrun` or `horovodrun`, started this process as one rank of a job."""

import os
from typing import Literal, NamedTuple

_TORCH_VARIABLES = ("RANK", "WORLD_SIZE", "LOCAL_RANK")


class LaunchedRank(NamedTuple):
    """What a launcher tells a rank through the environment."""

    engine: Literal["ddp", "horovod"]
    rank: int
    size: int  # the number of ranks on all hosts
    local_rank: int
    local_size: int  # the number of ranks on this host


def launched_rank() -> LaunchedRank | None:
    """Return this process's rank, or None if no launcher started it."""
    if "HOROVOD_RANK" in os.environ:
        return LaunchedRank(
            engine="horovod",
            rank=_read_number("HOROVOD_RANK", default=0),
            size=_read_number("HOROVOD_SIZE", default=1),
            local_rank=_read_number("HOROVOD_LOCAL_RANK", default=0),
            local_size=_read_number("HOROVOD_LOCAL_SIZE", default=1),
        )
    if all(name in os.environ for name in _TORCH_VARIABLES):
        local_rank = _read_number("LOCAL_RANK", default=0)
        return LaunchedRank(
            engine="ddp",
            rank=_read_number("RANK", default=0),
            size=_read_number("WORLD_SIZE", default=1),
            local_rank=local_rank,
            local_size=_read_number("LOCAL_WORLD_SIZE", default=local_rank + 1),
        )
    return None


def is_main_rank() -> bool:
    """Return whether this process reports the job's result: it is rank 0, or no launcher started it."""
    launched = launched_rank()
    return launched is None or launched.rank == 0


def _read_number(variable: str, default: int) -> int:
    return int(os.environ.get(variable) or default)
