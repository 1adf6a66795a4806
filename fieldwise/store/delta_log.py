"""Read a Delta table's log by hand, as far as is needed for a table that Fieldwise overwrites whole."""

import json
import re
from dataclasses import dataclass
from typing import Any

from fieldwise.errors import DamagedError, StorageError
from fieldwise.store import storage

_COMMIT_NAME = re.compile(r"(\d{20})\.json")
# A file in a subfolder belongs to a partition or to mapped columns, and cannot be read by itself.
_PLAIN_FILE = re.compile(r"part-[\w.-]+")


@dataclass(frozen=True)
class _Commit:
    added_files: list[str]
    is_overwrite: bool  # the `deltalake` package replaced all rows
    changes_nothing: bool  # as with VACUUM, whose commits only describe themselves


def latest_version(table: str) -> int | None:
    """Return the table's newest version, or None if there is no table."""
    log = _log_folder(table)
    matches = [_COMMIT_NAME.fullmatch(name) for name in storage.children(log)]
    versions = [int(match[1]) for match in matches if match]
    if versions:
        return max(versions)
    for folder in (table, log):
        if storage.link_target(folder) and not storage.exists(folder):
            raise StorageError(f"Cannot read {folder}: it is a link, and its target is not there.")
    return None


def files_of_last_overwrite(table: str, version: int) -> list[str] | None:
    """Return the Parquet files that hold this version, or None if another program has changed the table."""
    for earlier in range(version, -1, -1):
        location = f"{_log_folder(table)}/{earlier:020}.json"
        if earlier < version and not storage.exists(location):  # Delta lets old commits expire
            return None
        commit = _read_commit(location)
        if commit.is_overwrite and all(_PLAIN_FILE.fullmatch(name) for name in commit.added_files):
            return [f"{table}/{name}" for name in commit.added_files]
        if not commit.changes_nothing:
            return None
    return None


def _log_folder(table: str) -> str:
    return f"{table}/_delta_log"


def _read_commit(location: str) -> _Commit:
    try:
        actions = [json.loads(line) for line in storage.read_bytes(location).splitlines() if line.strip()]
    except ValueError:
        actions = []
    info: dict[str, Any] = next((action["commitInfo"] for action in actions if "commitInfo" in action), {})
    commit = _Commit(
        added_files=[action["add"]["path"] for action in actions if "add" in action],
        is_overwrite=_is_overwrite(info),
        changes_nothing=all("commitInfo" in action for action in actions),
    )
    # A commit that is cut at the end of a line still parses, but has fewer files than it says.
    is_cut_short = commit.is_overwrite and len(commit.added_files) != info["operationMetrics"]["num_added_files"]
    if not actions or is_cut_short:
        raise DamagedError(f"{location} is damaged. Restore it, or delete it to go back to the version before.")
    return commit


def _is_overwrite(commit_info: dict[str, Any]) -> bool:
    parameters = commit_info.get("operationParameters", {})
    return (
        str(commit_info.get("engineInfo")).startswith("delta-rs")
        and "num_added_files" in commit_info.get("operationMetrics", {})
        and parameters.get("mode") in ("Overwrite", "ErrorIfExists")
        and "predicate" not in parameters
    )
