"""Make a config's paths absolute, and keep its output apart from its sources."""

import re
from collections.abc import Sequence
from glob import has_magic
from pathlib import PurePosixPath

from fsspec.utils import glob_translate

from fieldwise.config.run_config import Config
from fieldwise.config.settings import SourceSettings
from fieldwise.errors import InputError
from fieldwise.store import layout, storage


def with_absolute_paths(config: Config, folder: str) -> Config:
    """Return the config with `output` and every source's path resolved from `folder`."""
    output = storage.absolute(config.output, folder)
    dataset_configs = config.datasets()
    datasets = dict(config.compare.datasets)
    for name, overrides in config.compare.datasets.items():
        if overrides and "source" in overrides:
            datasets[name] = overrides | {"source": _absolute_source(dataset_configs[name].source, folder, output)}
    return config.model_copy(
        update={
            "source": _absolute_source(config.source, folder, output),
            "output": output,
            "compare": config.compare.model_copy(update={"datasets": datasets}),
        }
    )


def _absolute_source(source: SourceSettings, folder: str, output: str) -> SourceSettings:
    if source.path is None:
        return source
    path = storage.absolute(source.path, folder)
    if is_read_as_data(path, output, layout.EXAMPLE_RESULT_FILES):
        raise InputError(
            f"`output` {output} lies within the source, where it would be read as data or removed by VACUUM. "
            "Put it beside the source."
        )
    return source.model_copy(update={"path": path})


def is_read_as_data(pattern: str, output: str, written: Sequence[str]) -> bool:
    """Tell whether reading the path or glob `pattern` would take in files that are written to `output`.

    `written` has examples of such files, relative to `output`.
    """
    if storage.contains(pattern, output):
        return True
    if not has_magic(pattern):
        return False
    fixed_folder, glob_parts = storage.split_pattern(pattern)
    fixed_folder = fixed_folder or "/"
    if not storage.contains(fixed_folder, output):
        return False
    below_folder = storage.without_links(output).removeprefix(storage.without_links(fixed_folder))
    relative_output = PurePosixPath(below_folder.strip("/"))
    if any(_is_hidden(part) for part in relative_output.parts):
        return False
    glob = re.compile(glob_translate("/".join(glob_parts)))
    return any(_matches_file_or_folder(glob, relative_output / file) for file in written)


def _is_hidden(folder_name: str) -> bool:
    """Tell whether readers skip such a folder. They do read a partition, such as `_day=1`."""
    return folder_name.startswith((".", "_")) and "=" not in folder_name


def _matches_file_or_folder(glob: re.Pattern[str], file: PurePosixPath) -> bool:
    folders = file.parents[:-1]  # the last parent is "."
    return any(glob.match(str(path)) for path in (file, *folders))
