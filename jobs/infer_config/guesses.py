"""What `init` has guessed, in the shape of the config that it writes."""

from dataclasses import dataclass, fields
from typing import Any

from fieldwise.config.settings import CsvOptions, Format, SplitSettings
from fieldwise.store.records import Record, omitted_if_none


@dataclass(frozen=True)
class Guess[Value]:
    """The value of one setting, with the reason that the config gives for it in a comment."""

    value: Value
    reason: str = ""


@dataclass(frozen=True)
class SectionGuesses:
    """The base of a group of settings. Each field is a key of the config, and None leaves that key to its default."""

    def by_key(self) -> dict[str, Guess[Any]]:
        """Return the settings that were guessed, in the order of the fields."""
        guesses = {field.name: getattr(self, field.name) for field in fields(self)}
        return {key: guess for key, guess in guesses.items() if guess is not None}


@dataclass(frozen=True)
class SourceGuesses(SectionGuesses):
    """The settings under `source`."""

    path: Guess[str]
    format: Guess[Format] | None = None


@dataclass(frozen=True)
class CsvGuesses(SectionGuesses):
    """The settings under `source.options`. For any other format than CSV, all are None."""

    encoding: Guess[str] | None = None
    sep: Guess[str] | None = None
    escape: Guess[str] | None = None
    skip_rows: Guess[int] | None = None
    header: Guess[bool] | None = None
    columns: Guess[list[str]] | None = None
    skip_empty_rows: Guess[bool] | None = None
    decimal: Guess[str] | None = None
    missing: Guess[list[str]] | None = None

    def to_options(self) -> CsvOptions:
        return CsvOptions(**{key: guess.value for key, guess in self.by_key().items()})


@dataclass(frozen=True)
class LabelGuesses(SectionGuesses):
    """The label's column, and its two values unless they are usual ones such as 0 and 1."""

    label: Guess[str]
    positive: Guess[str] | None = None
    negative: Guess[str] | None = None


class SplitKeys(Record):
    """The keys under `split`, as the config spells them: by a column, by time, or by a hash."""

    column: str | None = omitted_if_none()
    time: str | None = omitted_if_none()
    valid_from: str | int | None = omitted_if_none()
    test_from: str | int | None = omitted_if_none()
    valid: float | None = omitted_if_none()
    test: int | float | None = omitted_if_none()

    def to_settings(self) -> SplitSettings:
        return SplitSettings.model_validate(self.to_document())


class GateKeys(Record):
    """The keys under `gates`."""

    allow_leaks: list[str]


@dataclass(frozen=True)
class FieldGuesses:
    """Which columns become fields. The first three map each name to a remark, which may be empty."""

    numeric: dict[str, str]
    categorical: dict[str, str]
    left_out: dict[str, str]
    leaks: list[str]  # these tell the label alone, and are left out unless no other field would remain
    sentinels: dict[str, list[float]]  # values of numeric fields that may stand for missing
    gates: Guess[GateKeys] | None  # allows the leaks, if they were kept


@dataclass(frozen=True)
class GuessedConfig:
    """Everything that `init` has guessed, and how much of the data it read for that."""

    source: SourceGuesses
    options: CsvGuesses
    label: LabelGuesses
    key: Guess[list[str]] | None
    split: Guess[SplitKeys]
    fields: FieldGuesses
    rows_read: int
    has_read_all: bool
