"""Locations and column names, spelt so that Spark takes them literally."""

import re

_PATTERN_CHARACTERS = re.compile(r"([\\*?\[\]{}])")


def hadoop_path(location: str) -> str:
    """Return a location as Hadoop's file systems name it."""
    if "://" not in location:
        return f"file://{location}"
    return re.sub("^s3://", "s3a://", location)


def literal_path(location: str) -> str:
    """Return a path for Spark's readers, with a backslash before each character that they would take for a pattern."""
    return _PATTERN_CHARACTERS.sub(r"\\\1", hadoop_path(location))


def quoted(name: str) -> str:
    """Return any text as one SQL identifier."""
    escaped = name.replace("`", "``")
    return f"`{escaped}`"
