"""Failures that a user can act on, each with the exit code that a scheduler sees."""

import traceback
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any, Protocol, Self

_MOST_CHOICES = 25
_LONGEST_NAME = 80


class Printable(Protocol):
    """A result that has a JSON form, as every `Record` does."""

    def to_document(self) -> dict[str, Any]: ...


class FieldwiseError(Exception):
    """The base of all failures. Raised as itself, it is a failure that a retry may cure."""

    exit_code = 1

    def report(self) -> "ErrorReport":
        """Describe this failure for a scheduler or for another process."""
        return ErrorReport(str(self), self.exit_code)


class InputError(FieldwiseError, ValueError):
    """The config or the data is bad. The message names the cause and the remedy."""

    exit_code = 2


class DamagedError(InputError):
    """A stored result is not as it was written."""


class NewerFormatError(InputError):
    """A later version of Fieldwise wrote a stored result. That is no damage, so it is not built again."""


class ForbiddenError(InputError):
    """The storage refuses this user, and will do so again."""


class StorageError(FieldwiseError):
    """A storage call failed, which says nothing about what is stored.

    This is not an OSError, because libraries catch those and take them to mean that a file is absent.
    """


class NotReadyError(FieldwiseError):
    """The data is not there yet."""

    exit_code = 3


class GateError(FieldwiseError):
    """A gate stopped the job. `verdict` has the keys that the command would print with `--json`."""

    exit_code = 4

    def __init__(self, message: str, verdict: Printable | Mapping[str, Any]) -> None:
        super().__init__(message)
        # A verdict that comes from another process is a document already.
        self.verdict = verdict if isinstance(verdict, Mapping) else verdict.to_document()

    def report(self) -> "ErrorReport":
        return ErrorReport(str(self), self.exit_code, self.verdict)


@dataclass(frozen=True)
class ErrorReport:
    """A failure as it is printed, or sent to another process.

    It is not a `Record`, so that the command line can report a failure without loading pydantic.
    """

    error: str
    exit_code: int
    verdict: Mapping[str, Any] = field(default_factory=dict)  # a gate's; it is passed on and never looked into

    def to_document(self) -> dict[str, Any]:
        return {**self.verdict, "error": self.error, "exit_code": self.exit_code}

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> Self:
        verdict = dict(document)
        error = verdict.pop("error")
        exit_code = verdict.pop("exit_code")
        return cls(error, exit_code, verdict)

    def to_error(self) -> FieldwiseError:
        """Return an exception with this report's message and exit code."""
        match self.exit_code:
            case GateError.exit_code:
                return GateError(self.error, self.verdict)
            case InputError.exit_code:
                return InputError(self.error)
            case NotReadyError.exit_code:
                return NotReadyError(self.error)
            case _:
                return FieldwiseError(self.error)


def as_fieldwise_error(error: Exception, what: str) -> FieldwiseError:
    """Convert the exception that is being handled. An unforeseen one becomes `what`, followed by its stack trace."""
    if isinstance(error, FieldwiseError):
        return error
    if isinstance(error, OSError):
        return FieldwiseError(str(error))
    return FieldwiseError(f"{what}\n{traceback.format_exc()}")


def did_you_mean(name: str, valid: Iterable[str]) -> str:
    """Return a sentence that suggests the nearest valid name, or lists the valid names if none is near."""
    by_lower_case = {choice.lower(): choice for choice in valid}
    nearest = get_close_matches(name.lower(), by_lower_case, n=1)
    if nearest:
        return f"Did you mean {by_lower_case[nearest[0]]!r}?"
    return f"Choose from: {listing(by_lower_case.values(), most=_MOST_CHOICES)}."


def listing(names: Iterable[str], most: int = 8) -> str:
    """Quote the first `most` names and count the rest, so that a message stays readable with hundreds of fields."""
    quoted = [repr(_shortened(str(name))) for name in names]
    if not quoted:
        return "(none)"
    text = ", ".join(quoted[:most])
    if len(quoted) > most:
        text += f" and {len(quoted) - most:,} more"
    return text


def _shortened(name: str) -> str:
    if len(name) <= _LONGEST_NAME:
        return name
    return name[: _LONGEST_NAME - len("...")] + "..."
