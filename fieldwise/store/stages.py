"""Where results live under `output`, and how they become visible.

A stage writes to a fresh folder, `<output>/<kind>/<hash of its inputs>-<attempt>`, and writes its manifest last.
A rerun finds that manifest and does nothing. A killed or concurrent attempt is never seen, and nothing is renamed.
A damaged result is passed over, so that it is built again.
"""

import logging
import re
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from fieldwise.errors import DamagedError, FieldwiseError, ForbiddenError, InputError
from fieldwise.store import leases, storage
from fieldwise.store.layout import result_at

FORMAT_VERSION = 1
# The underscore hides them from Delta's readers and from VACUUM where the folder is a table.
MANIFEST = "_manifest.json"
DAMAGE_MARK = "_damaged"
_SIZES = "file_sizes"
# Files that copying, Delta or Great Expectations may drop or rewrite, and that no job reads again.
_UNCHECKED = re.compile(r"(^|/)(\.|gx/|table/|_delta_log/|_SUCCESS$)")


log = logging.getLogger(__name__)


class Stage:
    def __init__(self, output: str, kind: str, *inputs: Any) -> None:
        self.output = output
        self.root = f"{output}/{kind}"
        self.key = storage.digest(kind, *inputs)

    def finished(self, check: Callable[[str], object] = str) -> list[str]:
        """The folders of the finished attempts. Any one will do, and everyone takes the first.

        `check` raises an InputError for a folder that is damaged.
        """
        return [folder for folder, _ in self._whole_attempts(check)]

    def reuse[Opened](self, open_result: Callable[[str], Opened]) -> Opened | None:
        """The first finished attempt that opens without an InputError."""
        return next((opened for _, opened in self._whole_attempts(open_result)), None)

    def _whole_attempts[Opened](self, open_result: Callable[[str], Opened]) -> Iterator[tuple[str, Opened]]:
        being_removed = leases.claim(self.output, self.key)
        return _open_whole(_attempts(self.root, self.key, being_removed), open_result)

    @contextmanager
    def attempt(self) -> Iterator[str]:
        """A fresh folder, removed again if the block fails."""
        folder = f"{self.root}/{self.key}-{uuid.uuid4().hex[:6]}"
        leases.claim(self.output, self.key)
        try:
            storage.make_folder(folder)
        except InputError as error:
            raise InputError(f"{error} Choose another `output`.") from None
        try:
            yield folder
        except BaseException:
            with suppress(FieldwiseError):  # the first error is the one to report
                storage.remove(folder)
            raise


def _attempts(root: str, key: str, without: Collection[str] = ()) -> list[str]:
    return [f"{root}/{name}" for name in storage.children(root) if name.startswith(key) and name not in without]


def _open_whole[Opened](folders: list[str], open_result: Callable[[str], Opened]) -> Iterator[tuple[str, Opened]]:
    damage: list[InputError] = []
    any_whole = False
    for folder in filter(is_finished, folders):
        try:
            check_whole(folder)
            opened = open_result(folder)
        except ForbiddenError:
            raise
        except InputError as error:
            damage.append(error)
        else:
            any_whole = True
            yield folder, opened
    if damage and not any_whole:
        log.warning("A damaged result is not reused, but built again. %s", damage[0])


def is_finished(folder: str) -> bool:
    return storage.exists(f"{folder}/{MANIFEST}")


def check_whole(folder: str) -> None:
    """Every file must have the size that the manifest records, where it records any."""
    recorded = storage.read_json(f"{folder}/{MANIFEST}", None).get(_SIZES, {})
    if is_marked_damaged(folder):
        raise DamagedError(f"An earlier job found {folder} damaged.")
    found = file_sizes(folder) if recorded else {}
    for name, size in recorded.items():
        if name not in found:
            raise DamagedError(f"{folder}/{name} is gone.")
        if found[name] != size:
            raise DamagedError(f"{folder}/{name} has {found[name]:,} bytes, not {size:,}.")


def file_sizes(folder: str) -> dict[str, int]:
    files = storage.files_below(folder)
    return {location.removeprefix(f"{folder}/"): info["size"] for location, info in files.items()}


def mark_damaged(folder: str) -> None:
    """For damage that only a full read shows. The next job then builds the result again."""
    if result_at(folder):
        with suppress(FieldwiseError):  # the damage is the error to report
            storage.touch(f"{folder}/{DAMAGE_MARK}")


def is_marked_damaged(folder: str) -> bool:
    return storage.exists(f"{folder}/{DAMAGE_MARK}")


def or_rebuilt(folder: str) -> str:
    """`folder`, or the attempt that has taken its place if it is damaged or gone."""
    if not result_at(folder):
        return folder
    with suppress(InputError):
        check_whole(folder)
        return folder
    with suppress(ForbiddenError):
        others = [other for other in _attempts(folder.rpartition("/")[0], key_of(folder)) if other != folder]
        for other, _ in _open_whole(others, str):
            log.warning("%s is damaged or gone. Using %s, which was built from the same inputs.", folder, other)
            return other
    return folder


def finished_stages(output: str, kind: str) -> dict[str, str]:
    """The first attempt with a readable manifest, by key, for all stages of a kind at once."""
    first: dict[str, str] = {}
    for folder in filter(is_finished, _attempts(f"{output}/{kind}", "")):
        with suppress(DamagedError):
            storage.read_json(f"{folder}/{MANIFEST}", None)
            first.setdefault(key_of(folder), folder)
    return first


def key_of(folder: str) -> str:
    return folder.rpartition("/")[2].partition("-")[0]


def write_manifest(folder: str, manifest: dict[str, Any], version: int = FORMAT_VERSION) -> None:
    """`version` is that of the result's own format."""
    sizes = {name: size for name, size in file_sizes(folder).items() if not _UNCHECKED.search(name)}
    sizes.pop(MANIFEST, None)
    document = {"format_version": version, **manifest, _SIZES: sizes}
    storage.write_bytes(f"{folder}/{MANIFEST}", storage.to_json(document))


def read_manifest(folder: str, version: int = FORMAT_VERSION) -> dict[str, Any]:
    """Refuses a format newer than `version`. From now on, `clean` leaves the result to this job."""
    leases.use(folder)
    manifest = storage.read_json(f"{folder}/{MANIFEST}", version)
    manifest.pop(_SIZES, None)
    return manifest


def relative(output: str, location: str) -> str:
    """A location as stored: relative to `output` where it lies within, so that the whole folder can be moved."""
    return location.removeprefix(f"{output}/")


def resolve(output: str, stored: str) -> str:
    return stored if stored.startswith("/") or "://" in stored else f"{output}/{stored}"
