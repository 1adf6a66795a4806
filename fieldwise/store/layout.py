"""The kinds of result under `output`, and how their names are made."""

import re
from dataclasses import dataclass

# What can be built again, each before what it is made from. `clean` removes them in this order.
BUILT = (
    "checkpoints",
    "tensorboard",
    "failures",
    "audits",
    "baselines",
    "bundles",
    "models",
    "shards",
    "stats",
    "days",
)
# Records are small, and go only if they are unfinished.
RECORDS = ("drift", "log_audits", "promotions", "cells", "costs", "comparisons")
# For a kind, the key of its manifest that names what it was made from, and the kind of that.
MADE_FROM = {
    "bundles": ("trained", "models"),
    "models": ("shards", "shards"),
    "shards": ("statistics", "stats"),
    "stats": ("days", "days"),
}

_KINDS = "|".join((*BUILT, *RECORDS))
_IN_RESULT = re.compile(rf"(.*)/({_KINDS})/([0-9a-f]{{16}})(-[0-9a-f]{{6}})(/.*)?", re.DOTALL)
_ENTRY = re.compile(r"(?:\w+_)?([0-9a-f]{16})(?:-[0-9a-f]{6}|\.npz)?|\.[0-9a-f]{32}\.partial")


@dataclass(frozen=True)
class Result:
    """One attempt at a stage: the folder `<output>/<kind>/<name>`."""

    output: str
    kind: str
    key: str  # the hash of its inputs
    name: str


def result_at(location: str) -> Result | None:
    """The result that `location` is, or lies in."""
    if not (match := _IN_RESULT.fullmatch(location)):
        return None
    output, kind, key, attempt, _ = match.groups()
    return Result(output, kind, key, key + attempt)


def is_ours(name: str) -> bool:
    """Whether Fieldwise gives such a name to something in a kind's folder."""
    return _ENTRY.fullmatch(name) is not None


def key_in(name: str) -> str | None:
    """The key of the stage that a result, a checkpoint or a learning curve belongs to."""
    match = _ENTRY.fullmatch(name)
    return match[1] if match else None
