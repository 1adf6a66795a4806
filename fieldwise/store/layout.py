"""What lies under `output`. Every folder is declared here, and no other module spells its name.

    <output>/current/                    the table of releases
    <output>/leases/                     what running jobs use
    <output>/<kind>/<key>-<attempt>/     one attempt at a stage; the key is a hash of the stage's inputs

To add a kind of result, declare a `ResultKind` and list it in `RESULT_KINDS`. `clean` and the leases then cover it.
"""

import re
import uuid
from dataclasses import dataclass


@dataclass(frozen=True)
class MadeFrom:
    """The results that another result was made from, and that `clean` therefore keeps with it."""

    kind: "ResultKind"
    manifest_key: str  # holds their location, or a list of locations


@dataclass(frozen=True)
class ResultKind:
    """One folder of results.

    `revision` is part of every stage key of the kind. Raise it when the same inputs should give another result, and
    those that are stored will be computed again. It says nothing about how files are read: for that, each stored
    format has a version of its own (`Manifest.FORMAT_VERSION`).
    """

    folder: str
    revision: int = 1
    made_from: MadeFrom | None = None
    kept_with: "ResultKind | None" = None  # `clean` keeps an entry here while it keeps that kind's of the same key
    is_permanent: bool = False  # `clean` removes only its unfinished attempts

    def folder_in(self, output: str) -> str:
        """Return the folder that holds all results of this kind."""
        return f"{output}/{self.folder}"


# What can be built again.
DAYS = ResultKind("days")
STATS = ResultKind("stats", revision=2, made_from=MadeFrom(DAYS, "days"))
SHARDS = ResultKind("shards", revision=2, made_from=MadeFrom(STATS, "statistics"))
MODELS = ResultKind("models", made_from=MadeFrom(SHARDS, "shards"))
BUNDLES = ResultKind("bundles", made_from=MadeFrom(MODELS, "trained"))
BASELINES = ResultKind("baselines")  # a new model against a published one, on the same rows
AUDITS = ResultKind("audits")

# What training writes as it goes. These have no manifest.
FAILURES = ResultKind("failures")
CURVES = ResultKind("tensorboard", kept_with=MODELS)
CHECKPOINTS = ResultKind("checkpoints")

# Small records of what was measured and decided.
DRIFT = ResultKind("drift", is_permanent=True)  # also the verdicts of `label_rate`
LOG_AUDITS = ResultKind("log_audits", is_permanent=True)
PROMOTIONS = ResultKind("promotions", is_permanent=True)  # also the verdicts of `skill` and `calibration`
CELLS = ResultKind("cells", is_permanent=True)
COSTS = ResultKind("costs", is_permanent=True)
COMPARISONS = ResultKind("comparisons", is_permanent=True)  # of `fieldwise compare`, like CELLS and COSTS

# `clean` removes results in this order, so each kind comes before the kind that it is made from.
RESULT_KINDS = (
    CHECKPOINTS,
    CURVES,
    FAILURES,
    AUDITS,
    BASELINES,
    BUNDLES,
    MODELS,
    SHARDS,
    STATS,
    DAYS,
    DRIFT,
    LOG_AUDITS,
    PROMOTIONS,
    CELLS,
    COSTS,
    COMPARISONS,
)

# The verdicts on a table of shards lie within that table, so they are copied and removed with it.
SHARD_GATES = ResultKind("_gate", revision=2)
FORMAT_1_SHARD_GATE = ResultKind(SHARD_GATES.folder, revision=1)  # one verdict on splits, labels and keys; only read

_RELEASES_TABLE = "current"
_LEASES_FOLDER = "leases"

# A data file of each depth and format that jobs write. A source pattern that matches one would read results as data.
EXAMPLE_RESULT_FILES = (
    f"{_RELEASES_TABLE}/part-00000.snappy.parquet",
    f"{STATS.folder}/0/summaries.parquet",
    f"{STATS.folder}/0/statistics.json",
    f"{STATS.folder}/0/table/part-00000.snappy.parquet",
    f"{SHARDS.folder}/0/split=train/part-000000.parquet",
)

