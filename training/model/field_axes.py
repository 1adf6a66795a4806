"""Which positions along a weight's axes belong to which fields, so that weights survive a change of fields.

Each field gets a number, its key, which is the same in the old model and the new one. A module describes a weight by
listing the keys along each axis. For example, `{"linear.weight": [[], [keys.flat]]}` says that the first axis of that
weight belongs to no field, and that the second runs over the flattened vectors of all fields.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fieldwise.errors import InputError

Keys = NDArray[np.int64]  # one key for each position in a stretch of an axis
Axis = Sequence[Keys]  # its stretches, end to end; positions after the last one belong to no field
Axes = Mapping[str, Sequence[Axis]]  # by pattern of parameter names; trailing axes may be left out

COLD_START_REMEDY = "Pass --cold-start once."
FIELD_KEY_LIMIT = 1 << 20  # every field's key is below this, so that two of them make one key for a pair


@dataclass(frozen=True)
class FieldKeys:
    """The keys of the vectors that a backbone receives."""

    fields: Keys  # the numeric fields come first
    numeric: int  # how many of them are numeric
    dim: int

    @property
    def numeric_fields(self) -> Keys:
        return self.fields[: self.numeric]

    @property
    def flat(self) -> Keys:
        """One key for each number of the flattened vectors."""
        return widened(self.fields, self.dim)

    @property
    def pairs(self) -> Keys:
        """One key for each pair of fields i < j. It does not depend on which of the two comes first."""
        left_indices, right_indices = np.triu_indices(len(self.fields), 1)
        left = self.fields[left_indices]
        right = self.fields[right_indices]
        return np.asarray(np.minimum(left, right) * FIELD_KEY_LIMIT + np.maximum(left, right))


def widened(keys: Keys, width: int) -> Keys:
    """Turn each key into `width` consecutive ones."""
    return (keys[:, None] * width + np.arange(width)).ravel()


def cannot_change_fields(reason: str) -> InputError:
    """The error for a user's part that does not say where its fields are."""
    return InputError(f"{reason}, so its fields cannot change. {COLD_START_REMEDY}")


def carry_parameters(old: nn.Module, new: nn.Module, old_axes: Axes, new_axes: Axes) -> None:
    """Carry each parameter of `old` into the one of the same name in `new`, by the first pattern that fits its name."""
    old_weights = dict(old.named_parameters())
    shared_patterns = [pattern for pattern in new_axes if pattern in old_axes]
    for name, weight in new.named_parameters():
        if name not in old_weights:
            continue
        pattern = next((pattern for pattern in shared_patterns if fnmatchcase(name, pattern)), None)
        if pattern is None:
            carry(old_weights[name], weight)
        else:
            carry(old_weights[name], weight, old_axes[pattern], new_axes[pattern])


def carry_rows(old: Tensor, new: Tensor, old_keys: Keys, new_keys: Keys) -> None:
    """Copy each row of `old` into the row of `new` that has the same key."""
    carry(old, new, [[old_keys]], [[new_keys]])


def carry(old: Tensor, new: Tensor, old_axes: Sequence[Axis] = (), new_axes: Sequence[Axis] = ()) -> None:
    """Copy every value of `old` that has a matching position in `new`. The other values of `new` stay as they are."""
    sources = []
    targets = []
    for axis in range(new.ndim):
        old_axis = old_axes[axis] if axis < len(old_axes) else ()
        new_axis = new_axes[axis] if axis < len(new_axes) else ()
        old_positions, new_positions = _matching_positions(old.shape[axis], new.shape[axis], old_axis, new_axis)
        sources.append(old_positions)
        targets.append(new_positions)
    new[_grid(targets)] = old[_grid(sources)]


def _matching_positions(old_size: int, new_size: int, old_axis: Axis, new_axis: Axis) -> tuple[Keys, Keys]:
    """Return the positions on the old axis that are kept, and where each lies on the new axis."""
    sources = []
    targets = []
    old_start = 0
    new_start = 0
    for old_keys, new_keys in zip(old_axis, new_axis, strict=True):
        _, in_old, in_new = np.intersect1d(old_keys, new_keys, assume_unique=True, return_indices=True)
        sources.append(old_start + in_old)
        targets.append(new_start + in_new)
        old_start += len(old_keys)
        new_start += len(new_keys)

    # Positions that belong to no field are matched in order.
    rest = np.arange(min(old_size - old_start, new_size - new_start))
    sources.append(old_start + rest)
    targets.append(new_start + rest)
    return np.concatenate(sources), np.concatenate(targets)


def _grid(positions_by_axis: Sequence[Keys]) -> tuple[Tensor, ...]:
    """An index that selects every combination of the given positions."""
    return tuple(torch.from_numpy(positions) for positions in np.ix_(*positions_by_axis))
