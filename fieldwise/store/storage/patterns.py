"""Find the files that a glob pattern names."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from glob import has_magic

from fieldwise.store.storage.listing import FileInfo, children, files_below, is_visible, link_target

_ANY_DEPTH = "**"


def find(location: str) -> dict[str, FileInfo]:
    """Describe each file at or below a location or a pattern, sorted by location."""
    is_pattern = has_magic(location) and not is_visible(location)  # a name may really hold those characters
    roots = _matches(location) if is_pattern else [location]
    files: dict[str, FileInfo] = {}
    for root in roots:
        files.update(files_below(root))
    return dict(sorted(files.items()))


def split_pattern(pattern: str) -> tuple[str, list[str]]:
    """Split a glob into the folder before its first wildcard, and the parts of the path from there on."""
    parts = pattern.split("/")
    first_glob = next(index for index, part in enumerate(parts) if has_magic(part))
    return "/".join(parts[:first_glob]), parts[first_glob:]


def _matches(pattern: str) -> list[str]:
    """Return the locations that match a glob. Only the folders that can hold a match are listed."""
    fixed_folder, glob_parts = split_pattern(pattern)
    matched = [fixed_folder]
    for part in glob_parts:
        matched = [match for folder in matched for match in _matches_in(folder, part)]
    return matched


def _matches_in(folder: str, part: str) -> Iterator[str]:
    """Yield the locations in `folder` that match one part of a glob. The root folder is the empty string."""
    if not has_magic(part):
        yield f"{folder}/{part}"
    elif part == _ANY_DEPTH:
        yield folder
        for name in children(folder or "/"):
            if not link_target(f"{folder}/{name}"):
                yield from _matches_in(f"{folder}/{name}", part)
    else:
        for name in children(folder or "/"):
            if name == part or fnmatchcase(name, part):
                yield f"{folder}/{name}"
