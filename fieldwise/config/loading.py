"""Read a YAML config, apply the command line's overrides, and validate it once."""

import os
from collections.abc import Sequence
from typing import Any

from ruamel.yaml import YAML, YAMLError

from fieldwise.config.locations import with_absolute_paths
from fieldwise.config.run_config import Config
from fieldwise.config.settings import validated
from fieldwise.errors import InputError
from fieldwise.store import storage

MAX_CONFIG_BYTES = 4 << 20
MAX_CONFIG_VALUES = 1_000_000

_WINDOW_OVERRIDES = ("window.date=", "window.start=")  # what --date, --cold-start and --refresh-statistics set
_SPARK_CONF = "spark.conf."
_NAME_OR_SECTION = ("encoder", "backbone")  # `encoder: knots` is short for `encoder: {name: knots}`


def load_config(path: str | os.PathLike[str], overrides: Sequence[str] = ()) -> Config:
    """Read a config, apply `a.b=value` overrides, and resolve relative paths from the config's folder."""
    location = storage.absolute(path)
    document = _read_document(location)
    for override in overrides:
        _apply_override(document, override)
    config = validated(Config, document)
    return with_absolute_paths(config, os.path.dirname(location))


def _read_document(location: str) -> dict[str, Any]:
    if os.path.isfile(location) and os.path.getsize(location) > MAX_CONFIG_BYTES:
        raise InputError(f"{location} is over {MAX_CONFIG_BYTES >> 20} MiB. Give a YAML config, not the data.")
    document = _parse_yaml(storage.read_bytes(location), location)
    if not isinstance(document, dict):
        raise InputError(f"{location} must hold YAML keys such as `source`, `label`, `numeric` and `output`.")
    return document


def _parse_yaml(content: bytes | str, name: str) -> Any:
    try:
        document = YAML(typ="safe", pure=True).load(content)
    except (YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{name}, line {mark.line + 1}" if mark else name
        problem = str(getattr(error, "problem", None) or error)
        raise InputError(
            f"{where} is not valid YAML: {' '.join(problem.split())}. "
            "Check the indentation, and quote any value that starts with * or holds a colon."
        ) from None
    _check_size(document, name)
    return document


def _check_size(document: Any, name: str) -> None:
    """Refuse a document with too many values. With aliases, a few lines of YAML can stand for billions."""
    count = 0
    pending = [document]
    while pending:
        node = pending.pop()
        if isinstance(node, dict):
            children = list(node.values())
        elif isinstance(node, list):
            children = node
        else:
            continue
        count += len(children)
        if count > MAX_CONFIG_VALUES:
            raise InputError(f"{name} holds over {MAX_CONFIG_VALUES:,} values, aliases included. Use patterns.")
        pending += children


def _apply_override(document: dict[str, Any], override: str) -> None:
    """Set one `a.b=value` in the document, adding the sections that it lacks."""
    if override.startswith(_WINDOW_OVERRIDES) and not document.get("window"):
        raise InputError("--date, --cold-start and --refresh-statistics need a `window` in the config. Add one.")
    dotted_key, equals, text = override.partition("=")
    if not equals or not dotted_key:
        raise InputError(f"--set {override!r} must have the form a.b=value.")
    *parent_keys, last_key = _split_key(dotted_key)
    section = document
    for key in parent_keys:
        child = section.get(key) or {}
        if isinstance(child, str) and key in _NAME_OR_SECTION:
            child = {"name": child}
        if not isinstance(child, dict):
            raise InputError(f"--set {dotted_key}: `{key}` holds a value, not further keys.")
        section[key] = child
        section = child
    section[last_key] = _parse_yaml(text, f"--set {dotted_key}")


def _split_key(dotted_key: str) -> list[str]:
    if dotted_key.startswith(_SPARK_CONF):  # Spark's keys hold dots themselves
        return ["spark", "conf", dotted_key.removeprefix(_SPARK_CONF)]
    return dotted_key.split(".")
