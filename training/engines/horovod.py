"""The Horovod engine, and Horovod's two ways to start ranks. No other module imports Horovod."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version

from torch import Tensor

from fieldwise.errors import InputError
from fieldwise.host import environment_defaults
from fieldwise.ranks import launched_rank
from training.engines.base import Engine, Wait
from training.engines.devices import choose_device, count_gpus, open_device

try:
    import horovod.torch as hvd
    from horovod.runner.common.util.hosts import get_host_assignments, parse_hosts
    from horovod.runner.gloo_run import create_run_env_vars, create_slot_env_vars
    from horovod.runner.http.http_server import RendezvousHandler, RendezvousHTTPServer
except ImportError as error:
    raise InputError(f"Horovod is not installed ({error}). Run `make horovod`, or set `train.engine: ddp`.") from None

LOOPBACK = "127.0.0.1"
# Horovod's stall check never ends a job under Gloo, and would warn while rank 0 runs Spark's stages.
COMMON_SETTINGS = {"HOROVOD_STALL_CHECK_DISABLE": "1", "HOROVOD_GLOO_TIMEOUT_SECONDS": "300"}
# A step on a GPU takes about as long as Horovod's default cycle of 1 ms, for which every exchange would wait.
# With async completion, the stream waits for NCCL, and the host does not.
GPU_SETTINGS = {"HOROVOD_CYCLE_TIME": "0.1", "HOROVOD_ENABLE_ASYNC_COMPLETION": "1"}
# A step on a CPU is long, and a cycle of 1 ms would take a quarter of each core from it.
CPU_SETTINGS = {"HOROVOD_CYCLE_TIME": "10"}


class HorovodEngine(Engine):
    def __init__(self, device: str) -> None:
        check_build()
        with environment_defaults(_default_settings(device)):  # Horovod reads them all while it starts
            hvd.init()
        self.rank = hvd.rank()
        self.size = hvd.size()
        self.local_size = hvd.local_size()
        self.device = choose_device(device, hvd.local_rank(), self.local_size, _gpu_from_spark())
        check_build(gpu_ranks=self.size if self.device.type == "cuda" else 0)
        open_device(self.device)

    def broadcast(self, tensors: Mapping[str, Tensor]) -> None:
        if self.size > 1:
            hvd.broadcast_parameters(dict(tensors), root_rank=0)

    def start_sum(self, name: str, values: Tensor) -> Wait:
        handle = hvd.allreduce_async_(values, op=hvd.Sum, name=name)
        return lambda: hvd.synchronize(handle)

    def start_gather(self, name: str, rows: Tensor, gathered: Tensor) -> Wait:
        # Horovod caches the sizes that the ranks agreed on for a name, and asks again only if a shape changes.
        handle = hvd.allgather_async(rows, name=name)
        return lambda: gathered.copy_(hvd.synchronize(handle))

    def gather(self, rows: Tensor) -> Tensor:
        return hvd.allgather(rows.contiguous(), name="gather") if self.size > 1 else rows

    def close(self) -> None:
        hvd.shutdown()


def _default_settings(device: str) -> dict[str, str]:
    """Return Horovod's environment variables as we want them, unless the user has set them."""
    settings = dict(COMMON_SETTINGS)
    settings.update(GPU_SETTINGS if count_gpus(device) else CPU_SETTINGS)
    launched = launched_rank()
    if launched is None or launched.engine != "horovod":
        settings["HOROVOD_GLOO_IFACE"] = "lo"  # a single rank must not listen on the network
    return settings


def check_build(gpu_ranks: int = 0) -> None:
    """Refuse a build of Horovod that does not load, or that does not suit this many ranks on GPUs."""
    if not hasattr(hvd, "init"):  # Horovod hides the error if its extension does not load
        raise InputError("Horovod was built for another PyTorch. Run `make horovod` in a fresh .venv.")
    if gpu_ranks > 1 and not hvd.nccl_built():
        raise InputError(
            "Horovod was built without NCCL, so gradients would pass between the GPUs through the CPU. "
            "Run `make horovod-nccl`, or set `train.engine: ddp`."
        )


def describe_build() -> str:
    """Return Horovod's version, and the libraries that it was built with."""
    built = {"Gloo": hvd.gloo_built(), "CUDA": hvd.cuda_built(), "NCCL": hvd.nccl_built()}
    libraries = [name for name, is_built in built.items() if is_built]
    return f"{version('horovod')}, with {', '.join(libraries)}"


def _gpu_from_spark() -> int | None:
    """Return the GPU that Spark assigned to this rank, if it runs as a Spark task and has one."""
    if "HOROVOD_SPARK_WORK_DIR" not in os.environ:
        return None
    from horovod.spark.task import get_available_devices

    addresses = get_available_devices()
    return int(addresses[0]) if addresses else None


def run_on_spark(work: Callable[[], None], ranks: int, interface: str | None, python: str, timeout: float) -> None:
    """Run `work` in a Spark task for each rank, on the active session. `timeout` limits the tasks' start."""
    from horovod.spark import run

    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        run(
            work,
            num_proc=ranks,
            use_gloo=True,
            nics=[interface] if interface else None,
            executable=python,
            start_timeout=timeout,
            stdout=sys.stderr,
            stderr=sys.stderr,
            verbose=0,
        )
    finally:
        # Horovod leaves its handlers installed, and they would swallow every later signal.
        for number, handler in handlers.items():
            signal.signal(number, handler)


@contextmanager
def local_rendezvous(ranks: int) -> Iterator[list[dict[str, str]]]:
    """Serve Horovod's rendezvous, and yield the environment variables of each rank.

    The server listens only on the loopback address, which `horovodrun` cannot be told to do.
    """
    slots = get_host_assignments(parse_hosts(f"{LOOPBACK}:{ranks}"), ranks)
    with RendezvousHTTPServer((LOOPBACK, 0), RendezvousHandler, verbose=0) as server:
        server.init(slots)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        shared = create_run_env_vars(LOOPBACK, ["lo"], str(server.server_address[1]))
        try:
            yield [shared | create_slot_env_vars(slot) for slot in slots]
        finally:
            server.shutdown()
