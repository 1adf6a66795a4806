"""Two ways to speed up a function: `Compiled` fuses its operations, and `Replayed` launches them as one CUDA graph.

Both record what the function does to tensors, and repeat that without running its Python again. So the function must:
- take and return nothing, and read and write its tensors in place;
- never read a tensor's value on the host;
- keep no state except in tensors.
"""

import gc
import os
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    FakeTensor,
    FakeTensorMode,
)
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_map_only

from fieldwise.errors import InputError

Work = Callable[[], None]

CALLS_BEFORE_CAPTURE = 2  # kernels are built and libraries take their workspaces on first use, which a capture forbids
MAX_COMPILE_WORKERS = 4  # each is a process that holds torch


class _WithoutValues(FakeTensorMode):
    """Replaces every tensor by a fake one.

    The base class really runs an operation whose arguments are all real tensors, so a step counter would advance.
    """

    def dispatch(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func not in self.lift_fns:  # those create constants, which must keep their values
            args, kwargs = tree_map_only(Tensor, self._without_values, (args, kwargs or {}))
        return super().dispatch(func, types, args, kwargs or {})

    def _without_values(self, tensor: Tensor) -> Tensor:
        return tensor if isinstance(tensor, FakeTensor) else self.from_tensor(tensor)


def record(work: Work) -> torch.fx.GraphModule:
    """Record the operations of `work`, including its backward pass. This changes no tensor."""
    try:
        with _WithoutValues(allow_non_fake_inputs=True):
            trace = make_fx(lambda: work(), _error_on_data_dependent_ops=False)  # `make_fx` takes no bound method
            return trace()
    except (DataDependentOutputException, DynamicOutputShapeException) as error:
        raise InputError(
            "The training step cannot be compiled, because a part of the model reads a tensor's value or selects "
            "rows by it. Use `torch.where` there, or set `train.compile: false`."
        ) from error


class Compiled:
    """Runs `work` compiled by Inductor.

    Torch limits how often it compiles one function. Each recording is a new function, so a process can compile any
    number of models, and each compiles once.
    """

    def __init__(self, work: Work, ranks_on_host: int) -> None:
        self._run = torch.compile(record(work).forward, fullgraph=True, dynamic=False)
        cores_per_rank = max((os.cpu_count() or 1) // ranks_on_host, 1)
        self._compile_workers = min(cores_per_rank, MAX_COMPILE_WORKERS)
        self._is_built = False

    @torch.no_grad()
    def __call__(self) -> None:
        if self._is_built:
            self._run()
        else:
            self._build_and_run()

    def _build_and_run(self) -> None:
        """Torch compiles during the first call."""
        from torch._inductor import config as inductor

        workers = self._compile_workers
        if inductor.compile_threads:  # the user may have asked for fewer
            workers = min(workers, inductor.compile_threads)
        with inductor.patch(compile_threads=workers):
            self._run()
        self._is_built = True


class Replayed:
    """Runs `work` as it is for the first calls, and from then on as a CUDA graph."""

    def __init__(self, work: Work, device: torch.device) -> None:
        self._work = work
        self._stream = torch.cuda.Stream(device)  # the default stream cannot be captured
        self._graph: torch.cuda.CUDAGraph | None = None
        self._calls = 0

    def __call__(self) -> None:
        self._calls += 1
        if self._calls <= CALLS_BEFORE_CAPTURE:
            self._run_directly()
            return
        if self._graph is None:
            self._graph = self._capture()
        self._graph.replay()

    def _run_directly(self) -> None:
        """Warm up on the stream that will be captured, in order with the work on the current stream."""
        current = torch.cuda.current_stream(self._stream.device)
        self._stream.wait_stream(current)
        with torch.cuda.stream(self._stream):
            self._work()
        current.wait_stream(self._stream)

    def _capture(self) -> torch.cuda.CUDAGraph:
        gc.collect()  # an older graph that was freed during the capture would spoil it
        graph = torch.cuda.CUDAGraph()
        # "thread_local" lets the threads of NCCL and Horovod go on calling CUDA during the capture.
        with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
            self._work()
        return graph
