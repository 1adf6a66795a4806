"""Which places along a weight's axes belong to which fields, so that weights survive a change of fields."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Keys = NDArray[np.int64]  # one for each place of a block; equal keys in two models mean the same input
Axis = Sequence[Keys]  # its blocks, end to end. Any places after them belong to no field
Axes = Mapping[str, Sequence[Axis]]  # by the first pattern that fits a parameter's name; trailing axes may be left out

_PAIR_BASE = 1 << 20


@dataclass(frozen=True)
class FieldKeys:
    fields: Keys  # the numeric ones first
    numeric: int
    dim: int

    @property
    def flat(self) -> Keys:
        return widened(self.fields, self.dim)

    @property
    def pairs(self) -> Keys:
        left, right = (self.fields[side] for side in np.triu_indices(len(self.fields), 1))
        return np.asarray(np.minimum(left, right) * _PAIR_BASE + np.maximum(left, right))


def widened(keys: Keys, width: int) -> Keys:
    """For `width` places side by side for each key."""
    return (keys[:, None] * width + np.arange(width)).ravel()


def carry(old: Tensor, new: Tensor, old_axes: Sequence[Axis] = (), new_axes: Sequence[Axis] = ()) -> None:
    """Copy into `new` every value that has a place there."""
    axes = zip_longest(old.shape, new.shape, old_axes, new_axes, fillvalue=())
    matched = [_match(*axis) for axis in axes]  # type: ignore[arg-type]
    sources, targets = (tuple(map(torch.from_numpy, np.ix_(*(pair[side] for pair in matched)))) for side in (0, 1))
    new[targets] = old[sources]


def _match(old_size: int, new_size: int, old_blocks: Axis, new_blocks: Axis) -> tuple[Keys, Keys]:
    sources, targets, old_start, new_start = [], [], 0, 0
    for old, new in zip(old_blocks, new_blocks, strict=True):
        _, in_old, in_new = np.intersect1d(old, new, assume_unique=True, return_indices=True)
        sources.append(old_start + in_old)
        targets.append(new_start + in_new)
        old_start, new_start = old_start + len(old), new_start + len(new)
    rest = np.arange(min(old_size - old_start, new_size - new_start))
    return np.concatenate([*sources, old_start + rest]), np.concatenate([*targets, new_start + rest])
