"""Start a model from an earlier one's weights, whatever fields and categories have come or gone."""

from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import nn

from encoders.base import NumericEncoder
from encoders.mixed import parts_of
from encoders.pointwise import DlrmBottom
from fieldwise.data.field_plan import per_field
from fieldwise.errors import InputError
from fieldwise.shards.table import Shards, read_sample
from fieldwise.stats.statistics import Statistics
from fieldwise.stats.vocabulary import FIRST_ID
from training.export.reference import probabilities
from training.model.click_model import ClickModel
from training.model.field_axes import Axes, FieldKeys, Keys, carry

COLD = "Pass --cold-start once."
_COUNTERS = ("steps", "batches")
_TOKEN_BASE = 1 << 32


def check_same_parts(
    old: Mapping[str, Any], new: Mapping[str, Any], old_fields: Collection[str], fields: Collection[str]
) -> None:
    """Both are settings with their defaults spelt out, each with its numeric fields."""
    pairs: dict[str, Any] = {key: (old[key], new[key]) for key in ("encoder", "backbone", "dim")}
    pairs["field_encoders"] = [
        {
            name: encoder
            for name, encoder in per_field(own["field_encoders"], names, "model.field_encoders").items()
            if name in old_fields and name in fields
        }
        for own, names in ((old, old_fields), (new, fields))
    ]
    for key, (before, now) in pairs.items():
        if before != now:
            raise InputError(f"`model.{key}` is not that of the current model, so its weights do not fit. {COLD}")


class WarmStart:
    def __init__(self, old: ClickModel, old_stats: Statistics, stats: Statistics, refreshed: bool) -> None:
        """Unless the statistics were `refreshed` on purpose, a field whose statistics differ counts as new."""
        self.old, self.old_stats, self.stats = old, old_stats, stats
        old_names, names = (own.fields for own in (old_stats, stats))
        self.frozen = set(names) - set(stats.new_fields(old_stats))
        kept = self.frozen | (stats.numeric.keys() & old_stats.numeric.keys() if refreshed else set())
        self.added, self.retired = ([name for name in own if name not in kept] for own in (names, old_names))
        self.old_keys = {name: key for key, name in enumerate(old_names)}
        self.keys = {name: self.old_keys[name] if name in kept else len(old_names) + n for n, name in enumerate(names)}

    @torch.no_grad()
    def apply(self, model: ClickModel) -> None:
        old = self.old
        model.prior.copy_(old.prior + old.correction - model.correction)
        self._carry_encoders(model)
        if model.embeddings is not None and old.embeddings is not None:
            old_rows, rows = self._table_keys(self.old_stats, self.old_keys), self._table_keys(self.stats, self.keys)
            carry(old.embeddings, model.embeddings, [[old_rows]], [[rows]])
        before, after = _vector_keys(old, self.old_stats, self.old_keys), _vector_keys(model, self.stats, self.keys)
        if model.numeric_terms is not None and old.numeric_terms is not None:
            carry(old.numeric_terms, model.numeric_terms, *([[own.fields[: own.numeric]]] for own in (before, after)))
        if np.array_equal(before.fields, after.fields):
            model.backbone.load_state_dict(old.backbone.state_dict())
        else:
            _carry_module(old.backbone, model.backbone, _axes(old.backbone, before), _axes(model.backbone, after))

    def describe(self, model: ClickModel, shards: Shards) -> dict[str, Any]:
        """What changed, and how far that alone moves the probabilities of some validation rows."""
        raw, _ = read_sample(shards, "valid")
        gone = {name: pa.nulls(len(raw), pa.string()) for name in self.retired}
        old_rows = {name: raw[name] for name in raw.column_names} | gone
        before = probabilities(self.old, self.old_stats.transform(old_rows), self.old_stats.ids(old_rows))
        moved = np.abs(probabilities(model.eval(), self.stats.transform(raw), self.stats.ids(raw)) - before)
        model.train()
        figures = {"mean": moved.mean(), "p99": np.quantile(moved, 0.99), "max": moved.max()}
        return {
            "added": self.added,
            "retired": self.retired,
            "prediction_shift": {"rows": len(raw)} | {name: float(np.nan_to_num(own)) for name, own in figures.items()},
        }

    def _table_keys(self, stats: Statistics, keys: Mapping[str, int]) -> Keys:
        """A row's field, and its id in the old model. A new token gets a key that the old model lacks."""
        blocks = []
        for name, field in stats.categorical.items():
            ids, known = np.arange(field.size), self.old_stats.categorical.get(name)
            if known and field.tokens and field is not known:
                old_ids = {token: own for own, token in enumerate(known.tokens, FIRST_ID)}
                ids[FIRST_ID:] = [old_ids.get(token, known.size + n) for n, token in enumerate(field.tokens)]
            blocks.append(keys[name] * _TOKEN_BASE + ids)
        return np.concatenate(blocks)

    def _carry_encoders(self, model: ClickModel) -> None:
        old_parts, frozen = _encoders(self.old, self.old_stats, self.old_keys), [self.keys[n] for n in self.frozen]
        for encoder, keys in _encoders(model, self.stats, self.keys):
            alike = [(old, old_keys) for old, old_keys in old_parts if type(old) is type(encoder)]
            # The one that shares most fields goes last, and so gives the weights that belong to no field.
            for old, old_keys in sorted(alike, key=lambda part: np.isin(part[1], keys).sum()):
                if np.array_equal(old_keys, keys) and np.isin(keys, frozen).all() and _same_shapes(old, encoder):
                    encoder.load_state_dict(old.state_dict())
                elif np.isin(old_keys, keys).any():
                    _carry_encoder(old, encoder, old_keys, keys, np.isin(keys, frozen))


