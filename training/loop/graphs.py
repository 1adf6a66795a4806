"""Turn a function into one compiled graph, and replay it on a GPU with one launch.

Both record what the function does to tensors, and repeat that without running its Python again. So the function takes
and returns nothing: it reads and writes tensors in place, never reads a value on the host, and keeps no other state.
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
    """Torch's own mode really runs arithmetic that has only real tensors in it, so a counter would advance."""

    def dispatch(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func not in self.lift_fns:  # these make a constant
            args, kwargs = tree_map_only(Tensor, self._without_values, (args, kwargs or {}))
        return super().dispatch(func, types, args, kwargs or {})

    def _without_values(self, tensor: Tensor) -> Tensor:
        return tensor if isinstance(tensor, FakeTensor) else self.from_tensor(tensor)


def record(work: Work) -> torch.fx.GraphModule:
    """The operations of `work`, its backward pass included. Recording changes no tensor."""
    try:
        with _WithoutValues(allow_non_fake_inputs=True):
            return make_fx(lambda: work(), _error_on_data_dependent_ops=False)()  # it takes no bound method
    except (DataDependentOutputException, DynamicOutputShapeException) as error:
        raise InputError(
            "The training step cannot be compiled, because a part of the model reads a tensor's value or selects "
            "rows by it. Use `torch.where` there, or set `train.compile: false`."
        ) from error


class Compiled:
    """A recording is code of its own, so it compiles once, however many other models this process has compiled."""

    def __init__(self, work: Work, ranks_on_host: int) -> None:
        self._run = torch.compile(record(work).forward, fullgraph=True, dynamic=False)
        self._workers = min(max((os.cpu_count() or 1) // ranks_on_host, 1), MAX_COMPILE_WORKERS)
        self._is_built = False

    @torch.no_grad()
    def __call__(self) -> None:
        if self._is_built:
            self._run()
            return
        from torch._inductor import config as inductor

        with inductor.patch(compile_threads=min(self._workers, inductor.compile_threads or self._workers)):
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
        current = torch.cuda.current_stream(self._stream.device)
        self._stream.wait_stream(current)
        with torch.cuda.stream(self._stream):
            self._work()
        current.wait_stream(self._stream)

    def _capture(self) -> torch.cuda.CUDAGraph:
        gc.collect()  # an older graph that was freed during the capture would spoil it
        graph = torch.cuda.CUDAGraph()
        # The threads of NCCL and Horovod go on calling CUDA meanwhile.
        with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
            self._work()
        return graph
