"""Give the calling program its random state back after a job.

Training seeds torch's global generators and selects a GPU. Building a model draws from those generators, and Great
Expectations draws from Python's. This module never imports torch itself, because many jobs do not need it.
"""

import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType


@contextmanager
def restoring_random_state() -> Iterator[None]:
    """After the block, the random state of Python and of torch, and torch's current GPU, are as they were before."""
    torch = sys.modules.get("torch")
    with ExitStack() as on_exit:
        on_exit.callback(random.setstate, random.getstate())
        if torch is None:
            on_exit.callback(_forget_seed)
        else:
            on_exit.callback(torch.set_rng_state, torch.get_rng_state())
            _restore_cuda_on_exit(torch, on_exit)
        yield


def _forget_seed() -> None:
    """If the job imported torch, leave it seeded at random, as a fresh import would be."""
    torch = sys.modules.get("torch")
    if torch is not None:
        torch.seed()


def _restore_cuda_on_exit(torch: ModuleType, on_exit: ExitStack) -> None:
    if torch.cuda.is_initialized():
        on_exit.callback(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())
        on_exit.callback(torch.cuda.set_device, torch.cuda.current_device())
    else:
        # Reading the state would start CUDA. Nothing was drawn yet, and `torch.manual_seed` seeds all devices alike.
        on_exit.callback(torch.cuda.manual_seed_all, torch.initial_seed())