def _same_shapes(old: nn.Module, new: nn.Module) -> bool:
    shapes = [{name: tensor.shape for name, tensor in own.state_dict().items()} for own in (old, new)]
    return shapes[0] == shapes[1]


def _encoders(model: ClickModel, stats: Statistics, keys: Mapping[str, int]) -> list[tuple[nn.Module, Keys]]:
    numeric = np.array([keys[name] for name in stats.numeric], np.int64)
    return [(encoder, numeric[places]) for encoder, places in parts_of(model.encoder, stats.width)]


def _vector_keys(model: ClickModel, stats: Statistics, keys: Mapping[str, int]) -> FieldKeys:
    """An encoder that pools its fields gives vectors that belong to none of them."""
    numeric, pooled = list[int](), 1 << 19
    for encoder, own in _encoders(model, stats, keys):
        count = 1 if isinstance(encoder, DlrmBottom) else getattr(encoder, "outputs", len(own))
        if count != len(own) or isinstance(encoder, DlrmBottom):
            own, pooled = pooled + np.arange(count), pooled + count
        numeric += own.tolist()
    return FieldKeys(np.array([*numeric, *(keys[name] for name in stats.categorical)]), len(numeric), model.shape.dim)


def _carry_encoder(old: nn.Module, new: nn.Module, old_keys: Keys, keys: Keys, frozen: Any) -> None:
    """Edges and scales come from the new statistics. Running quantiles hold only where those have not changed."""
    if not isinstance(new, NumericEncoder):
        raise InputError(f"{type(new).__name__} is no NumericEncoder, so its fields cannot change. {COLD}")
    _carry_module(old, new, _encoder_axes(old, old_keys), _encoder_axes(new, keys))
    buffers = dict(old.named_buffers(recurse=False))
    for name, buffer in new.named_buffers(recurse=False):
        if name in _COUNTERS:
            buffer.copy_(buffers[name])
        elif name == "quantiles":
            carry(buffers[name], buffer, [[old_keys]], [[np.where(frozen, keys, -1 - np.arange(len(keys)))]])


def _encoder_axes(encoder: nn.Module, keys: Keys) -> Axes:
    """An encoder's own parameters start with an axis of fields. Those of its submodules serve all fields."""
    own = encoder.named_parameters(recurse=False)
    axes: dict[str, Any] = {name: [[keys]] for name, weight in own if len(weight) == len(keys) and name != "stand_in"}
    return axes | ({"network.0.weight": [[], [keys]]} if isinstance(encoder, DlrmBottom) else {})


def _axes(backbone: nn.Module, keys: FieldKeys) -> Axes:
    if not callable(declare := getattr(backbone, "field_axes", None)):
        raise InputError(f"{type(backbone).__name__} has no `field_axes`, so its fields cannot change. {COLD}")
    return declare(keys)


def _carry_module(old: nn.Module, new: nn.Module, old_axes: Axes, new_axes: Axes) -> None:
    weights = dict(old.named_parameters())
    for name, weight in new.named_parameters():
        if name in weights:
            pattern = next((own for own in new_axes if own in old_axes and fnmatchcase(name, own)), None)
            carry(weights[name], weight, *((old_axes[pattern], new_axes[pattern]) if pattern else ()))
