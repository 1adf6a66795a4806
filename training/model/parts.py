"""From the config's `model` to the parts that it names: check their options, spell them out, and build them."""

import inspect
import json
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from pathlib import Path

from torch import nn

from encoders import ENCODERS, configure_encoder
from encoders.interface import as_encoder
from encoders.mixed import Mixed
from encoders.options import PER_FIELD_OPTIONS
from fieldwise.config.registry import Factory
from fieldwise.config.settings import Component, EncoderSettings, ModelSettings
from fieldwise.data.name_patterns import per_field
from fieldwise.errors import InputError
from fieldwise.stats.statistics import Statistics
from fieldwise.store import storage
from training.loop.recipe import choose_dim
from training.manifest import PartOptions, ResolvedModel
from training.model.backbones import BACKBONES, FieldShape, configure_backbone
from training.model.field_axes import COLD_START_REMEDY


def build_encoder(stats: Statistics, settings: ModelSettings) -> nn.Module | None:
    """Build the encoder of all numeric fields, or return None if there are none."""
    parts = []
    for chosen, columns in _encoder_choices(stats, settings):
        parts.append((_build_for_columns(chosen, columns, stats, settings), columns))
    if not parts:
        return None
    if len(parts) > 1:
        return Mixed(parts)
    only_encoder, _ = parts[0]
    return only_encoder


def build_backbone(settings: ModelSettings, shape: FieldShape) -> nn.Module:
    return _backbone_factory(settings)(shape)


def field_shape(stats: Statistics, settings: ModelSettings, encoder: nn.Module | None, outputs: int) -> FieldShape:
    numeric = 0 if encoder is None else as_encoder(encoder, stats.width).outputs
    return FieldShape(
        numeric=numeric,
        categorical=len(stats.categorical),
        further=len(stats.further),
        dim=_vector_size(stats, settings),
        outputs=outputs,
    )


def _vector_size(stats: Statistics, settings: ModelSettings) -> int:
    return choose_dim(settings.dim, len(stats.fields))


def _encoder_choices(stats: Statistics, settings: ModelSettings) -> list[tuple[EncoderSettings, list[int]]]:
    """List each encoder in use with the columns of its fields, in the order of their first columns."""
    patterns = {pattern: pattern for pattern in settings.field_encoders}
    pattern_by_field = per_field(patterns, stats.numeric, "model.field_encoders")
    columns_by_pattern: dict[str | None, list[int]] = defaultdict(list)
    for column, name in enumerate(stats.numeric):
        columns_by_pattern[pattern_by_field.get(name)].append(column)

    choices = []
    for pattern, columns in columns_by_pattern.items():
        chosen = settings.encoder if pattern is None else settings.field_encoders[pattern]
        choices.append((chosen, columns))
    return choices


def _build_for_columns(
    chosen: EncoderSettings, columns: list[int], stats: Statistics, settings: ModelSettings
) -> nn.Module:
    factory = _encoder_factory(chosen, settings)
    all_names = list(stats.numeric)
    selected = stats.select([all_names[column] for column in columns])

    # An option by field may name any numeric field, but an encoder is told only of those that it encodes.
    narrowed_options = {}
    for option, value in factory.keywords.items():
        if option in PER_FIELD_OPTIONS and isinstance(value, dict):
            by_field = per_field(value, all_names, option)
            narrowed_options[option] = {name: by_field[name] for name in by_field if name in selected.numeric}
    return factory(selected, _vector_size(stats, settings), **narrowed_options)


def _encoder_factory(encoder: EncoderSettings, settings: ModelSettings) -> partial[nn.Module]:
    shared_options = {} if settings.scaling is None else {"scaling": settings.scaling}
    return configure_encoder(encoder.name, shared_options | encoder.options)


def _backbone_factory(settings: ModelSettings) -> partial[nn.Module]:
    return configure_backbone(settings.backbone.name, settings.backbone.options)


def resolve_model(settings: ModelSettings) -> ResolvedModel:
    """Check every name and option, and spell out the defaults."""

    def resolve_encoder(encoder: EncoderSettings) -> PartOptions:
        return _with_defaults(encoder, _encoder_factory(encoder, settings))

    return ResolvedModel(
        encoder=resolve_encoder(settings.encoder),
        field_encoders={pattern: resolve_encoder(encoder) for pattern, encoder in settings.field_encoders.items()},
        backbone=_with_defaults(settings.backbone, _backbone_factory(settings)),
        dim=settings.dim,
    )


def _with_defaults(component: Component, factory: partial[nn.Module]) -> PartOptions:
    defaults = {}
    for name, value in factory.keywords.items():
        with suppress(TypeError, ValueError):  # a user's class may have a default that JSON cannot hold
            defaults[name] = json.loads(storage.to_json(value))
    return defaults | component.model_dump(mode="json")


def check_same_parts(
    old: ResolvedModel, new: ResolvedModel, old_numeric: Collection[str], new_numeric: Collection[str]
) -> None:
    """Refuse a warm start if the old model's weights do not fit. Each model comes with its numeric fields' names."""
    kept_fields = [name for name in new_numeric if name in old_numeric]
    old_encoders = per_field(old.field_encoders, old_numeric, "model.field_encoders")
    new_encoders = per_field(new.field_encoders, new_numeric, "model.field_encoders")
    is_same = {
        "encoder": old.encoder == new.encoder,
        "backbone": old.backbone == new.backbone,
        "dim": old.dim == new.dim,
        "field_encoders": all(old_encoders.get(name) == new_encoders.get(name) for name in kept_fields),
    }
    for key, same in is_same.items():
        if not same:
            raise InputError(
                f"`model.{key}` is not that of the current model, so its weights do not fit. {COLD_START_REMEDY}"
            )


def user_parts(settings: ModelSettings) -> list[Factory]:
    """List the encoders and the backbone that are not built in."""
    encoders = [settings.encoder, *settings.field_encoders.values()]
    factories = [_encoder_factory(encoder, settings).func for encoder in encoders]
    factories.append(_backbone_factory(settings).func)
    built_in = [*ENCODERS.values(), *BACKBONES.values()]
    return [factory for factory in factories if factory not in built_in]


def user_code_digest(settings: ModelSettings) -> str:
    """Hash the files that define a user's parts, so that an edit to one of them trains a new model."""
    sources = [Path(inspect.getfile(factory)).read_bytes() for factory in user_parts(settings)]
    return storage.digest(*sources)
