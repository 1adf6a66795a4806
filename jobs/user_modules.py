"""Let a job import the encoders and backbones that lie beside its config, and leave the process as it was.

Python knows a module by its name alone, so two configs that each have a `parts.py` would otherwise share the first.
"""

import importlib
import os
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib.machinery import PathFinder
from types import ModuleType

from fieldwise.config.loading import Config

_OUR_PACKAGES = {"fieldwise", "pipelines", "encoders", "training", "expectations", "jobs"}
_ONE_AT_A_TIME = threading.RLock()  # all threads share `sys.modules`


@contextmanager
def importing_beside(config_path: str | os.PathLike[str], config: Config) -> Iterator[None]:
    """Processes that the job starts inherit `sys.path`, and so find the same modules."""
    folder = os.path.dirname(os.path.abspath(config_path))
    importlib.invalidate_caches()
    wanted = {name for name in _named_modules(config) if _offers(folder, name)}
    with _ONE_AT_A_TIME if wanted else nullcontext():
        entries = [os.path.abspath(entry) for entry in sys.path]
        rivals = [entry for entry in entries if any(_offers(entry, name) for name in wanted)]
        hidden = _hide_namesakes(folder, {*rivals, *filter(None, map(_root_of, wanted))} - {folder})
        imported_before = set(sys.modules)
        # The folder goes last, so that it hides no library, unless another one offers a wanted module too.
        sys.path.insert(entries.index(rivals[0]) if rivals else len(entries), folder)
        try:
            yield
        finally:
            for name in _modules_from(folder) - imported_before:
                if folder not in entries or _top(name) in wanted:  # the caller's own folder may hold libraries
                    sys.modules.pop(name, None)
            sys.modules.update(hidden)
            sys.path[:] = [
                entry for entry in sys.path if entry is not folder
            ]  # the caller's own entry is another object


def _named_modules(config: Config) -> set[str]:
    """The top-level modules in the import paths of a config's parts."""
    model, compare = config.model, config.compare
    parts = [model.encoder, *model.field_encoders.values(), model.backbone, *compare.encoders, *compare.backbones]
    return {found[1] for part in parts if (found := re.match(r"(\w+)[.:]", part.name))} - _OUR_PACKAGES


def _offers(folder: str, module: str) -> bool:
    """A folder without an `__init__.py` does not count: it may as well hold data."""
    spec = PathFinder.find_spec(module, [folder])
    return spec is not None and spec.has_location


def _root_of(name: str) -> str | None:
    """The entry of `sys.path` under which an imported module was found."""
    file = getattr(getattr(sys.modules.get(name), "__spec__", None), "origin", None)
    if not isinstance(file, str) or not os.path.isabs(file):
        return None
    depth = name.count(".") + 1 + os.path.basename(file).startswith("__init__.")
    return os.path.normpath(os.path.join(file, *[os.pardir] * depth))


def _modules_from(folder: str) -> set[str]:
    return {name for name in list(sys.modules) if _top(name) not in _OUR_PACKAGES and _root_of(name) == folder}


def _top(name: str) -> str:
    return name.partition(".")[0]


def _hide_namesakes(folder: str, elsewhere: set[str]) -> dict[str, ModuleType]:
    """Take out the modules that the caller imported from `elsewhere` and that `folder` has too, helpers included."""
    namesakes = [name for root in elsewhere for name in _modules_from(root) if _offers(folder, _top(name))]
    return {name: sys.modules.pop(name) for name in namesakes}
