"""Start a model from an earlier one's weights, whatever fields and categories have come or gone."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import nn

from encoders.base import NumericEncoder
from encoders.interface import as_encoder
from encoders.mixed import encoder_parts
from fieldwise.data.kinds.categorical.vocabulary import FIRST_ID, Vocabulary
from fieldwise.shards.table import Shards, read_sample
from fieldwise.stats.statistics import Statistics
from training.export.reference import predictions
from training.manifest import PredictionShift
from training.model.backbones.base import as_backbone
from training.model.click_model import ClickModel
from training.model.embedders import further_kinds
from training.model.field_axes import (
    FIELD_KEY_LIMIT,
    FieldKeys,
    Keys,
    cannot_change_fields,
    carry_parameters,
    carry_rows,
)

ID_LIMIT = 1 << 32  # a row of the id table has the key: its field's key * ID_LIMIT + its id in the old model
FIRST_POOLED_KEY = FIELD_KEY_LIMIT // 2  # above every field's key


class KeyedEncoder(NamedTuple):
    module: nn.Module
    keys: Keys  # of the fields that it encodes


@dataclass(frozen=True)
class KeyedModel:
    """A model with a key for each of its fields. `training.model.field_axes` explains keys."""

    model: ClickModel
    stats: Statistics
    keys: Mapping[str, int]

    def keys_of(self, fields: Iterable[str]) -> Keys:
        return np.array([self.keys[name] for name in fields], np.int64)

    def encoders(self) -> list[KeyedEncoder]:
        numeric_keys = self.keys_of(self.stats.numeric)
        parts = encoder_parts(self.model.encoder, self.stats.width)
        return [KeyedEncoder(part.module, numeric_keys[part.columns]) for part in parts]

    def vector_keys(self) -> FieldKeys:
        """Return the keys of the backbone's input. Vectors that pool several fields are matched by their order."""
        numeric_keys: list[int] = []
        next_pooled_key = FIRST_POOLED_KEY
        for module, keys in self.encoders():
            encoder = as_encoder(module, len(keys))
            if encoder.pools_fields or encoder.outputs != len(keys):
                numeric_keys.extend(range(next_pooled_key, next_pooled_key + encoder.outputs))
                next_pooled_key += encoder.outputs
            else:
                numeric_keys.extend(keys.tolist())
        other_keys = self.keys_of([*self.stats.categorical, *self.stats.further])
        return FieldKeys(np.array([*numeric_keys, *other_keys]), len(numeric_keys), self.model.shape.dim)

    def table_keys(self, old_stats: Statistics) -> Keys:
        """Return a key for each row of the id table."""
        keys_by_field = []
        for name, vocabulary in self.stats.categorical.items():
            old_ids = _ids_in_old_vocabulary(vocabulary, old_stats.categorical.get(name))
            keys_by_field.append(self.keys[name] * ID_LIMIT + old_ids)
        return np.concatenate(keys_by_field)


class WarmStart:
    """Carries the weights of `old` into models that are built for new statistics.

    A field whose statistics have changed counts as retired and added, so it starts afresh. If the statistics were
    `refreshed` on purpose, numeric fields keep their weights even so.
    """

    def __init__(self, old: ClickModel, old_stats: Statistics, stats: Statistics, refreshed: bool) -> None:
        self._stats = stats
        self._unchanged = set(stats.fields) - set(stats.new_fields(old_stats))
        kept = set(self._unchanged)
        if refreshed:
            kept.update(name for name in stats.numeric if name in old_stats.numeric)
        self.added = [name for name in stats.fields if name not in kept]
        self.retired = [name for name in old_stats.fields if name not in kept]

        old_keys = {name: key for key, name in enumerate(old_stats.fields)}
        self._old = KeyedModel(old, old_stats, old_keys)
        self._keys = {}
        for unused_key, name in enumerate(stats.fields, start=len(old_keys)):
            self._keys[name] = old_keys[name] if name in kept else unused_key

    @torch.no_grad()
    def apply(self, model: ClickModel) -> None:
        """Overwrite every weight of `model` that the old model has too."""
        new = KeyedModel(model, self._stats, self._keys)
        for head, old_head in zip(model.heads, self._old.model.heads, strict=True):
            head.continue_from(old_head)
        for encoder in new.encoders():
            self._carry_encoder(encoder)
        _carry_id_table(self._old, new)
        _carry_embedders(self._old, new)
        _carry_numeric_terms(self._old, new)
        _carry_backbone(self._old, new)

    def _carry_encoder(self, new: KeyedEncoder) -> None:
        is_unchanged = np.isin(new.keys, [self._keys[name] for name in self._unchanged])
        same_type = [old for old in self._old.encoders() if type(old.module) is type(new.module)]
        # The encoder that shares most fields goes last, and so gives the weights that belong to no field.
        for old in sorted(same_type, key=lambda old: _shared_fields(old, new)):
            if np.array_equal(old.keys, new.keys) and is_unchanged.all() and _shapes(old) == _shapes(new):
                new.module.load_state_dict(old.module.state_dict())
            elif _shared_fields(old, new):
                _carry_encoder_by_field(old, new, is_unchanged)

    def prediction_shift(self, model: ClickModel, shards: Shards) -> PredictionShift:
        """Measure how far the new fields and statistics alone move the predictions for some validation rows."""
        rows, _ = read_sample(shards, "valid")
        old_rows = {name: rows[name] for name in rows.column_names}
        for name in self.retired:
            old_rows[name] = pa.nulls(len(rows), pa.string())
        before = predictions(self._old.model, self._old.stats.blocks(old_rows))
        after = predictions(model.eval(), self._stats.blocks(rows))
        model.train()

        shift = np.abs(after - before)
        mean, p99, largest = np.nan_to_num([shift.mean(), np.quantile(shift, 0.99), shift.max()]).tolist()
        return PredictionShift(rows=len(rows), mean=mean, p99=p99, max=largest)


