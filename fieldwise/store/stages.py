"""A stage is a step whose result is stored under `output`, and is reused while its inputs stay the same.

A stage writes to a fresh folder, `<output>/<kind>/<key>-<attempt>`, and writes its manifest last. A rerun finds that
manifest and does nothing. A killed or concurrent attempt is never seen, and nothing is renamed. A damaged result is
passed over, so that it is built again. One of a newer format is refused.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from fieldwise.errors import DamagedError, FieldwiseError, ForbiddenError, InputError, NewerFormatError
from fieldwise.store import layout, leases, manifests, storage
from fieldwise.store.layout import ResultKind

log = logging.getLogger(__name__)

# Takes the folder of a finished attempt, and raises an InputError if it is damaged.
type Check = Callable[[str], object]


def _no_further_check(folder: str) -> None:
    """Accept any attempt whose files have their recorded sizes."""


class Stage:
    """Where one kind of result is stored for one set of inputs. The inputs are JSON values, bytes or Records.

    `output` is the config's, or the folder of a result that holds this one, as shards hold their verdicts.
    """

    def __init__(self, output: str, kind: ResultKind, *inputs: object) -> None:
        self.output = output
        self.root = kind.folder_in(output)
        self.key = storage.digest(kind.folder, kind.revision, *inputs)

    def finished(self, check: Check = _no_further_check) -> list[str]:
        """Return the folders of all attempts that are finished and whole."""
        return [folder for folder, _ in self._whole_attempts(check)]

    def first_finished(self, check: Check = _no_further_check) -> str | None:
        """Return the folder to reuse, if there is one. Any would do, but all jobs should take the same."""
        for folder, _ in self._whole_attempts(check):
            return folder
        return None

    def reuse[Opened](self, open_result: Callable[[str], Opened]) -> Opened | None:
        """Open the first finished attempt for which `open_result` raises no InputError, if there is one."""
        for _, opened in self._whole_attempts(open_result):
            return opened
        return None

    @contextmanager
    def attempt(self) -> Iterator[str]:
        """Yield a fresh folder to write the result to. It is removed again if the block fails."""
        folder = f"{self.root}/{layout.new_attempt_name(self.key)}"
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

    def _whole_attempts[Opened](self, open_result: Callable[[str], Opened]) -> Iterator[tuple[str, Opened]]:
        being_removed = leases.claim(self.output, self.key)
        names = [name for name in _attempt_names(self.root, self.key) if name not in being_removed]
        return _open_whole(self.root, names, open_result)


def _attempt_names(root: str, key: str) -> list[str]:
    return [name for name in storage.children(root) if name.startswith(key)]


def _open_whole[Opened](
    root: str, names: list[str], open_result: Callable[[str], Opened]
) -> Iterator[tuple[str, Opened]]:
    """Yield each whole attempt's folder, with what `open_result` made of it.

    If there is none, refuse one of a newer format, or else warn of a damaged one.
    """
    newer_formats: list[NewerFormatError] = []
    damage: list[InputError] = []
    any_whole = False
    for name in names:
        folder = f"{root}/{name}"
        if not manifests.is_finished(folder):
            continue
        try:
            manifests.check_whole(folder)
            opened = open_result(folder)
        except ForbiddenError:
            raise
        except NewerFormatError as error:
            newer_formats.append(error)
        except InputError as error:
            damage.append(error)
        else:
            any_whole = True
            yield folder, opened
    if any_whole:
        return
    if newer_formats:
        raise newer_formats[0]
    if damage:
        log.warning("A damaged result is not reused, but built again. %s", damage[0])


def whole_or_equivalent(folder: str) -> str:
    """Return `folder`, or, if it is damaged or gone, another attempt that was built from the same inputs."""
    if not layout.attempt_at(folder):
        return folder
    with suppress(InputError):
        manifests.check_whole(folder)
        return folder
    root, _, damaged_name = folder.rpartition("/")
    with suppress(ForbiddenError):
        other_names = [name for name in _attempt_names(root, layout.key_of(folder)) if name != damaged_name]
        for other, _ in _open_whole(root, other_names, _no_further_check):
            log.warning("%s is damaged or gone. Using %s, which was built from the same inputs.", folder, other)
            return other
    return folder


def finished_stages(output: str, kind: ResultKind) -> dict[str, str]:
    """Return, by stage key, the folder of the first attempt that has a readable manifest.

    This lists the kind's folder once, where asking each `Stage` would list it every time.
    """
    root = kind.folder_in(output)
    folders: dict[str, str] = {}
    for name in storage.children(root):
        folder = f"{root}/{name}"
        if manifests.is_finished(folder) and _has_readable_manifest(folder):
            folders.setdefault(layout.key_of(folder), folder)
    return folders


def _has_readable_manifest(folder: str) -> bool:
    try:
        manifests.recorded_sizes(folder)
    except DamagedError:
        return False
    return True
