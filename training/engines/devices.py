"""Which device a rank trains on, and whether that device works."""

import os
import shutil
import sysconfig

import torch

from encoders.ops.kernels import ops
from fieldwise.errors import InputError

OLDEST_GPU = (7, 5)  # a T4; Triton and CUDA 13 have dropped the older ones
OR_CPU = "or set `train.device: cpu`"


def count_gpus(wanted: str) -> int:
    """This starts no CUDA context, and counts the cards of a driver that is too old to use them."""
    return 0 if wanted == "cpu" else torch.cuda.device_count()


def choose_device(wanted: str, local_rank: int, local_size: int, assigned: int | None = None) -> torch.device:
    """Each rank takes the GPU that it was `assigned`, or else that of its local rank, if the machine has GPUs."""
    gpus = count_gpus(wanted)
    if not gpus and wanted != "cuda":
        return torch.device("cpu")
    if (local_size if assigned is None else assigned + 1) > gpus:
        remedy = "Lower it," if gpus else "Check the driver with nvidia-smi,"
        raise InputError(f"`train.workers` puts {local_size} on a machine with {gpus} GPUs. {remedy} {OR_CPU}.")
    return torch.device("cuda", local_rank if assigned is None else assigned)


def open_device(device: torch.device) -> None:
    """Make it this process's device, and refuse it with the remedy unless one of our kernels runs on it."""
    if device.type != "cuda":
        return
    _check_compiler()
    _check_driver_and_card(device)
    try:
        found = _run_kernel(device)
    except Exception as error:  # Triton, its compiler and the driver each raise their own
        raise InputError(
            f"A test kernel failed on the {device_name(device)}: {_first_line(error)} Check with nvidia-smi that the "
            f"card is free, install a PyTorch that was built for it, {OR_CPU}."
        ) from error
    if found != [0.25]:
        raise InputError(f"The {device_name(device)} gave {found} for a test kernel, not 0.25. Replace it, {OR_CPU}.")


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


def _check_compiler() -> None:
    has_compiler = any(map(shutil.which, [os.environ.get("CC", "gcc"), "clang"]))
    if not has_compiler or not os.path.exists(f"{sysconfig.get_path('include')}/Python.h"):
        raise InputError(
            f"On a GPU, Triton needs a C compiler and Python's headers. Install gcc and python3-dev, {OR_CPU}."
        )


def _check_driver_and_card(device: torch.device) -> None:
    try:
        torch.cuda.set_device(device)
        capability = torch.cuda.get_device_capability(device)
    except Exception as error:  # torch raises several kinds, by how far it came
        raise InputError(
            f"CUDA does not start: {_first_line(error)} This PyTorch needs a driver for CUDA {torch.version.cuda}. "
            f"Update the driver, install a PyTorch that was built for the one that you have, {OR_CPU}."
        ) from error
    if capability < OLDEST_GPU:
        found, needed = ("{}.{}".format(*version) for version in (capability, OLDEST_GPU))
        raise InputError(
            f"The {device_name(device)} has compute capability {found}, but training needs {needed} or more. "
            f"Use a newer card, {OR_CPU}."
        )


def _run_kernel(device: torch.device) -> list[float]:
    """How far 1 lies from 0 to 4."""
    value, edges = torch.tensor([[1.0]], device=device), torch.tensor([[0.0, 4.0]], device=device)
    _, progress = ops.locate(value, edges, torch.zeros(1, dtype=torch.int32, device=device), False)
    return progress.flatten().tolist()


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".") + "."
