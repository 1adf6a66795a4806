"""The process that Fieldwise runs in.

Called from a notebook or a script, Fieldwise is a guest: it undoes what it changes, and never ends the process. The
command line and the workers that Fieldwise starts have their process to themselves, and say so with `claim_process`.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

_is_claimed = False


def claim_process() -> None:
    """Declare that this process runs nothing but Fieldwise, so that a stalled job may end it."""
    global _is_claimed
    _is_claimed = True


def is_process_claimed() -> bool:
    return _is_claimed


@contextmanager
def environment_variables(variables: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables within the block, and put back what was there before."""
    previous = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in previous.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def environment_defaults(defaults: Mapping[str, str]) -> Iterator[None]:
    """Like `environment_variables`, but a variable that is already set keeps its value."""
    missing = {name: value for name, value in defaults.items() if name not in os.environ}
    with environment_variables(missing):
        yield
