"""Failures that a user can act on, each with the exit code that a scheduler sees."""

import traceback
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any


class FieldwiseError(Exception):
    """A failure that a retry may cure."""

    exit_code = 1

    def to_report(self) -> dict[str, Any]:
        """As JSON, for a scheduler or for another process."""
        return {"error": str(self), "exit_code": self.exit_code}

    @staticmethod
    def of(error: Exception, what: str) -> "FieldwiseError":
        """Any error as one of ours. One that nobody foresaw keeps its stack trace."""
        if isinstance(error, FieldwiseError):
            return error
        return FieldwiseError(str(error) if isinstance(error, OSError) else f"{what}\n{traceback.format_exc()}")

    @staticmethod
    def from_report(report: Mapping[str, Any]) -> "FieldwiseError":
        if report["exit_code"] == GateError.exit_code:
            return GateError(report["error"], report)
        kinds = {kind.exit_code: kind for kind in (InputError, NotReadyError)}
        return kinds.get(report["exit_code"], FieldwiseError)(report["error"])


class InputError(FieldwiseError, ValueError):
    """Bad config or data. The message names the cause and the remedy."""

    exit_code = 2


class DamagedError(InputError):
    """A stored result is not as it was written."""


class ForbiddenError(InputError):
    """The storage refuses this user, and will do so again."""


class StorageError(FieldwiseError):
    """A storage call failed, which says nothing about what is stored. It is no OSError, as libraries hide those."""


class NotReadyError(FieldwiseError):
    """The data is not there yet."""

    exit_code = 3


class GateError(FieldwiseError):
    """A gate stopped the job."""

    exit_code = 4

    def __init__(self, message: str, verdict: Mapping[str, Any]) -> None:
        super().__init__(message)
        self.verdict = verdict

    def to_report(self) -> dict[str, Any]:
        return {**self.verdict, **super().to_report()}


def did_you_mean(name: str, valid: Iterable[str]) -> str:
    """A sentence with the nearest valid name, or the valid names if none is near."""
    by_lower = {choice.lower(): choice for choice in valid}
    if near := get_close_matches(name.lower(), by_lower, n=1):
        return f"Did you mean {by_lower[near[0]]!r}?"
    return f"Choose from: {listing(by_lower.values(), most=25)}."


def listing(names: Iterable[str], most: int = 8) -> str:
    """Quoted names, cut short so that a message stays readable at hundreds of fields."""
    quoted = [repr(name if len(name) <= 80 else name[:77] + "...") for name in map(str, names)]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest or "(none)"
