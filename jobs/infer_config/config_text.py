"""The guesses as a commented config."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from jobs.infer_config.dialect import Guesses
from jobs.infer_config.roles import Roles


def write_config(source: Guesses, options: Guesses, roles: Roles, output: str, seen: str) -> str:
    lines = [
        f"# Written by `fieldwise init` from {seen}. These are guesses: check them. No other job guesses.",
        "source:",
    ]
    lines += _settings(source, "  ")
    if options.values:
        lines += ["  options:", *_settings(options, "    ")]
    lines += [*_settings(roles.top, ""), f"output: {_yaml(output)}"]
    for key, fields in (("numeric", roles.numeric), ("categorical", roles.categorical)):
        lines += ["", f"{key}:", *_names("  - ", fields)] if fields else []
    if roles.left_out:
        lines += ["", "# Left out. To use one, list it above.", *_names("#   ", roles.left_out)]
    if roles.sentinels:
        lines += [
            "",
            "# These values may stand for missing. If they do, uncomment them.",
            "# statistics:",
            "#   sentinels:",
        ]
        lines += [f"#     {_yaml(name)}: {_yaml(values)}" for name, values in roles.sentinels.items()]
    return "\n".join(lines) + "\n"


def _settings(guesses: Guesses, indent: str) -> Iterator[str]:
    return (f"{indent}{key}: {_yaml(value)}{_comment(guesses.reasons[key])}" for key, value in guesses.values.items())


def _names(start: str, remarks: Mapping[str, str]) -> Iterator[str]:
    return (f"{start}{_yaml(name)}{_comment(remark)}" for name, remark in remarks.items())


def _yaml(value: Any) -> str:
    """JSON is YAML, and its quotes keep any name as text."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_yaml(own)}" for key, own in value.items()) + "}"
    return _printable(json.dumps(value, ensure_ascii=False))


def _comment(text: str) -> str:
    return f"  # {_printable(text)}" if text else ""


def _printable(text: str) -> str:
    """YAML takes some characters for line breaks, and refuses others."""
    return "".join(own if own.isprintable() else f"\\U{ord(own):08x}" for own in text)
