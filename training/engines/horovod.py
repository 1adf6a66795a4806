"""Horovod. No other module imports it."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import version

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from fieldwise.errors import InputError
from training.engines.base import Engine, choose_device

try:
    import horovod.torch as hvd
    from horovod.runner.common.util.hosts import get_host_assignments, parse_hosts
    from horovod.runner.gloo_run import create_run_env_vars, create_slot_env_vars
    from horovod.runner.http.http_server import RendezvousHandler, RendezvousHTTPServer
except ImportError as error:
    raise InputError(f"Horovod is not installed ({error}). Run `make horovod`, or set `train.engine: ddp`.") from None

LOOPBACK = "127.0.0.1"


class HorovodEngine(Engine):
    def __init__(self, device: str) -> None:
        # Its stall check never ends a job under Gloo, and would warn while rank 0 runs Spark's stages.
        os.environ.setdefault("HOROVOD_STALL_CHECK_DISABLE", "1")
        os.environ.setdefault("HOROVOD_GLOO_TIMEOUT_SECONDS", "300")
        if "HOROVOD_RANK" not in os.environ:
            os.environ.setdefault("HOROVOD_GLOO_IFACE", "lo")
        hvd.init()
        self.rank, self.size, self.local_size = hvd.rank(), hvd.size(), hvd.local_size()
        self.device = choose_device(device, hvd.local_rank(), self.local_size, _gpu_from_spark())
        if self.device.type == "cuda":
            describe_build(for_gpus=True)
            torch.cuda.set_device(self.device)

    def distribute(self, model: nn.Module, optimizer: Optimizer) -> tuple[nn.Module, Optimizer]:
        hvd.broadcast_parameters(dict(model.named_parameters()), root_rank=0)
        trained = [(name, parameter) for name, parameter in model.named_parameters() if parameter.requires_grad]
        return model, hvd.DistributedOptimizer(optimizer, trained)

    @contextmanager
    def averaged_gradients(self, optimizer: Optimizer) -> Iterator[None]:
        # Clipping before this point would clip each rank's own gradient, and the ranks would drift apart.
        optimizer.synchronize()  # type: ignore[attr-defined]
        with optimizer.skip_synchronize():  # type: ignore[attr-defined]
            yield

    def sum(self, values: Tensor) -> Tensor:
        return hvd.allreduce(values, op=hvd.Sum, name=f"sum.{values.numel()}")

    def gather(self, rows: Tensor) -> Tensor:
        return hvd.allgather(rows.contiguous(), name="gather")

    def close(self) -> None:
        hvd.shutdown()


def describe_build(for_gpus: bool) -> str:
    if not hasattr(hvd, "init"):  # it hides that its extension did not load
        raise InputError("Horovod was built for another PyTorch. Run `make horovod` in a fresh .venv.")
    if for_gpus and not hvd.cuda_built():
        raise InputError("Horovod was built for CPUs. Run `make horovod-nccl`, or set `train.device: cpu`.")
    built = {"Gloo": hvd.gloo_built(), "CUDA": hvd.cuda_built(), "NCCL": hvd.nccl_built()}
    return f"{version('horovod')}, with {', '.join(name for name, is_built in built.items() if is_built)}"


def _gpu_from_spark() -> int | None:
    if "HOROVOD_SPARK_WORK_DIR" not in os.environ:
        return None
    from horovod.spark.task import get_available_devices

    return next(map(int, get_available_devices()), None)


def run_on_spark(rank: Callable[[], None], ranks: int, interface: str | None, python: str, timeout: float) -> None:
    """A Spark task for each rank, on the active session."""
    from horovod.spark import run

    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        output = {"stdout": sys.stderr, "stderr": sys.stderr, "verbose": 0}
        nics = [interface] if interface else None
        run(rank, num_proc=ranks, use_gloo=True, nics=nics, executable=python, start_timeout=timeout, **output)
    finally:
        for number, handler in handlers.items():  # it puts in its own, which would then swallow every signal
            signal.signal(number, handler)


@contextmanager
def local_rendezvous(ranks: int) -> Iterator[list[dict[str, str]]]:
    """Serve Horovod's rendezvous on the loopback address, which `horovodrun` cannot, and give each rank's variables."""
    slots = get_host_assignments(parse_hosts(f"{LOOPBACK}:{ranks}"), ranks)
    with RendezvousHTTPServer((LOOPBACK, 0), RendezvousHandler, verbose=0) as server:
        server.init(slots)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        shared = create_run_env_vars(LOOPBACK, ["lo"], str(server.server_address[1]))
        try:
            yield [shared | create_slot_env_vars(slot) for slot in slots]
        finally:
            server.shutdown()
