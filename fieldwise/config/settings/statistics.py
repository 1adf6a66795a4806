"""The section that says how the fields' statistics are fitted."""

from typing import Annotated

from pydantic import Field, FiniteFloat

from fieldwise.config.settings.section import Section
from fieldwise.config.settings.values import OneOrMore

MAX_VOCABULARY = 10_000_000


class StatisticsSettings(Section):
    """`statistics`: what counts as missing in a numeric field, and how large vocabularies may be."""

    sentinels: dict[str, OneOrMore[FiniteFloat]] = {}
    fill_missing: float | None = None
    min_count: int = Field(default=10, ge=1)
    max_size: int = Field(default=100_000, ge=1, le=MAX_VOCABULARY)
    hash: dict[str, Annotated[int, Field(ge=1, le=MAX_VOCABULARY)]] = {}
