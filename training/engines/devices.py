"""Choose the device that a rank trains on, and check that it works."""

import os
import shutil
import sysconfig

import torch

from encoders.ops.kernels import operators
from fieldwise.errors import InputError

OLDEST_GPU = (7, 5)  # the compute capability of a T4; Triton and CUDA 13 have dropped the older ones
OR_CPU = "or set `train.device: cpu`"
TEST_KERNEL_RESULT = 0.25


def count_gpus(wanted: str) -> int:
    """Count the GPUs that the `train.device` setting allows.

    This starts no CUDA context, so it also counts cards whose driver is too old to use them.
    """
    return 0 if wanted == "cpu" else torch.cuda.device_count()


def choose_device(wanted: str, local_rank: int, local_size: int, assigned: int | None = None) -> torch.device:
    """Return the GPU that Spark `assigned`, or else the GPU of the local rank, or else the CPU."""
    gpus = count_gpus(wanted)
    if gpus == 0 and wanted != "cuda":
        return torch.device("cpu")
    if assigned is None:
        index = local_rank
        needed_gpus = local_size
    else:
        index = assigned
        needed_gpus = assigned + 1
    if needed_gpus > gpus:
        remedy = "Lower it," if gpus else "Check the driver with nvidia-smi,"
        raise InputError(f"`train.workers` puts {local_size} on a machine with {gpus} GPUs. {remedy} {OR_CPU}.")
    return torch.device("cuda", index)


def open_device(device: torch.device) -> None:
    """Make a GPU the current device, and raise an `InputError` unless one of our kernels runs on it."""
    if device.type != "cuda":
        return
    _check_compiler()
    _check_driver_and_card(device)
    try:
        result = _run_kernel(device)
    except Exception as error:  # Triton, its compiler and the driver each raise their own
        raise InputError(
            f"A test kernel failed on the {device_name(device)}: {_first_line(error)} Check with nvidia-smi that the "
            f"card is free, install a PyTorch that was built for it, {OR_CPU}."
        ) from error
    if result != [TEST_KERNEL_RESULT]:
        raise InputError(
            f"The {device_name(device)} gave {result} for a test kernel, not {TEST_KERNEL_RESULT}. "
            f"Replace it, {OR_CPU}."
        )


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


def _check_compiler() -> None:
    has_compiler = shutil.which(os.environ.get("CC", "gcc")) or shutil.which("clang")
    has_headers = os.path.exists(f"{sysconfig.get_path('include')}/Python.h")
    if not (has_compiler and has_headers):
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
        actual = "{}.{}".format(*capability)
        needed = "{}.{}".format(*OLDEST_GPU)
        raise InputError(
            f"The {device_name(device)} has compute capability {actual}, but training needs {needed} or more. "
            f"Use a newer card, {OR_CPU}."
        )


def _run_kernel(device: torch.device) -> list[float]:
    """Locate the value 1 in the bin from 0 to 4. It lies a quarter of the way through."""
    value = torch.tensor([[1.0]], device=device)
    edges = torch.tensor([[0.0, 4.0]], device=device)
    _, fraction = operators.locate(value, edges, torch.zeros(1, dtype=torch.int32, device=device), False)
    return fraction.flatten().tolist()


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".") + "."
