"""The section that says where the rows come from."""

import codecs
from typing import Annotated, Any, Literal, Self

from pydantic import AliasChoices, BeforeValidator, Field, field_validator, model_validator

from fieldwise.config.settings.section import Section
from fieldwise.config.settings.values import Format, OneOrMore


def _unescape_tab(value: Any) -> Any:
    return "\t" if value == "\\t" else value


# One printable ASCII character, or a tab.
Character = Annotated[str, BeforeValidator(_unescape_tab), Field(pattern=r"^[\t -~]$")]


class CsvOptions(Section):
    """`source.options`: how a CSV file is written."""

    sep: Character | None = Field(default=None, validation_alias=AliasChoices("sep", "delimiter"))
    quote: Character | None = '"'
    escape: Character | None = None
    decimal: Literal[".", ","] = "."
    encoding: str = "utf-8"
    header: bool = True
    columns: list[str] | None = None
    skip_rows: int = Field(default=0, ge=0)
    skip_empty_rows: bool = False
    missing: OneOrMore[str] = Field(default=[], validation_alias=AliasChoices("missing", "nullValue"))

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, name: str) -> str:
        try:
            return codecs.lookup(name).name
        except LookupError:
            raise ValueError(f"{name!r} is no encoding. Try 'utf-8', 'utf-16' or 'cp1252'.") from None


class SourceSettings(Section):
    """`source`: files by path or pattern, or a table in Spark's catalog."""

    path: str | None = None
    table: str | None = None
    format: Format | None = None
    version: int | None = Field(default=None, ge=0)
    where: str | None = None
    options: CsvOptions = CsvOptions()

    @model_validator(mode="after")
    def _check_path_or_table(self) -> Self:
        if (self.path is None) == (self.table is None):
            raise ValueError("give either `path` or `table`.")
        if self.table and self.format not in (None, "delta"):
            raise ValueError("a catalog `table` must be a Delta table. Give other formats by `path`.")
        return self
