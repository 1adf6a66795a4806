"""`fieldwise init`"""

import os
import shlex
from dataclasses import replace
from typing import Any

from fieldwise.config.settings import CsvOptions, SourceSettings
from fieldwise.data.field_plan import MAX_FIELDS
from fieldwise.errors import InputError
from fieldwise.store import storage
from jobs.infer_config.config_text import write_config
from jobs.infer_config.dialect import ESCAPE_REASON, Guesses, guess_dialect
from jobs.infer_config.kinds import ColumnLook
from jobs.infer_config.roles import guess_roles
from jobs.infer_config.sample import Sample, take_sample
from pipelines.sources.csv_escapes import EscapeError
from pipelines.sources.snapshot import Snapshot, pin_path, unnamed_file

PRINTED = 20


def run(data: str, label: str, out: str = "fieldwise.yaml") -> dict[str, Any]:
    location, config = storage.absolute(data), storage.absolute(out)
    if storage.exists(config):
        raise InputError(f"{config} is there already. Remove it, or choose another --out.")
    if storage.contains(location, config):
        raise InputError(f"--out {config} lies within the data, where it would be read as data. Put it beside.")
    snapshot, source = _pin(location, os.path.dirname(config))
    options, sample = _read(snapshot, label)
    if (fields := sample.rows.num_columns - 1) > MAX_FIELDS:
        raise InputError(f"{location} has {fields:,} fields, past the limit of {MAX_FIELDS:,}. Save fewer columns.")
    usable = [name for name in sample.rows.column_names if name not in sample.unusable]
    looks = [ColumnLook(name, sample.rows[name]) for name in usable]
    roles = guess_roles(sample, _with_text_options(looks, options, sample) if snapshot.format == "csv" else looks)
    roles.left_out.update(sample.unusable)
    if snapshot.format == "parquet" and "key" not in roles.top.values and "valid" in roles.top.values["split"]:
        snapshot.parquet_folder.schema(snapshot.parquet_folder.columns)  # such a split reads every column

    seen = f"{'all' if sample.is_whole else 'the first'} {sample.rows_read:,} rows"
    output = f"out/{os.path.splitext(os.path.basename(config))[0]}"
    storage.write_bytes(config, write_config(source, options, roles, output, seen).encode())
    return {
        "config": config,
        "rows": sample.rows_read,
        "options": options.values,
        **roles.top.values,
        "numeric": list(roles.numeric),
        "categorical": list(roles.categorical),
        "left_out": roles.left_out,
        "leaks": roles.leaks,
    }


def _pin(location: str, config_folder: str) -> tuple[Snapshot, Guesses]:
    source = Guesses()
    is_near = "://" not in location and storage.contains(config_folder, location)
    source.add("path", os.path.relpath(location, config_folder) if is_near else location)
    if unnamed := unnamed_file(location):
        with storage.open_stream(unnamed) as file:
            start = file.read(4)
        format = "parquet" if start == b"PAR1" else "json" if start.startswith(b'{"') else "csv"
        source.add("format", format, "the name does not tell")
    return pin_path(SourceSettings(path=location, format=source.values.get("format")), location), source


def _read(snapshot: Snapshot, label: str) -> tuple[Guesses, Sample]:
    try:
        options = guess_dialect(snapshot.files[0].location, label) if snapshot.format == "csv" else Guesses()
        try:
            sample = _sample_with(options, snapshot, label)
        except EscapeError:  # the first lines had none
            options.add("escape", "\\", ESCAPE_REASON)
            sample = _sample_with(options, snapshot, label)
    except InputError as error:
        raise InputError(
            f"{error}{' For such a setting, write the config by hand.' * ('`source.' in str(error))}"
        ) from None
    if snapshot.format == "csv" and "" in sample.labels:
        options.add("skip_empty_rows", True, f"{sample.labels['']:,} lines hold nothing but separators")
        sample = _sample_with(options, snapshot, label)
    return options, sample


def _sample_with(options: Guesses, snapshot: Snapshot, label: str) -> Sample:
    source = snapshot.source.model_copy(update={"options": CsvOptions(**options.values)})
    return take_sample(replace(snapshot, source=source) if options.values else snapshot, label)


def _with_text_options(looks: list[ColumnLook], options: Guesses, sample: Sample) -> list[ColumnLook]:
    commas, points = (sum(look.shows_decimal_mark(mark) for look in looks) for mark in ",.")
    if commas > points:
        options.add("decimal", ",", "1,5 is one and a half")
        looks = [replace(look, decimal=",") for look in looks]
    elif commas or (not points and options.values["sep"] != ","):
        looks = [look.doubting_points() for look in looks]
    if markers := sorted(set().union(*(look.found_markers() for look in looks)) - set(sample.labels)):
        options.add("missing", markers, "in every column; take out any that is a real category")
        looks = [replace(look, markers=markers) for look in looks]
    return looks


def describe(result: dict[str, Any]) -> str:
    label = f"{result['label']}, where {result['positive']!r} is positive" if "positive" in result else result["label"]
    lines = [
        f"Label:    {label}",
        f"Fields:   {len(result['numeric'])} numeric, {len(result['categorical'])} categorical",
    ]
    lines += [f"Split:    {', '.join(f'{key} {value}' for key, value in result['split'].items())}"]
    lines += [f"Key:      {result['key'][0]}"] if "key" in result else []
    lines += [f"Leak?     {name} all but equals the label" for name in result["leaks"]]
    left_out = [f"Left out: {name} ({why})" for name, why in result["left_out"].items()]
    lines += left_out[:PRINTED] + ([f"          and {len(left_out) - PRINTED:,} more"] if left_out[PRINTED:] else [])
    return "\n".join([*lines, f"Check the guesses in it, and then: fieldwise run {shlex.quote(result['config'])}"])
