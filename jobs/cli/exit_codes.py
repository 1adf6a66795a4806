"""The exit codes that a scheduler sees."""

from enum import IntEnum
from typing import Protocol, runtime_checkable

from fieldwise.errors import FieldwiseError, GateError, InputError, NotReadyError

SIGNAL_OFFSET = 128  # as in a shell, a command that a signal stops exits with 128 + the signal's number


class ExitCode(IntEnum):
    SUCCESS = 0
    FAILURE = FieldwiseError.exit_code  # a retry may cure it
    BAD_INPUT = InputError.exit_code
    NOT_READY = NotReadyError.exit_code
    GATE_FAILED = GateError.exit_code


@runtime_checkable
class _Judged(Protocol):
    """The result of a command that checks something, such as `run`, `audit` or `drift`."""

    @property
    def passed(self) -> bool: ...


@runtime_checkable
class _WithExitCode(Protocol):
    """The result of a command that chooses its own exit code, as `doctor` does."""

    @property
    def exit_code(self) -> int | None: ...


def exit_code_of(result: object) -> ExitCode:
    """Return the exit code of a command that has ended with a result. An error carries its own."""
    if isinstance(result, _Judged) and not result.passed:
        return ExitCode.GATE_FAILED
    if isinstance(result, _WithExitCode) and result.exit_code is not None:
        return ExitCode(result.exit_code)
    return ExitCode.SUCCESS
