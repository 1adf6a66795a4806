"""`fieldwise init`: look at the data once, and write a config for it."""

import os
import shlex

from pydantic import JsonValue

from fieldwise.errors import InputError
from fieldwise.store import storage
from fieldwise.store.records import Record, omitted_if_none
from jobs.infer_config.config_text import config_text
from jobs.infer_config.guesses import GateKeys, Guess, GuessedConfig, SplitKeys
from jobs.infer_config.inference import infer_config

MAX_PRINTED_COLUMNS = 20  # of those that were left out


class InitResult(Record):
    """Where the config was written, and what it says."""

    config: str
    rows: int  # how many were read
    options: dict[str, JsonValue]  # the guessed keys of `source.options`
    label: str
    positive: str | None = omitted_if_none()
    negative: str | None = omitted_if_none()
    key: list[str] | None = omitted_if_none()
    split: SplitKeys
    gates: GateKeys | None = omitted_if_none()
    numeric: list[str]
    categorical: list[str]
    left_out: dict[str, str]  # each column with the reason
    leaks: list[str]


def run(data: str, label: str, out: str = "fieldwise.yaml") -> InitResult:
    """Write a config for the data at `data` to the new file `out`. `label` is a column's name or its index."""
    location = storage.absolute(data)
    config_path = storage.absolute(out)
    if storage.exists(config_path):
        raise InputError(f"{config_path} is there already. Remove it, or choose another --out.")
    if storage.contains(location, config_path):
        raise InputError(f"--out {config_path} lies within the data, where it would be read as data. Put it beside.")

    guessed = infer_config(location, label, os.path.dirname(config_path))
    config_name, _ = os.path.splitext(os.path.basename(config_path))
    storage.write_bytes(config_path, config_text(guessed, output=f"out/{config_name}").encode())
    return _result(config_path, guessed)


def describe(result: InitResult) -> str:
    """Summarize the guesses for a person."""
    label = result.label
    if result.positive is not None:
        label += f", where {result.positive!r} is positive"
    split = ", ".join(f"{key} {value}" for key, value in result.split if value is not None)
    lines = [
        f"Label:    {label}",
        f"Fields:   {len(result.numeric)} numeric, {len(result.categorical)} categorical",
        f"Split:    {split}",
    ]
    if result.key:
        lines.append(f"Key:      {result.key[0]}")
    lines += [f"Leak?     {name} all but equals the label" for name in result.leaks]
    left_out = [f"Left out: {name} ({reason})" for name, reason in result.left_out.items()]
    lines += left_out[:MAX_PRINTED_COLUMNS]
    if len(left_out) > MAX_PRINTED_COLUMNS:
        lines.append(f"          and {len(left_out) - MAX_PRINTED_COLUMNS:,} more")
    lines.append(f"Check the guesses in it, and then: fieldwise run {shlex.quote(result.config)}")
    return "\n".join(lines)


def _result(config_path: str, guessed: GuessedConfig) -> InitResult:
    return InitResult(
        config=config_path,
        rows=guessed.rows_read,
        options={key: guess.value for key, guess in guessed.options.by_key().items()},
        label=guessed.label.label.value,
        positive=_value_of(guessed.label.positive),
        negative=_value_of(guessed.label.negative),
        key=_value_of(guessed.key),
        split=guessed.split.value,
        gates=_value_of(guessed.fields.gates),
        numeric=list(guessed.fields.numeric),
        categorical=list(guessed.fields.categorical),
        left_out=guessed.fields.left_out,
        leaks=guessed.fields.leaks,
    )


def _value_of[Value](guess: Guess[Value] | None) -> Value | None:
    return None if guess is None else guess.value
