"""What a job could change in the process that calls it. Run with a config, this writes down what a run changes."""

import importlib
import json
import logging
import os
import random
import signal
import sys
import threading
from pathlib import Path

import numpy as np
import torch

from jobs import run_job


def host_state():
    """A flat mapping, so that a comparison names exactly what has changed."""
    for library in ("setuptools", "torch._dynamo"):  # importing these changes `sys.path` and the environment
        importlib.import_module(library)
    state = {
        "working folder": os.getcwd(),
        "sys.excepthook": sys.excepthook,
        "sys.stdout": sys.stdout,
        "sys.stderr": sys.stderr,
        "random": hash(random.getstate()),
        "numpy.random": hash(np.random.get_state()[1].tobytes()) + np.random.get_state()[2],
        "numpy errors": np.geterr(),
        "torch random": hash(torch.get_rng_state().numpy().tobytes()),
        "torch threads": torch.get_num_threads(),
        "torch dtype": torch.get_default_dtype(),
        "torch gradients": torch.is_grad_enabled(),
        "torch determinism": torch.are_deterministic_algorithms_enabled(),
        "torch matmul": torch.get_float32_matmul_precision(),
        "logging.disable": logging.root.manager.disable,
        "watchdogs": [thread.name for thread in threading.enumerate() if "fieldwise" in thread.name],
    }
    state |= {f"sys.path {entry}": sys.path.count(entry) for entry in sys.path}
    state |= {f"environment {name}": value for name, value in os.environ.items()}
    state |= {f"signal {number.name}": signal.getsignal(number) for number in signal.Signals}
    state |= {f"module {name}": id(module) for name, module in list(sys.modules.items())}
    for logger in [logging.root, *list(logging.root.manager.loggerDict.values())]:
        if isinstance(logger, logging.Logger):
            state[f"logger {logger.name}"] = (logger.level, logger.propagate, list(logger.handlers))
    state.pop("logger torch.__trace", None)  # torch's handler there removes itself when it is first used
    return state


def changes(before, after, project):
    """A job may import libraries, which bring their loggers. It may not leave a stand-in or a module of `project`."""
    changed = []
    for key in sorted(before.keys() | after.keys()):
        kind, _, name = key.partition(" ")
        if key not in before and kind == "module":
            if _is_stand_in(name) or str(getattr(sys.modules[name], "__file__", None)).startswith(str(project)):
                changed.append(key)
        elif key not in before and kind == "logger":
            if name.partition(".")[0] in ("fieldwise", "training", "jobs") and after[key] != (logging.NOTSET, True, []):
                changed.append(key)
        elif before.get(key) != after.get(key):
            changed.append(key)
    return changed


def _is_stand_in(name):
    is_patched_library = name.startswith(("pyarrow.", "pyspark."))
    return is_patched_library and getattr(sys.modules[name], "__spec__", None) is None


if __name__ == "__main__":
    config = Path(sys.argv[1])
    for library in ("onnxscript", "onnx_ir", "torch.onnx"):
        logging.getLogger(library).setLevel(logging.WARNING)
    before = host_state()
    run_job("run", config)
    config.with_name("changes.json").write_text(json.dumps(changes(before, host_state(), config.parent)))
