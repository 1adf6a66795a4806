"""The readers of shard files. The training loop sees only `Reader`."""

from training.data.readers.base import Reader

__all__ = ["Reader", "load_reader"]


def load_reader(name: str) -> Reader:
    """Import the reader that `train.reader` names. Petastorm is optional, so it is imported only on request."""
    if name == "petastorm":
        from training.data.readers.petastorm_reader import read_with_petastorm

        return read_with_petastorm
    from training.data.readers.arrow import read_with_arrow

    return read_with_arrow
