"""The steps from a location and a label's name to a guessed config."""

import os
from dataclasses import replace

from fieldwise.config.settings import Format, SourceSettings
from fieldwise.data.field_plan import MAX_FIELDS
from fieldwise.errors import InputError
from fieldwise.store import storage
from jobs.infer_config.csv_values import guess_value_spellings
from jobs.infer_config.dialect import BACKSLASH_ESCAPE, guess_dialect
from jobs.infer_config.fields import guess_fields, guess_key
from jobs.infer_config.guesses import CsvGuesses, Guess, GuessedConfig, SourceGuesses
from jobs.infer_config.kinds import classify
from jobs.infer_config.label import guess_label, task_of
from jobs.infer_config.profile import ColumnProfile
from jobs.infer_config.sample import Sample, take_sample
from jobs.infer_config.split import guess_split
from pipelines.sources.csv_escapes import EscapeError
from pipelines.sources.snapshot import Snapshot, file_of_unknown_format, pin_path


def infer_config(location: str, label: str, config_folder: str) -> GuessedConfig:
    """Read a sample of the data at `location`, and guess a config that will be written into `config_folder`."""
    source = _guess_source(location, config_folder)
    format = source.format.value if source.format else None
    snapshot = pin_path(SourceSettings(path=location, format=format), location)
    options, sample = _read_sample(snapshot, label)
    field_count = sample.rows.num_columns - 1
    if field_count > MAX_FIELDS:
        raise InputError(
            f"{location} has {field_count:,} fields, past the limit of {MAX_FIELDS:,}. Save fewer columns."
        )

    usable_names = [name for name in sample.rows.column_names if name not in sample.unusable]
    profiles = [ColumnProfile(name, sample.rows[name]) for name in usable_names]
    if snapshot.format == "csv":
        options, profiles = guess_value_spellings(options, profiles, sample.label_counts.keys())

    label_guesses = guess_label(sample)
    labels = task_of(label_guesses).read(sample.rows)
    columns = [classify(profile) for profile in profiles if profile.name != sample.label]
    key = guess_key(columns)
    key_names = key.value if key else []
    split = guess_split(sample, columns, labels, key_names)
    names_with_a_role = {*key_names, split.value.column, split.value.time}
    fields = guess_fields([column for column in columns if column.name not in names_with_a_role], labels)
    fields = replace(fields, left_out={**fields.left_out, **sample.unusable})

    hashes_all_columns = key is None and split.value.to_settings().by_hash
    if snapshot.format == "parquet" and hashes_all_columns:
        # Such a split also reads the columns that were left out, so the files must agree on their types.
        snapshot.parquet_folder.schema(snapshot.parquet_folder.columns)
    return GuessedConfig(source, options, label_guesses, key, split, fields, sample.rows_read, sample.has_read_all)


def _guess_source(location: str, config_folder: str) -> SourceGuesses:
    """Give a relative path for data within the config's folder, so that the two can be moved together."""
    is_near = "://" not in location and storage.contains(config_folder, location)
    path = Guess(os.path.relpath(location, config_folder) if is_near else location)
    file = file_of_unknown_format(location)
    if file is None:
        return SourceGuesses(path)
    return SourceGuesses(path, format=Guess(_format_by_content(file), "the name does not tell"))


def _format_by_content(location: str) -> Format:
    with storage.open_stream(location) as file:
        start = file.read(4)
    if start == b"PAR1":
        return "parquet"
    if start.startswith(b'{"'):
        return "json"
    return "csv"


def _read_sample(snapshot: Snapshot, label: str) -> tuple[CsvGuesses, Sample]:
    try:
        if snapshot.format == "csv":
            return _read_csv_sample(snapshot, label)
        return CsvGuesses(), take_sample(snapshot, label)
    except InputError as error:
        # The readers' remedies are written for someone who has a config, and `init` has no option for those settings.
        names_a_setting = "`source." in str(error)
        if names_a_setting:
            raise InputError(f"{error} For such a setting, write the config by hand.") from None
        raise


def _read_csv_sample(snapshot: Snapshot, label: str) -> tuple[CsvGuesses, Sample]:
    """Guess the options from the first lines, and correct them if the rest of the data shows more."""
    options = guess_dialect(snapshot.files[0].location, label)
    try:
        sample = take_sample(_with_options(snapshot, options), label)
    except EscapeError:
        options = replace(options, escape=BACKSLASH_ESCAPE)
        sample = take_sample(_with_options(snapshot, options), label)
    if unlabelled_rows := sample.label_counts[""]:
        reason = f"{unlabelled_rows:,} lines hold nothing but separators"
        options = replace(options, skip_empty_rows=Guess(True, reason))
        sample = take_sample(_with_options(snapshot, options), label)
    return options, sample


def _with_options(snapshot: Snapshot, options: CsvGuesses) -> Snapshot:
    return replace(snapshot, source=snapshot.source.model_copy(update={"options": options.to_options()}))
