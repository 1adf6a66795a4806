"""Match the names and patterns of a config, such as `price` and `count_*`, with the names of columns."""

import math
import re
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from glob import has_magic

from fieldwise.errors import InputError, did_you_mean


def is_row_number(name: str) -> bool:
    """Whether pandas gives this name to a saved index. Such a column leaks the label if the rows were sorted by it."""
    return bool(re.fullmatch(r"Unnamed: \d+|__index_level_\d+__", str(name)))


def matching(pattern: str, names: Collection[str], key: str) -> list[str]:
    """Return the names that an entry under the config's `key` stands for, or raise an error if there are none.

    An entry that is one of the names is taken literally, even if it looks like a pattern.
    """
    if pattern in names:
        return [pattern]
    matches = [name for name in names if fnmatchcase(str(name), pattern)]
    if not matches:
        hint = did_you_mean(pattern, map(str, names))
        raise InputError(f"`{key}` has {pattern!r}, which matches no column. {hint}")
    return matches


def specificity(pattern: str, names: Collection[str]) -> float:
    """Rank a pattern: a literal name is the most specific, and then the pattern with more characters besides `*`."""
    if pattern in names or not has_magic(pattern):
        return math.inf
    return len(pattern.replace("*", ""))


def matching_in_order(patterns: Collection[str], names: Collection[str], key: str) -> list[tuple[str, list[str]]]:
    """Return each pattern with the names that it matches. The most specific pattern comes last."""
    ordered = sorted(patterns, key=lambda pattern: specificity(pattern, names))
    return [(pattern, matching(pattern, names, key)) for pattern in ordered]


def per_field[T](settings: Mapping[str, T], names: Collection[str], key: str) -> dict[str, T]:
    """Turn settings by name or pattern into settings by name. The most specific entry wins."""
    by_name = {}
    for pattern, matches in matching_in_order(settings, names, key):
        for name in matches:
            by_name[name] = settings[pattern]
    return by_name
