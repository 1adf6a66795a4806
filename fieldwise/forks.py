"""Let a forked child exit even though it inherited objects whose threads run only in its parent."""

import ctypes
import os
import weakref
from typing import Any

_kept: weakref.WeakSet[Any] = weakref.WeakSet()


def keep_after_fork(owner_of_threads: object) -> None:
    """Never free this object in a forked child, where its destructor would wait for those threads for ever."""
    _kept.add(owner_of_threads)


def _leak_inherited_objects() -> None:
    for inherited in _kept:
        # A reference from a list would not do, because that is released when Python exits.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))


os.register_at_fork(after_in_child=_leak_inherited_objects)
