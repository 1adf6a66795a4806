"""A step as one graph, and padding that counts for nothing."""

import pytest
import torch
from torch import nn

from encoders import build_encoder
from fieldwise import InputError
from tests.helpers import cases
from tests.training.steps import EVERY_PART, SMALL_DNN, dirty_learner, dirty_words, state_after


class Normalised(nn.Module):
    """A user's backbone with batch norms, and with a buffer that it replaces at every step."""

    def __init__(self, shape):
        super().__init__()
        self.by_field, self.flat = nn.BatchNorm1d(shape.fields), nn.BatchNorm1d(shape.flat, affine=False)
        self.linear = nn.Linear(shape.flat, 1)
        self.register_buffer("gain", torch.tensor(1.0))

    def forward(self, vectors):
        if self.training:
            self.gain = self.gain * 0.9
        return self.gain * self.linear(self.flat(self.by_field(vectors).tanh().flatten(1)))[:, 0]


class Branching(Normalised):
    def forward(self, vectors):
        return super().forward(vectors if self.gain + 1 > 0 else -vectors)


class AroundDae(nn.Module):
    def __init__(self, stats, dim):
        super().__init__()
        self.inner = build_encoder("dae", stats, dim)

    def forward(self, x):
        return self.inner(x / 2)


NORMALISED = {"backbone": f"{__name__}:Normalised"}
BATCHES = dirty_words(47).split(16)  # the last is padded


@pytest.fixture
def graphs():
    """Each graph that is compiled. It then runs as it was recorded, which is also all that a CUDA graph does."""
    found = []
    with torch.compiler.set_stance(force_backend=lambda graph, _: found.append(graph) or graph):
        yield found


@pytest.mark.parametrize(
    "model", cases(EVERY_PART | {"own": NORMALISED}, quick=["knots", "under ensemble", "mixed", "own"])
)
def test_a_whole_step_is_one_graph_that_compiles_once_and_learns_the_same(graphs, model):
    """These cases share a process, as a comparison's cells do, so they also pass Dynamo's limit on recompiling."""
    compiled, eager = (state_after(dirty_learner(model, 16, compile=compile), BATCHES) for compile in (True, False))

    assert len(graphs) == 1
    assert "fused_adamw" in graphs[0].code
    torch.testing.assert_close(compiled, eager, rtol=0, atol=0, equal_nan=True)


def test_a_part_that_no_graph_can_repeat_is_refused_with_the_remedy():
    with pytest.raises(InputError, match=r"reads a tensor's value.*train\.compile: false"):
        dirty_learner({"backbone": f"{__name__}:Branching"}, 16, compile=True)


@pytest.mark.parametrize(
    "model",
    [
        *({"encoder": name, "backbone": SMALL_DNN} for name in ("knots", "dae", "daes_gate", "daes_tran")),
        EVERY_PART["contrastive"],
        EVERY_PART["mixed"],
        {"encoder": f"{__name__}:AroundDae", "backbone": SMALL_DNN},
        NORMALISED,
    ],
    ids=str,
)
def test_padding_counts_in_no_loss_quantile_or_normalisation(model):
    batches = dirty_words(48).split(16)

    padded, exact = (dirty_learner(model, rank_rows, learning_rate=1e-9) for rank_rows in (40, 16))
    padded_state, exact_state = state_after(padded, batches), state_after(exact, batches)

    torch.testing.assert_close(padded.gradient, exact.gradient, rtol=1e-3, atol=1e-6)
    torch.testing.assert_close(padded_state, exact_state, rtol=1e-3, atol=1e-6, equal_nan=True)


def test_batch_norm_over_real_rows_is_torchs_own():
    learner, words = dirty_learner(NORMALISED, 40), dirty_words(16)
    plain = dirty_learner(NORMALISED, 16)
    plain._batch.load(words)

    learner.step(words, total_weight=16)
    logits = plain.model(plain._batch.blocks).logits[0][:, 0]

    loss = nn.functional.binary_cross_entropy_with_logits(logits, plain._batch.task_labels[:, 0], reduction="sum")
    assert learner.take_loss() == pytest.approx(loss.item(), rel=1e-5)
    torch.testing.assert_close(dict(learner.model.backbone.named_buffers()), dict(plain.model.backbone.named_buffers()))


def test_a_real_row_of_no_weight_is_no_padding():
    learner, words = dirty_learner({}, 3), dirty_words(2)
    words.view(torch.float32)[:, 1] = torch.tensor([0.0, 2.0])

    learner._batch.load(words)

    assert (learner._batch.is_real.tolist(), learner._batch.weights.tolist()) == ([True, True, False], [0, 2, 0])
