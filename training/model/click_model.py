"""The model: blocks of a batch -> one vector for each field -> backbone -> one head for each task."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from encoders.mixed import call_encoder
from encoders.parameters import normal_parameter
from fieldwise.config.settings import ModelSettings
from fieldwise.data.blocks import IDS, INPUTS
from fieldwise.stats.statistics import Statistics
from training.model.backbones.base import as_backbone, features_by_member
from training.model.embedders import build_embedder, further_kinds
from training.model.embedders.base import Embedder
from training.model.heads import BinaryHead, Head
from training.model.parts import build_backbone, build_encoder, field_shape, user_parts

TensorBlocks = Mapping[str, Tensor]

# Weights in an .npz file have the binary head's buffers at the top level.
_NAMES_IN_NPZ = {"prior": "heads.0.prior", "correction": "heads.0.correction"}


class ModelOutput(NamedTuple):
    logits: list[Tensor]  # for each head, (batch, ensemble members)
    vectors: Tensor  # what the backbone received, (batch, fields, dim)


class ClickModel(nn.Module):
    """The parts that give each field a vector, a backbone over those vectors, and the tasks' heads.

    Numeric fields have the encoder, categorical ones a table of id vectors, and each further kind its embedder.
    """

    offsets: Tensor  # each categorical field's first row in `embeddings`

    def __init__(self, stats: Statistics, settings: ModelSettings, heads: Sequence[Head] = ()) -> None:
        """The first of `heads` is the main task's. The default is one binary head."""
        super().__init__()
        heads = heads or [BinaryHead()]
        self.has_user_parts = bool(user_parts(settings))  # whether a user wrote an encoder or the backbone
        self.encoder = build_encoder(stats, settings)
        self.shape = field_shape(stats, settings, self.encoder, outputs=sum(head.width for head in heads))
        self.backbone = build_backbone(settings, self.shape)
        self.heads = cast("Sequence[Head]", nn.ModuleList(heads))

        self.id_counts = [field.size for field in stats.categorical.values()]
        field_starts = np.cumsum([0, *self.id_counts])[:-1]
        self.register_buffer("offsets", torch.from_numpy(field_starts))

        # If the backbone asks for first-order terms, there is one for each head. An id's follow its vector.
        first_order_terms = len(heads) if as_backbone(self.backbone).first_order else 0
        self.embeddings: nn.Parameter | None = None
        if stats.categorical:
            self.embeddings = normal_parameter(sum(self.id_counts), self.shape.dim + first_order_terms)
        self.numeric_terms: nn.Parameter | None = None
        if first_order_terms and self.shape.numeric:
            weights = torch.empty(self.shape.numeric, self.shape.dim * first_order_terms)
            self.numeric_terms = nn.Parameter(nn.init.xavier_normal_(weights))

        by_block = {kind.block: build_embedder(kind, stats, self.shape.dim) for kind in further_kinds(stats)}
        self.embedders = cast("Mapping[str, Embedder]", nn.ModuleDict(by_block))

        self.register_load_state_dict_pre_hook(_rename_npz_weights)

    @property
    def head(self) -> Head:
        """The main task's head."""
        return self.heads[0]

    def forward(self, blocks: TensorBlocks, looked_up: Tensor | None = None) -> ModelOutput:
        """Compute every head's logits for a batch.

        A trainer passes the ids' rows of `embeddings` as `looked_up`, to get a gradient for those rows alone.
        """
        if looked_up is None and self.embeddings is not None:
            looked_up = nn.functional.embedding(self.table_rows(blocks[IDS]), self.embeddings)
        categorical = None if looked_up is None else looked_up[..., : self.shape.dim]
        numeric = None if self.encoder is None else call_encoder(self.encoder, blocks[INPUTS], categorical)
        further = [embedder(blocks[block]) for block, embedder in self.embedders.items()]
        vectors = _join_vectors([numeric, categorical, *further])

        features = features_by_member(self.backbone(vectors), self.shape.outputs)
        logits = self._apply_heads(features)
        for terms in self._first_order_terms(numeric, looked_up):
            logits = [head_logits + terms[:, index : index + 1] for index, head_logits in enumerate(logits)]
        return ModelOutput(logits, vectors)

    def _apply_heads(self, features: Tensor) -> list[Tensor]:
        logits = []
        start = 0
        for head in self.heads:
            logits.append(head(features[..., start : start + head.width]))
            start += head.width
        return logits

    def _first_order_terms(self, numeric: Tensor | None, looked_up: Tensor | None) -> list[Tensor]:
        """The ids' terms and the numeric fields' terms, each (batch, heads), if the model has them."""
        terms = []
        if looked_up is not None and looked_up.shape[2] > self.shape.dim:
            terms.append(looked_up[..., self.shape.dim :].sum(dim=1))
        if numeric is not None and self.numeric_terms is not None:
            terms.append(numeric.flatten(1) @ self.numeric_terms.reshape(-1, len(self.heads)))
        return terms

    def table_rows(self, ids: Tensor) -> Tensor:
        """Map each field's ids to rows of `embeddings`."""
        return ids.long() + self.offsets

    def row_losses(self, output: ModelOutput, labels: Tensor) -> Tensor:
        """Return each row's loss summed over the tasks, (batch,). `labels` is (batch, tasks)."""
        by_task = zip(self.heads, output.logits, labels.unbind(dim=1), strict=True)
        losses = [head.row_losses(logits, task_labels) for head, logits, task_labels in by_task]
        return reduce(torch.add, losses)

    def logit(self, blocks: TensorBlocks) -> Tensor:
        """Return the main task's logit as it is evaluated and served, (batch,)."""
        return self.head.as_served(self(blocks).logits[0])


def _join_vectors(by_kind: Sequence[Tensor | None]) -> Tensor:
    """Join the vectors along the axis of fields. Under autocast, all get the type of the first."""
    first, *others = [vectors for vectors in by_kind if vectors is not None]
    if not others:
        return first
    converted = [vectors.to(first.dtype) for vectors in others]
    return torch.cat([first, *converted], dim=1)


def _rename_npz_weights(model: nn.Module, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    for old_name, name in _NAMES_IN_NPZ.items():
        if prefix + old_name in state:
            state[prefix + name] = state.pop(prefix + old_name)
