"""Let a job import the encoders and backbones that lie beside its config, and leave the process as it was.

Python knows a module by its name alone. Without this, two configs that each have a `parts.py` would share the first,
and a `parts` module of the calling program would hide both.
"""

import importlib
import os
import re
import sys
import threading
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from importlib.machinery import PathFinder

from fieldwise.config.run_config import Config
from jobs.logs import PACKAGES

_IMPORT_PATH = re.compile(r"(?P<top_level>\w+)[.:]")  # as in "parts:Encoder" or "shop.parts:Encoder"
_import_lock = threading.RLock()  # all threads share `sys.modules`, so jobs with a user's modules take turns


@contextmanager
def importing_beside(config_path: str | os.PathLike[str], config: Config) -> Iterator[None]:
    """Within the block, modules can be imported from the config's folder.

    Processes that the job starts inherit `sys.path`, and so find the same modules.
    """
    folder = os.path.dirname(os.path.abspath(config_path))
    importlib.invalidate_caches()
    user_modules = {name for name in _modules_named_by(config) if _has_module(folder, name)}
    with ExitStack() as stack:
        if user_modules:
            stack.enter_context(_import_lock)
        stack.enter_context(_hiding_namesakes(folder, user_modules))
        stack.enter_context(_forgetting_imports(folder, user_modules))
        stack.enter_context(_on_import_path(folder, user_modules))
        yield


def _modules_named_by(config: Config) -> set[str]:
    """Return the top-level modules in the import paths of the config's encoders and backbones."""
    parts = [
        config.model.encoder,
        *config.model.field_encoders.values(),
        config.model.backbone,
        *config.compare.encoders,
        *config.compare.backbones,
    ]
    matches = [_IMPORT_PATH.match(part.name) for part in parts]
    return {match["top_level"] for match in matches if match}.difference(PACKAGES)


@contextmanager
def _hiding_namesakes(folder: str, user_modules: Collection[str]) -> Iterator[None]:
    """Take the caller's modules out of `sys.modules` if they would be used in place of those in `folder`.

    That applies to the user's modules, and to helper modules that lie beside them in both places.
    """
    rival_folders = {entry for entry in _import_path() if _has_any_module(entry, user_modules)}
    for name in user_modules:
        imported_from = _import_root(name)  # which may have left `sys.path` since
        if imported_from is not None:
            rival_folders.add(imported_from)
    rival_folders.discard(folder)

    hidden = {}
    for rival_folder in rival_folders:
        for name in _modules_imported_from(rival_folder):
            if _has_module(folder, _top_level(name)):
                hidden[name] = sys.modules.pop(name)
    try:
        yield
    finally:
        sys.modules.update(hidden)


@contextmanager
def _forgetting_imports(folder: str, user_modules: Collection[str]) -> Iterator[None]:
    """Afterwards, drop the modules that the block imported from `folder`."""
    imported_before = set(sys.modules)
    # A folder that the caller has on its path may also hold libraries, which cannot be imported twice.
    may_hold_libraries = folder in _import_path()
    try:
        yield
    finally:
        for name in _modules_imported_from(folder) - imported_before:
            if _top_level(name) in user_modules or not may_hold_libraries:
                sys.modules.pop(name, None)


@contextmanager
def _on_import_path(folder: str, user_modules: Collection[str]) -> Iterator[None]:
    """Put `folder` on `sys.path`: last, so that it hides no library, but before any other place with `user_modules`."""
    position = len(sys.path)
    for index, entry in enumerate(_import_path()):
        if _has_any_module(entry, user_modules):
            position = index
            break
    sys.path.insert(position, folder)
    try:
        yield
    finally:
        # Compare by identity, because the caller may have an equal entry, which must stay.
        sys.path[:] = [entry for entry in sys.path if entry is not folder]


def _import_path() -> list[str]:
    return [os.path.abspath(entry) for entry in sys.path]


def _has_module(folder: str, name: str) -> bool:
    """A subfolder without an `__init__.py` does not count as a module, because it may just as well hold data."""
    spec = PathFinder.find_spec(name, [folder])
    return spec is not None and spec.has_location


def _has_any_module(folder: str, names: Collection[str]) -> bool:
    return any(_has_module(folder, name) for name in names)


def _import_root(name: str) -> str | None:
    """Return the entry of `sys.path` under which an imported module was found, or None if it has no file."""
    spec = getattr(sys.modules.get(name), "__spec__", None)
    file = getattr(spec, "origin", None)
    if not isinstance(file, str) or not os.path.isabs(file):
        return None
    levels = len(name.split("."))
    if os.path.basename(file).startswith("__init__."):
        levels += 1
    root = file
    for _ in range(levels):
        root = os.path.dirname(root)
    return os.path.normpath(root)


def _modules_imported_from(folder: str) -> set[str]:
    names = [name for name in list(sys.modules) if _top_level(name) not in PACKAGES]
    return {name for name in names if _import_root(name) == folder}


def _top_level(name: str) -> str:
    return name.partition(".")[0]
