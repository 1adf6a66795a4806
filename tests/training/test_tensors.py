"""Files of named tensors."""

import numpy as np
import pytest
import torch

from training.model.tensors import DamagedTensorsError, load_tensor_file, load_tensors, save_tensors

MATRIX = torch.arange(6.0).view(2, 3)


def test_scalars_and_empty_shared_and_strided_tensors_come_back_with_their_note(tmp_path):
    tensors = {
        "scalar": torch.tensor(3),
        "empty": torch.zeros(0, 2),
        "flags": MATRIX > 2,
        "matrix": MATRIX,
        "shared": MATRIX,
        "strided": MATRIX.T,
    }
    location = str(tmp_path / "weights.safetensors")

    save_tensors(location, tensors, note="épreuve")

    saved = load_tensor_file(location)
    assert saved.note == "épreuve"
    torch.testing.assert_close(saved.tensors, tensors, rtol=0, atol=0)


def test_any_flipped_bit_and_any_cut_is_reported_as_damage(tmp_path):
    file = tmp_path / "weights.safetensors"
    save_tensors(str(file), {"matrix": MATRIX}, note="note")
    content = file.read_bytes()

    for position, byte in enumerate(content):
        flipped = content[:position] + bytes([byte ^ 1]) + content[position + 1 :]
        for damaged in (flipped, content[:position]):
            file.write_bytes(damaged)
            with pytest.raises(DamagedTensorsError, match=r"weights\.safetensors is damaged"):
                load_tensors(str(file))


def test_an_npz_file_is_read_and_checked_too(tmp_path):
    file = tmp_path / "weights.npz"
    np.savez(file, matrix=MATRIX.numpy())
    assert torch.equal(load_tensors(str(file))["matrix"], MATRIX)

    file.write_bytes(file.read_bytes().replace(np.float32(5).tobytes(), np.float32(6).tobytes()))

    with pytest.raises(DamagedTensorsError):
        load_tensors(str(file))