_KEY_DIGITS = 16
_ATTEMPT_DIGITS = 6
_KEY = f"(?P<key>[0-9a-f]{{{_KEY_DIGITS}}})"
_ATTEMPT = f"-[0-9a-f]{{{_ATTEMPT_DIGITS}}}"
_ANY_KIND = "|".join(kind.folder for kind in RESULT_KINDS)
_PATH_IN_ATTEMPT = re.compile(f"(?P<output>.*)/({_ANY_KIND})/(?P<name>{_KEY}{_ATTEMPT})(/.*)?", re.DOTALL)
# Matches the name of an attempt, a checkpoint, a folder of curves or a folder of failures.
_KEYED_NAME = re.compile(rf"(\w+_)?{_KEY}({_ATTEMPT}|\.safetensors|\.npz)?")
_PARTIAL_FILE = re.compile(r"\.[0-9a-f]{32}\.partial")  # what a killed `storage.writing` leaves


@dataclass(frozen=True)
class Attempt:
    """One attempt at a stage, which is a folder under `output`."""

    output: str
    key: str
    name: str  # the folder's name: the key and a random suffix


def releases_table(output: str) -> str:
    return f"{output}/{_RELEASES_TABLE}"


def leases_folder(output: str) -> str:
    return f"{output}/{_LEASES_FOLDER}"


def checkpoint_file(output: str, key: str) -> str:
    """Return the checkpoint of the training stage that has this key."""
    return f"{CHECKPOINTS.folder_in(output)}/{key}.safetensors"


def npz_checkpoint_file(output: str, key: str) -> str:
    """Return where a checkpoint of format 1 or 2 would be."""
    return f"{CHECKPOINTS.folder_in(output)}/{key}.npz"


def curves_folder(output: str, title: str, key: str) -> str:
    """Return the TensorBoard folder of a training stage. `title` may hold only letters, digits and underscores."""
    return f"{CURVES.folder_in(output)}/{title}_{key}"


def new_failures_folder(output: str) -> str:
    """Return a fresh location where the ranks of one job can report their failures."""
    return f"{FAILURES.folder_in(output)}/{uuid.uuid4().hex[:_KEY_DIGITS]}"


def new_attempt_name(key: str) -> str:
    return f"{key}-{uuid.uuid4().hex[:_ATTEMPT_DIGITS]}"


def attempt_at(location: str) -> Attempt | None:
    """Return the attempt that `location` is or lies in, if there is one."""
    match = _PATH_IN_ATTEMPT.fullmatch(location)
    if match is None:
        return None
    return Attempt(output=match["output"], key=match["key"], name=match["name"])


def key_of(folder: str) -> str:
    """Return the stage key of an attempt's folder."""
    name = folder.rpartition("/")[2]
    return name.partition("-")[0]


def key_in_name(name: str) -> str | None:
    """Return the stage key in the name of any entry of a kind's folder, or None if it holds none."""
    match = _KEYED_NAME.fullmatch(name)
    return match["key"] if match else None


def is_generated_name(name: str) -> bool:
    """Tell whether Fieldwise gives such a name to an entry of a kind's folder. `clean` leaves all others alone."""
    return bool(_KEYED_NAME.fullmatch(name) or _PARTIAL_FILE.fullmatch(name))


def relative(output: str, location: str) -> str:
    """Return a location as it is stored: relative to `output` if it lies within, so that `output` can be moved."""
    return location.removeprefix(f"{output}/")


def resolve(output: str, stored: str) -> str:
    """Return the full location for a stored one. This is the reverse of `relative`."""
    if stored.startswith("/") or "://" in stored:
        return stored
    return f"{output}/{stored}"
