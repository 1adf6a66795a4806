"""The section that describes a comparison of encoders."""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from fieldwise.config.settings.section import Section
from fieldwise.config.settings.training import BackboneSettings, EncoderSettings
from fieldwise.config.settings.values import Limit, OneOrMore, Seed


class Candidate(Section):
    """One set of options to try on an encoder."""

    model_config = ConfigDict(extra="allow")
    encoder_rate: float | None = Field(default=None, gt=0)


class CompareSettings(Section):
    """`compare`: which combinations are trained, how each encoder is tuned, and where the runs take place."""

    datasets: dict[str, dict[str, Any] | None] = {}
    encoders: OneOrMore[EncoderSettings] = []
    backbones: OneOrMore[BackboneSettings] = []
    scalings: Annotated[OneOrMore[str], Field(min_length=1)] = ["default"]
    seeds: Annotated[OneOrMore[Seed], Field(min_length=1)] = [0, 1, 2]
    trials: int = Field(default=3, ge=1, le=100)
    candidates: dict[str, list[Candidate]] = {}
    run_on: Literal["local", "spark"] = "local"
    parallel: int | None = Field(default=None, ge=1, le=256)
    latency_ms: Limit = None
    latency_rows: int = Field(default=500, ge=1, le=100_000)
