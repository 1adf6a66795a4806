"""Write the guesses as YAML, with the reasons for them as comments."""

import json
from collections.abc import Mapping
from typing import Any

from fieldwise.store.records import Record
from jobs.infer_config.guesses import FieldGuesses, Guess, GuessedConfig


def config_text(guessed: GuessedConfig, output: str) -> str:
    """Return the text of the config. `output` is the value of its key of that name."""
    extent = "all" if guessed.has_read_all else "the first"
    lines = [
        f"# Written by `fieldwise init` from {extent} {guessed.rows_read:,} rows. "
        "These are guesses: check them. No other job guesses.",
        "source:",
    ]
    lines += _setting_lines(guessed.source.by_key(), indent="  ")
    if options := guessed.options.by_key():
        lines.append("  options:")
        lines += _setting_lines(options, indent="    ")
    lines += _setting_lines(guessed.label.by_key())
    lines += _setting_lines(
        {"key": guessed.key, "split": guessed.split, "gates": guessed.fields.gates, "output": Guess(output)}
    )
    lines += _field_lines(guessed.fields)
    return "\n".join(lines) + "\n"


def _setting_lines(guesses: Mapping[str, Guess[Any] | None], indent: str = "") -> list[str]:
    return [
        f"{indent}{key}: {_yaml(guess.value)}{_comment(guess.reason)}"
        for key, guess in guesses.items()
        if guess is not None
    ]


def _field_lines(fields: FieldGuesses) -> list[str]:
    lines = []
    if fields.numeric:
        lines += ["", "numeric:", *_name_lines("  - ", fields.numeric)]
    if fields.categorical:
        lines += ["", "categorical:", *_name_lines("  - ", fields.categorical)]
    if fields.left_out:
        lines += ["", "# Left out. To use one, list it above.", *_name_lines("#   ", fields.left_out)]
    if fields.sentinels:
        lines += ["", "# These values may stand for missing. If they do, uncomment them."]
        lines += ["# statistics:", "#   sentinels:"]
        lines += [f"#     {_yaml(name)}: {_yaml(values)}" for name, values in fields.sentinels.items()]
    return lines


def _name_lines(prefix: str, remarks: Mapping[str, str]) -> list[str]:
    return [f"{prefix}{_yaml(name)}{_comment(remark)}" for name, remark in remarks.items()]


def _yaml(value: object) -> str:
    """Spell a value on one line. JSON is valid YAML, and its quotes keep any name as text."""
    if isinstance(value, Record):
        entries = ", ".join(f"{key}: {_yaml(entry)}" for key, entry in value.to_document().items())
        return "{" + entries + "}"
    return _printable(json.dumps(value, ensure_ascii=False))


def _comment(text: str) -> str:
    return f"  # {_printable(text)}" if text else ""


def _printable(text: str) -> str:
    """Escape unprintable characters. YAML takes some of them for line breaks, and refuses others."""
    return "".join(character if character.isprintable() else f"\\U{ord(character):08x}" for character in text)