def _ids_in_old_vocabulary(vocabulary: Vocabulary, old: Vocabulary | None) -> Keys:
    """Translate each id. A token that `old` does not have gets an id that `old` does not use."""
    ids = np.arange(vocabulary.size)
    if old is None or old is vocabulary or not vocabulary.tokens:
        return ids
    old_ids = {token: old_id for old_id, token in enumerate(old.tokens, FIRST_ID)}
    ids[FIRST_ID:] = [old_ids.get(token, unused_id) for unused_id, token in enumerate(vocabulary.tokens, old.size)]
    return ids


def _shared_fields(old: KeyedEncoder, new: KeyedEncoder) -> int:
    return int(np.isin(old.keys, new.keys).sum())


def _shapes(encoder: KeyedEncoder) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in encoder.module.state_dict().items()}


def _carry_encoder_by_field(old: KeyedEncoder, new: KeyedEncoder, is_unchanged: np.ndarray) -> None:
    """Carry the parameters and the running state. Edges and scales stay those of the new statistics."""
    if not (isinstance(old.module, NumericEncoder) and isinstance(new.module, NumericEncoder)):
        raise cannot_change_fields(f"{type(new.module).__name__} is no NumericEncoder")
    carry_parameters(old.module, new.module, old.module.field_axes(old.keys), new.module.field_axes(new.keys))

    # Running state holds only for a field whose statistics are unchanged. A negative key matches no old field.
    running_keys = np.where(is_unchanged, new.keys, -1 - np.arange(len(new.keys)))
    for name, buffer in new.module.named_buffers(recurse=False):
        if name in new.module.step_counters:
            buffer.copy_(old.module.get_buffer(name))
        elif name in new.module.running_buffers:
            carry_rows(old.module.get_buffer(name), buffer, old.keys, running_keys)


def _carry_id_table(old: KeyedModel, new: KeyedModel) -> None:
    if old.model.embeddings is None or new.model.embeddings is None:
        return
    carry_rows(old.model.embeddings, new.model.embeddings, old.table_keys(old.stats), new.table_keys(old.stats))


def _carry_embedders(old: KeyedModel, new: KeyedModel) -> None:
    for kind in further_kinds(new.stats):
        if kind in old.stats.kinds:
            old_keys = old.keys_of(old.stats.of_kind(kind))
            new_keys = new.keys_of(new.stats.of_kind(kind))
            new.model.embedders[kind.block].continue_from(old.model.embedders[kind.block], old_keys, new_keys)


def _carry_numeric_terms(old: KeyedModel, new: KeyedModel) -> None:
    if old.model.numeric_terms is None or new.model.numeric_terms is None:
        return
    old_keys = old.vector_keys().numeric_fields
    new_keys = new.vector_keys().numeric_fields
    carry_rows(old.model.numeric_terms, new.model.numeric_terms, old_keys, new_keys)


def _carry_backbone(old: KeyedModel, new: KeyedModel) -> None:
    old_keys = old.vector_keys()
    new_keys = new.vector_keys()
    if np.array_equal(old_keys.fields, new_keys.fields):
        new.model.backbone.load_state_dict(old.model.backbone.state_dict())
        return
    old_axes = as_backbone(old.model.backbone).field_axes(old_keys)
    new_axes = as_backbone(new.model.backbone).field_axes(new_keys)
    carry_parameters(old.model.backbone, new.model.backbone, old_axes, new_axes)
