"""The sections that describe the model, and how it is trained, measured and exported."""

from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from fieldwise.config.settings.section import Section
from fieldwise.config.settings.values import OneOrMore, Seed, Share


class MetricsSettings(Section):
    """`metrics`: the columns that metrics are also reported by."""

    group: str | None = None
    slices: OneOrMore[str] = []


class Component(Section):
    """An encoder or a backbone: its name with its options beside it, or only the name."""

    model_config = ConfigDict(extra="allow")
    name: str

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: Any) -> Any:
        return {"name": given} if isinstance(given, str) else given

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class EncoderSettings(Component):
    """`model.encoder`, and each entry of `model.field_encoders`."""

    name: str = "knots"


class BackboneSettings(Component):
    """`model.backbone`."""

    name: str = "ensemble"


class ModelSettings(Section):
    """`model`: its encoders, its backbone and the width of each field's vector."""

    encoder: EncoderSettings = EncoderSettings()
    field_encoders: dict[str, EncoderSettings] = {}
    scaling: str | dict[str, str] | None = None
    backbone: BackboneSettings = BackboneSettings()
    dim: int | None = Field(default=None, ge=1, le=1024)


class TrainSettings(Section):
    """`train`: where training runs, and its recipe. A setting that is None is chosen from the data or the hardware."""

    workers: int = Field(default=1, ge=1, le=4096)
    launcher: Literal["local", "spark"] = "local"
    interface: str | None = Field(default=None, pattern=r"^[\w.-]+$")
    engine: Literal["ddp", "horovod"] = "ddp"
    reader: Literal["arrow", "petastorm"] = "arrow"
    device: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    compile: bool | None = None
    epochs: int = Field(default=100, ge=1)
    patience: int | None = Field(default=None, ge=1)
    patience_steps: int | None = Field(default=None, ge=1)
    validate_steps: int | None = Field(default=None, ge=1)
    batch_size: int | None = Field(default=None, ge=1)
    learning_rate: float = Field(default=1e-3, gt=0)
    encoder_rate: float = Field(default=1.0, gt=0)
    warm_rate: float = Field(default=0.3, gt=0)
    weight_decay: float = Field(default=0.0, ge=0)
    plateau_factor: float = Field(default=1.0, gt=0, le=1)
    average: Share | None = None
    clip: float = Field(default=10.0, gt=0)
    seed: Seed = 0
    checkpoint_steps: int = Field(default=1000, ge=1)
    stall_seconds: float = Field(default=1800, gt=0, le=1e7)

    @model_validator(mode="after")
    def _check_one_patience(self) -> Self:
        if self.patience and self.patience_steps:
            raise ValueError("give either `patience`, in epochs, or `patience_steps`.")
        return self


class TabulateSettings(Section):
    """`export.tabulate`: replace each encoder by a table of its values."""

    points: int = Field(default=1024, ge=32, le=16_384)
    tolerance: float = Field(default=0.01, gt=0)


class ExportSettings(Section):
    """`export`: how a model becomes a bundle."""

    tabulate: TabulateSettings | None = None

    @field_validator("tabulate", mode="before")
    @classmethod
    def _from_switch(cls, given: Any) -> Any:
        """Read `tabulate: true` as the default settings, and `false` as none."""
        if given is True:
            return {}
        if given is False:
            return None
        return given
