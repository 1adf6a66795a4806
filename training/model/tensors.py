"""Named tensors in a safetensors file, with a checksum. The NumPy .npz files of earlier formats are read too."""

import io
import json
from collections.abc import Mapping
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np
import safetensors.numpy
import torch
import xxhash
from numpy.typing import NDArray
from safetensors import SafetensorError
from torch import Tensor

from fieldwise.errors import InputError
from fieldwise.store import storage

Arrays = dict[str, NDArray[Any]]

_NPZ_MAGIC = b"PK\x03\x04"
_HEADER_LENGTH_BYTES = 8  # a safetensors file starts with the length of its JSON header


class DamagedTensorsError(InputError):
    def __init__(self, location: str) -> None:
        super().__init__(
            f"{location} is damaged. Restore it, or train anew: with --cold-start if there is a `window`, and "
            "otherwise by deleting its folder."
        )


class TensorFile(NamedTuple):
    tensors: dict[str, Tensor]
    note: str  # any text that was saved with them


def save_tensors(location: str, tensors: Mapping[str, Tensor], note: str = "") -> None:
    # Saved as NumPy arrays, because safetensors' torch writer refuses a weight that two layers share.
    arrays = {name: tensor.detach().cpu().contiguous().numpy() for name, tensor in tensors.items()}
    metadata = {"note": note, "checksum": _checksum(arrays, note)}
    storage.write_bytes(location, safetensors.numpy.save(arrays, metadata))


def load_tensors(location: str) -> dict[str, Tensor]:
    return load_tensor_file(location).tensors


def load_tensor_file(location: str) -> TensorFile:
    """Read a file of either format, whatever its name ends in. Any damage raises `DamagedTensorsError`."""
    content = storage.read_bytes(location)
    try:
        if content.startswith(_NPZ_MAGIC):
            return _parse_npz(content)
        return _parse_safetensors(content)
    except (BadZipFile, EOFError, KeyError, SafetensorError, ValueError):
        raise DamagedTensorsError(location) from None


def _parse_safetensors(content: bytes) -> TensorFile:
    arrays = safetensors.numpy.load(content)
    metadata = _metadata(content)
    if metadata["checksum"] != _checksum(arrays, metadata["note"]):
        raise ValueError("The checksum does not match.")
    return TensorFile({name: torch.from_numpy(array) for name, array in arrays.items()}, metadata["note"])


def _metadata(content: bytes) -> dict[str, str]:
    """The library reads metadata only from a local file, and this one may have come from S3."""
    length = int.from_bytes(content[:_HEADER_LENGTH_BYTES], "little")
    header = json.loads(content[_HEADER_LENGTH_BYTES : _HEADER_LENGTH_BYTES + length])
    return header["__metadata__"]


def _checksum(arrays: Arrays, note: str) -> str:
    """The format has no checksum of its own, so a flipped bit would pass for a weight."""
    hasher = xxhash.xxh3_64(note.encode())
    for name in sorted(arrays):
        array = arrays[name]
        hasher.update(f"{name} {array.dtype} {array.shape}".encode())
        hasher.update(array.reshape(-1).data)
    return hasher.hexdigest()


def _parse_npz(content: bytes) -> TensorFile:
    """The zip format checks each array's CRC."""
    with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
        return TensorFile({name: torch.from_numpy(arrays[name]) for name in arrays.files}, note="")


def with_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Rename each tensor to `prefix/name`, so that one file can hold several sets."""
    return {f"{prefix}/{name}": tensor for name, tensor in tensors.items()}


def without_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Select the tensors that `with_prefix` renamed, under their former names."""
    start = f"{prefix}/"
    return {name.removeprefix(start): tensor for name, tensor in tensors.items() if name.startswith(start)}
