"""Named tensors in a NumPy .npz file, which holds no pickle and checks its own integrity."""

import io
from collections.abc import Mapping
from typing import Any
from zipfile import BadZipFile

import numpy as np
import torch
from torch import Tensor

from fieldwise.errors import InputError
from fieldwise.store import storage


class DamagedTensorsError(InputError):
    pass


def save_tensors(location: str, tensors: Mapping[str, Tensor]) -> None:
    arrays: dict[str, Any] = {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}
    with storage.writing(location) as file:
        np.savez(file, **arrays)


def load_tensors(location: str) -> dict[str, Tensor]:
    content = io.BytesIO(storage.read_bytes(location))
    try:
        with np.load(content, allow_pickle=False) as arrays:
            return {name: torch.from_numpy(arrays[name]) for name in arrays.files}
    except (BadZipFile, ValueError, EOFError):
        raise DamagedTensorsError(
            f"{location} is damaged. Restore it, or train anew: with --cold-start if there is a `window`, and "
            "otherwise by deleting its folder."
        ) from None
