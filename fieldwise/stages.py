"""Where results live under `output`, and how they become visible.

A stage writes to a fresh folder, `<output>/<kind>/<hash of its inputs>-<attempt>`, and writes its manifest last.
A rerun finds that manifest and does nothing. A killed or concurrent attempt is never seen, and nothing is renamed.
"""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from fieldwise import storage
from fieldwise.errors import InputError

FORMAT_VERSION = 1
# The underscore hides it from Delta's readers and from VACUUM where the folder is a table.
MANIFEST = "_manifest.json"


class Stage:
    def __init__(self, output: str, kind: str, *inputs: Any) -> None:
        self.root = f"{output}/{kind}"
        self.key = storage.digest(kind, *inputs)

    def finished(self) -> list[str]:
        """The folders of the finished attempts. Any one will do, and everyone takes the first."""
        attempts = (f"{self.root}/{name}" for name in storage.children(self.root) if name.startswith(self.key))
        return [folder for folder in attempts if storage.exists(f"{folder}/{MANIFEST}")]

    @contextmanager
    def attempt(self) -> Iterator[str]:
        """A fresh folder, removed again if the block fails."""
        folder = f"{self.root}/{self.key}-{uuid.uuid4().hex[:6]}"
        try:
            fs, path = storage.filesystem(folder)
            fs.makedirs(path, exist_ok=True)
        except (PermissionError, NotADirectoryError, FileExistsError) as error:
            raise InputError(f"Cannot write to {self.root}: {error.strerror}. Choose another `output`.") from None
        try:
            yield folder
        except BaseException:
            with suppress(OSError):  # the first error is the one to report
                storage.remove(folder)
            raise


def finished_stages(output: str, kind: str) -> dict[str, str]:
    """What `Stage.finished` gives first, by key, for all stages of a kind at once."""
    folders = [f"{output}/{kind}/{name}" for name in storage.children(f"{output}/{kind}")]
    return {key_of(folder): folder for folder in reversed(folders) if storage.exists(f"{folder}/{MANIFEST}")}


def key_of(folder: str) -> str:
    return folder.rpartition("/")[2].partition("-")[0]


def write_manifest(folder: str, manifest: dict[str, Any]) -> None:
    storage.write_bytes(f"{folder}/{MANIFEST}", storage.to_json({"format_version": FORMAT_VERSION, **manifest}))


def read_manifest(folder: str) -> dict[str, Any]:
    return storage.read_json(f"{folder}/{MANIFEST}", FORMAT_VERSION)


def relative(output: str, location: str) -> str:
    """A location as stored: relative to `output` where it lies within, so that the whole folder can be moved."""
    return location.removeprefix(f"{output}/")


def resolve(output: str, stored: str) -> str:
    return stored if stored.startswith("/") or "://" in stored else f"{output}/{stored}"
