"""Where Triton and Numba keep compiled kernels. They default to the home folder, which is read-only under YARN."""

import atexit
import functools
import os
import shutil
import tempfile
from pathlib import Path

from fieldwise.errors import InputError

CACHE_VARIABLES = ("TRITON_CACHE_DIR", "NUMBA_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")


@functools.cache
def prepare_caches() -> None:
    """Refuse a chosen cache folder that cannot be written, and replace a default one by a temporary folder."""
    for variable in CACHE_VARIABLES:
        folder = os.environ.get(variable)
        if folder and not _is_writable(folder):
            raise InputError(
                f"{variable} is {folder!r}, but compiled kernels cannot be written there. "
                f"Set {variable} to a folder that this user can write, or unset it."
            )
    for variable, folders in _default_folders().items():
        if not os.environ.get(variable) and not any(map(_is_writable, folders)):
            os.environ[variable] = _private_folder()


def _default_folders() -> dict[str, list[Path]]:
    """The folders that each compiler tries if its variable is not set. Inductor's is a temporary one already."""
    home = os.path.expanduser("~")
    triton_home = os.environ.get("TRITON_HOME", home)
    user_cache = os.environ.get("XDG_CACHE_HOME", Path(home, ".cache"))
    return {
        "TRITON_CACHE_DIR": [Path(triton_home, ".triton", "cache")],
        "NUMBA_CACHE_DIR": [Path(__file__).with_name("__pycache__"), Path(user_cache, "numba")],
    }


def _is_writable(folder: str | Path) -> bool:
    """Whether the folder takes files, or could be made. It leaves nothing behind."""
    folder = Path(folder).absolute()
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError:
        return False
    return True


def _private_folder() -> str:
    """A cache holds code that will be run, so no other user may be able to guess or write the folder."""
    folder = tempfile.mkdtemp(prefix="fieldwise-kernels-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
