"""The click model: numeric encoder and category embeddings beneath a backbone."""

import inspect
import json
import math
from collections import defaultdict
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from encoders import ENCODERS, configure_encoder
from encoders.base import small
from encoders.mixed import Mixed, encode
from fieldwise.config.registry import Factory
from fieldwise.config.settings import Component, EncoderSettings, ModelSettings
from fieldwise.data.field_plan import per_field
from fieldwise.stats.statistics import Statistics
from fieldwise.store import storage
from training.loop.recipe import choose_dim
from training.model.backbones import BACKBONES, FieldShape, configure_backbone


class ClickModel(nn.Module):
    offsets: Tensor
    prior: Tensor
    correction: Tensor

    def __init__(
        self, stats: Statistics, settings: ModelSettings, positive_rate: float = 0.5, keep_negatives: float = 1.0
    ) -> None:
        """`positive_rate` is that of the train rows as sampled; the model starts by predicting it."""
        super().__init__()
        self.has_own_parts = bool(_own_parts(settings))
        self.encoder = build_numeric(stats, settings)
        self.shape = field_shape(stats, settings, self.encoder)
        self.backbone = configure_backbone(settings.backbone.name, settings.backbone.options)(self.shape)

        self.id_counts = [field.size for field in stats.categorical.values()]
        starts = np.cumsum([0, *self.id_counts])
        self.register_buffer("offsets", torch.from_numpy(starts[:-1]))
        self.register_buffer("prior", torch.tensor(math.log(positive_rate / (1 - positive_rate))))
        self.register_buffer("correction", torch.tensor(math.log(keep_negatives)))
        first_order = getattr(self.backbone, "first_order", False)
        # Each id's vector, and then its first-order term if the backbone takes one.
        self.embeddings = small(int(starts[-1]), self.shape.dim + first_order) if stats.categorical else None
        self.numeric_terms = None
        if first_order and self.shape.numeric:
            self.numeric_terms = nn.Parameter(nn.init.xavier_normal_(torch.empty(self.shape.numeric, self.shape.dim)))

    def forward(self, inputs: Tensor, ids: Tensor, looked_up: Tensor | None = None) -> Tensor:
        """Logits for the rows as sampled, (batch, ensemble members).

        A trainer passes the ids' rows of `embeddings` as `looked_up`, to get a gradient for those rows alone.
        """
        return self.logits_and_vectors(inputs, ids, looked_up)[0]

    def logits_and_vectors(self, inputs: Tensor, ids: Tensor, looked_up: Tensor | None = None) -> tuple[Tensor, Tensor]:
        if looked_up is None and self.embeddings is not None:
            looked_up = nn.functional.embedding(self.table_rows(ids), self.embeddings)
        categorical = None if looked_up is None else looked_up[..., : self.shape.dim]
        numeric = None if self.encoder is None else encode(self.encoder, inputs, categorical)
        parts = [part for part in (numeric, categorical) if part is not None]
        vectors = torch.cat([part.to(parts[0].dtype) for part in parts], dim=1) if len(parts) > 1 else parts[0]
        logits = self.backbone(vectors).to(self.prior.dtype)
        logits = (logits if logits.ndim == 2 else logits[:, None]) + self.prior
        if looked_up is not None and looked_up.shape[2] > self.shape.dim:
            logits = logits + looked_up[..., self.shape.dim :].sum(dim=1)
        if self.numeric_terms is not None and numeric is not None:
            logits = logits + numeric.flatten(1) @ self.numeric_terms.reshape(-1, 1)
        return logits, vectors

    @property
    def typical_logit(self) -> float:
        return float(self.prior + self.correction)

    def table_rows(self, ids: Tensor) -> Tensor:
        return ids.long() + self.offsets

    def logit(self, inputs: Tensor, ids: Tensor) -> Tensor:
        return self.as_served(self(inputs, ids))

    def as_served(self, logits: Tensor) -> Tensor:
        """What is evaluated and served, (batch,): the members' mean, corrected for sampled-out negatives."""
        return logits.mean(dim=1) + self.correction


def vector_size(stats: Statistics, settings: ModelSettings) -> int:
    return choose_dim(settings.dim, stats.width + len(stats.categorical))


def field_shape(stats: Statistics, settings: ModelSettings, encoder: nn.Module | None) -> FieldShape:
    return FieldShape(getattr(encoder, "outputs", stats.width), len(stats.categorical), vector_size(stats, settings))


def build_numeric(stats: Statistics, settings: ModelSettings) -> nn.Module | None:
    choices = [settings.encoder, *settings.field_encoders.values()]
    numbers = {pattern: number + 1 for number, pattern in enumerate(settings.field_encoders)}
    choice_of = per_field(numbers, stats.numeric, "model.field_encoders")
    places = defaultdict(list)
    for place, name in enumerate(stats.numeric):
        places[choice_of.get(name, 0)].append(place)

    parts, names = [], list(stats.numeric)
    for number, own in places.items():
        factory, selected = _configure(choices[number], settings), stats.select([names[place] for place in own])
        # Settings by pattern are written for all fields, but an encoder is told only of its own.
        narrowed = {
            option: {name: v for name, v in per_field(value, names, option).items() if name in selected.numeric}
            for option, value in factory.keywords.items()
            if option in ("scaling", "edges", "warm_start") and isinstance(value, dict)
        }
        parts.append((factory(selected, vector_size(stats, settings), **narrowed), own))
    return Mixed(parts) if len(parts) > 1 else parts[0][0] if parts else None


def _configure(encoder: EncoderSettings, settings: ModelSettings) -> partial[Any]:
    shared = {} if settings.scaling is None else {"scaling": settings.scaling}
    return configure_encoder(encoder.name, shared | encoder.options)


def resolve_settings(settings: ModelSettings) -> dict[str, Any]:
    """Check every name and option, and spell out the defaults, so that a stored model outlives a change to them."""

    def spelt_out(encoder: EncoderSettings) -> dict[str, Any]:
        return _spell_out(encoder, _configure(encoder, settings))

    backbone = settings.backbone
    return {
        "encoder": spelt_out(settings.encoder),
        "field_encoders": {pattern: spelt_out(encoder) for pattern, encoder in settings.field_encoders.items()},
        "backbone": _spell_out(backbone, configure_backbone(backbone.name, backbone.options)),
        "dim": settings.dim,
    }


def _spell_out(component: Component, factory: partial[Any]) -> dict[str, Any]:
    """The options as given, over the defaults that JSON can hold; a user's own class may have others."""
    defaults = {}
    for name, value in factory.keywords.items():
        with suppress(TypeError, ValueError):
            defaults[name] = json.loads(storage.to_json(value))
    return defaults | component.model_dump(mode="json")


def own_code_digest(settings: ModelSettings) -> str:
    """A hash of the files that define a user's own components, so that an edit to one trains a new model."""
    return storage.digest(*(Path(inspect.getfile(factory)).read_bytes() for factory in _own_parts(settings)))


def _own_parts(settings: ModelSettings) -> list[Factory]:
    factories = [
        _configure(encoder, settings).func for encoder in (settings.encoder, *settings.field_encoders.values())
    ]
    factories.append(configure_backbone(settings.backbone.name, settings.backbone.options).func)
    return [factory for factory in factories if factory not in (*ENCODERS.values(), *BACKBONES.values())]
