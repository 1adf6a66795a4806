"""Files by local path or URI, through fsspec. Use this package as `storage.read_bytes(location)`.

Only "not found" means that something is absent. fsspec's `exists`, `isdir`, `find` and `glob` take any error for that,
so look things up through this package.
"""

from fieldwise.store.storage.documents import digest, from_json, read_json, to_json
from fieldwise.store.storage.files import make_folder, open_stream, read_bytes, remove, touch, write_bytes, writing
from fieldwise.store.storage.listing import Entry, children, exists, files_below, is_file, is_visible, link_target, walk
from fieldwise.store.storage.locations import absolute, as_uri, contains, filesystem, is_uri, without_links
from fieldwise.store.storage.patterns import find, split_pattern
from fieldwise.store.storage_errors import accessing

__all__ = [
    "Entry",
    "absolute",
    "accessing",
    "as_uri",
    "children",
    "contains",
    "digest",
    "exists",
    "files_below",
    "filesystem",
    "find",
    "from_json",
    "is_file",
    "is_uri",
    "is_visible",
    "link_target",
    "make_folder",
    "open_stream",
    "read_bytes",
    "read_json",
    "remove",
    "split_pattern",
    "to_json",
    "touch",
    "walk",
    "without_links",
    "write_bytes",
    "writing",
]
