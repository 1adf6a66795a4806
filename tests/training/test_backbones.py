import numpy as np
import pytest
import torch

from encoders import ENCODERS
from fieldwise import InputError, Statistics
from fieldwise.config.settings import ModelSettings, TrainSettings
from tests.dirty import DIRTY_STATS, shaken
from tests.training.steps import DIRTY_LAYOUT, dirty_words, loss_of_step
from training.engines import start_engine
from training.loop.learner import Learner
from training.model.backbones import BACKBONES, FieldShape
from training.model.backbones.attention import FieldAttention
from training.model.backbones.cross import CompressedInteraction, DcnV2, LowRankCross, MatrixCross, VectorCross
from training.model.backbones.deep import DeepFm, pair_products
from training.model.backbones.gated import Fusion, MaskBlock
from training.model.backbones.layers import Pairs
from training.model.backbones.pairwise import Bilinear
from training.model.capacity import check_capacity
from training.model.click_model import ClickModel

FIELDS = torch.tensor([[[1.0, 2], [3, 4], [0, -1]]])
X = torch.tensor([[1.0, 2]])
SWAP = [[0, 1], [1, 0]]


def set_to(module, **values):
    for name, value in values.items():
        parameter = module.get_parameter(name.replace("__", "."))
        parameter.data = torch.tensor(value, dtype=torch.float32).expand_as(parameter)
    return module


def test_pairwise_parts():
    bilinear = set_to(Bilinear(FieldShape(3, 0, 2), "pair"), weight=SWAP)

    assert Pairs(3).dots(FIELDS).tolist() == [[11, -2, -4]]
    assert pair_products(FIELDS).tolist() == [[3, 2]]
    assert bilinear(FIELDS)[0, 0].tolist() == [6, 4]
    assert set_to(Bilinear(FieldShape(3, 0, 2), "all"), weight=SWAP)(FIELDS).tolist() == bilinear(FIELDS).tolist()
    assert set_to(CompressedInteraction(3, 3, 1), weight=1)(FIELDS, FIELDS).tolist() == [[[16, 25]]]


def test_deepfm_learns_how_much_of_the_pair_sum_to_add_and_starts_with_none():
    own, published = (DeepFm(FieldShape(3, 0, 2), published=flag) for flag in (False, True))

    own(FIELDS).sum().backward()

    assert own(FIELDS).item() == own.mlp(FIELDS).item()
    assert own.pair_gain.grad.item() == 5
    assert published(FIELDS).item() == pytest.approx(published.mlp(FIELDS).item() + 5)


def test_compressed_interaction_is_the_sum_over_all_pairs():
    layer, first, x = CompressedInteraction(3, 5, 4), torch.randn(7, 3, 2), torch.randn(7, 5, 2)

    torch.testing.assert_close(layer(first, x), torch.einsum("hij,bid,bjd->bhd", layer.weight, first, x))


def test_cross_layers():
    vector = set_to(VectorCross(2), weight__weight=[0.5, 0.5], bias=[0, 1])
    matrix = set_to(MatrixCross(2), matrix__weight=SWAP, matrix__bias=[0, 1])

    assert (X + vector(X, X)).tolist() == [[2.5, 6]]
    assert (X + matrix(X, X)).tolist() == [[3, 6]]


def test_attention_fusion_and_mask():
    identity = np.eye(2)
    attention = set_to(
        FieldAttention(2, 2, 1, False), query__weight=identity, key__weight=identity, value__weight=identity
    )
    fusion = set_to(Fusion(2, 2, 1, 1), first__weight=[1, 1], second__weight=[0, 1], weight=identity)
    block = set_to(MaskBlock(2, 2, 2, 1, 0), mask__2__weight=0, mask__2__bias=[2, -1], weight__weight=identity)
    block.norm = torch.nn.Identity()

    assert attention(torch.eye(2)[None])[0, 0].tolist() == pytest.approx([1.731059, 0.268941], abs=1e-5)
    assert fusion(X, torch.tensor([[3.0, 4]])).tolist() == [[18]]
    assert block(X, X).tolist() == [[2, 0]]


VARIANTS = [
    {"name": "dcnv2", "rank": 3, "stacked": True},
    {"name": "fibinet", "matrices": "field"},
    {"name": "masknet", "parallel": 2},
    {"name": "finalmlp", "chunks": 2, "gates": False},
]


@pytest.mark.parametrize("backbone", [*({"name": name} for name in BACKBONES), *VARIANTS], ids=str)
def test_every_encoder_trains_under_every_backbone(backbone):
    train, words = TrainSettings(device="cpu", learning_rate=1e-4), dirty_words(64)
    for encoder in ENCODERS:
        torch.manual_seed(0)
        settings = ModelSettings.model_validate(
            {"encoder": encoder, "backbone": backbone | {"hidden": [16, 8], "dropout": 0}, "dim": 4}
        )
        model = shaken(ClickModel(DIRTY_STATS, settings), by=0.02)
        learner = Learner(model, train, start_engine(train), DIRTY_LAYOUT, 64)

        learner.step(words, total_weight=64)  # after it, running quantiles jump to those of these rows
        before = loss_of_step(learner, words)
        in_encoder = sum(weight.numel() for weight in model.encoder.parameters() if weight.requires_grad)
        first = 0 if model.numeric_terms is None else model.numeric_terms.numel()
        assert learner.gradient.isfinite().all(), encoder
        assert learner.gradient[first : first + in_encoder].any(), encoder
        assert loss_of_step(learner, words) < before, encoder
        assert loss_of_step(learner, words[:0]) == 0, encoder


WIDE = Statistics.fit({f"n{place}": [0, 1] for place in range(500)}, numeric=["n*"])


def check_wide(backbone, rows=512):
    check_capacity(WIDE, ModelSettings.model_validate({"backbone": backbone, "dim": 16}), rows, torch.device("cpu"), 1)


def test_at_500_fields_a_backbone_takes_its_cheaper_form_or_is_refused_with_the_memory_it_needs():
    for backbone in BACKBONES.keys() - {"fibinet"}:
        check_wide(backbone, rows=64)
    with pytest.raises(InputError, match=r"`fibinet` over 500 fields has 4\.0 GiB of weights and would need \d+"):
        check_wide("fibinet")
    with pytest.raises(InputError, match=r"`pnn` over 500 fields has 0\.1 GiB of weights and would need \d{4}"):
        check_wide("pnn", rows=2_000_000)
    assert isinstance(DcnV2(FieldShape(500, 0, 16)).crosses[0], LowRankCross)
    assert isinstance(DcnV2(FieldShape(13, 26, 16)).crosses[0], MatrixCross)
