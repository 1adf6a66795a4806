"""The manifest of a stored model, and the records within it. Importing this module does not load torch."""

from typing import Any, Literal

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from fieldwise.config.settings import ModelSettings, TrainSettings
from fieldwise.data.tasks import BinaryTask, Metric, SplitMetrics
from fieldwise.data.tasks.metrics import AUC
from fieldwise.store.manifests import Manifest
from fieldwise.store.records import Record

# The `name` of an encoder or a backbone, and the value of each of its options.
PartOptions = dict[str, Any]

# The JSON keys of a `Validation` whose metric is AUC, by field.
_KEYS_FOR_AUC = {
    "epoch": "epoch",
    "train_loss": "train_logloss",
    "valid_value": "valid_auc",
    "valid_loss": "valid_logloss",
}


class ResolvedModel(Record):
    """The config's `model` with every default spelt out, so that a stored model outlives a change to the defaults."""

    encoder: PartOptions
    field_encoders: dict[str, PartOptions]  # by pattern of field names
    backbone: PartOptions
    dim: int | None  # None until the fields are known, if the config gives none

    def to_settings(self) -> ModelSettings:
        return ModelSettings.model_validate(self.to_document())


class Runtime(Record):
    """How a model is trained. The log, the manifest and the report state it."""

    device: str  # "cpu", or the GPU's name
    ranks: int
    rank_rows: int  # in each rank's batch, padding included
    learning_rate: float
    precision: Literal["float32", "bfloat16"]
    compiled: bool
    replayed: bool  # as a CUDA graph

    def __str__(self) -> str:
        compilation = "compiled" if self.compiled else "not compiled"
        if self.replayed:
            compilation += ", replayed as a CUDA graph"
        return (
            f"{self.ranks} x {self.device}, {self.precision}, {compilation}; "
            f"{self.rank_rows:,} rows a rank, learning rate {self.learning_rate:.3g}"
        )


class Validation(Record):
    """One point of a run's learning curve."""

    epoch: int | float  # a whole number at the end of an epoch; 1.5 is the middle of the second
    train_loss: float = Field(validation_alias="train_logloss")  # since the previous validation, summed over the tasks
    valid_value: float = Field(validation_alias="valid_auc")  # of `metric`
    valid_loss: float = Field(validation_alias="valid_logloss")  # the main task's
    metric: Metric = AUC  # the main task's main metric

    @model_serializer(mode="wrap")
    def _with_keys_for_auc(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        document: dict[str, Any] = serialize(self)
        if self.metric != AUC:
            return document
        return {key: document[field] for field, key in _KEYS_FOR_AUC.items()}


class TrainingSpeed(Record):
    rows_per_second: float  # over all ranks
    data_wait_share: float  # the share of the time that rank 0 waited for data


class PredictionShift(Record):
    """The absolute change of the predictions for a sample of validation rows."""

    rows: int
    mean: float
    p99: float
    max: float


class WarmStartReport(Record):
    """Which model a run started from, and what had changed since that model."""

    folder: str  # relative to `output`
    refreshed: bool  # whether the statistics were fitted anew on purpose
    added: list[str]  # fields
    retired: list[str]
    prediction_shift: PredictionShift  # caused by these changes alone, before any training

    @property
    def start_mode(self) -> str:
        """The value of `window.start` that gives such a start."""
        return "refresh" if self.refreshed else "warm"


class ModelManifest(Manifest):
    """Format 1 has its weights in an .npz file, and format 2 in a safetensors file."""

    FORMAT_VERSION = 2

    stats_id: str
    shards: str  # relative to `output`, if they lie within it
    task_kinds: list[str] = [BinaryTask.kind]  # one for each head; format 1 does not record them
    model: ResolvedModel
    probe_logits: list[float]  # for a few synthetic rows; a loaded model must give the same
    train: TrainSettings
    runtime: Runtime | None = None  # the earliest manifests do not record it
    warm_start: WarmStartReport | None
    history: list[Validation]
    metrics: SplitMetrics
    speed: TrainingSpeed | None  # None if the run resumed from a checkpoint that left it no steps to take
