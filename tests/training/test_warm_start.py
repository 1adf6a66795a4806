import numpy as np
import pytest
import torch

from encoders import ENCODERS
from fieldwise import InputError, Statistics
from fieldwise.config.settings import ModelSettings
from tests.dirty import dirty_rows, shaken
from tests.jobs.own_parts import Logistic
from training.model.backbones import BACKBONES
from training.model.click_model import ClickModel
from training.model.warm_start import WarmStart

ROWS = dirty_rows(300) | {"shop": np.resize(["a", "b", "c"], 300)}
SMALL = {"name": "dnn", "hidden": [8]}
VARIANTS = [
    {"name": "dcnv2", "rank": 2},
    {"name": "dcnv2", "stacked": True},
    {"name": "masknet", "parallel": 2},
    {"name": "fibinet", "matrices": "field"},
]


def fit(numeric, categorical=("colour",), rows=ROWS):
    return Statistics.fit(rows, numeric, categorical, "y", min_count=1)


def model_of(stats, **settings):
    return ClickModel(stats, ModelSettings.model_validate({"backbone": SMALL, "dim": 4} | settings)).eval()


def continued(old, old_stats, stats, refreshed=False, **settings):
    model = model_of(stats, **settings)
    WarmStart(old, old_stats, stats, refreshed).apply(model)
    return model


@torch.no_grad()
def outputs(model, stats, rows=ROWS):
    return model({name: torch.from_numpy(block) for name, block in stats.blocks(rows).items()})


def logits(model, stats, rows=ROWS):
    return outputs(model, stats, rows).logits[0]


def test_ids_stay_and_old_weights_never_meet_new_statistics_silently():
    first_rows = {"x": [0, 1, 2], "c": ["a", "a", "b"], "y": [0, 1, 0]}
    first = fit(["x"], ["c"], first_rows)
    second = fit(["x"], ["c"], {"x": [10, 11, 11, 12], "c": ["b", "b", "a", "c"], "y": [0, 1, 0, 1]})
    old, frozen = shaken(model_of(first)), second.frozen_to(first, max_size=10)

    assert frozen.ids({"c": ["a", "b", "c"]}).ravel().tolist() == [2, 3, 4]
    assert frozen["x"].mean == 1
    assert torch.equal(logits(continued(old, first, frozen), frozen, first_rows), logits(old, first, first_rows))

    assert WarmStart(old, first, second, refreshed=False).added == ["x"]
    assert not torch.equal(continued(old, first, second).encoder.steps[:, :1], old.encoder.steps[:, :1])
    refreshed = continued(old, first, second, refreshed=True)
    assert torch.equal(refreshed.encoder.steps[:, :1], old.encoder.steps[:, :1])
    assert torch.equal(refreshed.embeddings[[3, 2]], old.embeddings[[2, 3]])  # b is now the more frequent


def test_a_full_vocabulary_and_a_field_with_another_rule():
    first = fit(["normal"], ["shop"], ROWS | {"shop": np.resize(["b", "c"], 300)})
    second = Statistics.fit(ROWS, ["normal"], ["shop"], "y", sentinels={"normal": 0})

    frozen = second.frozen_to(first, max_size=2)

    assert frozen.categorical["shop"].tokens == ("b", "c")
    assert frozen.new_fields(first) == ["normal"]


@pytest.mark.parametrize("encoder", sorted(ENCODERS.keys() - {"dlrm_bottom"}))
def test_kept_fields_keep_their_vectors_when_others_come_and_go(encoder):
    before, after = fit(["flag", "gaps", "normal"]), fit(["time", "normal", "outlier", "gaps"])
    old = shaken(model_of(before, encoder=encoder)).train()
    outputs(old, before)  # moves any running state

    new = continued(old.eval(), before, after, encoder=encoder)

    torch.testing.assert_close(outputs(new, after).vectors[:, [3, 1, 4]], outputs(old, before).vectors[:, [1, 2, 3]])


@pytest.mark.parametrize("backbone", [*({"name": name} for name in BACKBONES), *VARIANTS], ids=str)
def test_a_backbone_keeps_its_weights_through_fields_that_are_added_and_retired_again(backbone):
    settings = {"backbone": backbone | {"hidden": [8, 4]}}
    steps = [fit(["gaps", "normal"]), fit(["flag", "gaps", "time", "normal"], ["shop", "colour"])]
    models = [shaken(model_of(steps[0], **settings))]

    for before, after in (steps, steps[::-1]):
        models.append(continued(models[-1], before, after, **settings))

    assert torch.equal(logits(models[-1], steps[0]), logits(models[0], steps[0]))


@pytest.mark.parametrize("backbone", [*({"name": name} for name in BACKBONES), *VARIANTS], ids=str)
def test_the_order_of_the_fields_changes_no_score(backbone):
    # FiBiNET's product of two fields depends on which is first, unless its matrices are diagonal.
    settings = {"backbone": backbone | {"hidden": [8, 4]}}
    before, after = (
        fit(["flag", "gaps", "normal"], ["colour", "shop"]),
        fit(["normal", "flag", "gaps"], ["shop", "colour"]),
    )
    old = shaken(model_of(before, **settings))
    for name, weight in old.named_parameters():
        if name.endswith(("plain.weight", "reweighted.weight")):
            weight.data = weight * torch.eye(4) if "matrices" not in backbone else torch.eye(4).expand_as(weight)

    new = continued(old, before, after, **settings)

    torch.testing.assert_close(logits(new, after), logits(old, before), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("settings", [{"encoder": "dlrm_bottom"}, {"field_encoders": {"gaps": "plr"}}], ids=str)
def test_pooled_and_mixed_encoders_follow_their_fields(settings):
    before, after = fit(["flag", "gaps", "normal"]), fit(["gaps", "normal", "flag"])
    old = shaken(model_of(before, **settings))

    new = continued(old, before, after, **settings)

    torch.testing.assert_close(logits(new, after), logits(old, before))


def test_an_own_backbone_that_does_not_say_where_its_fields_are_is_refused():
    settings, before = {"backbone": "tests.jobs.own_parts:Logistic"}, fit(["gaps"])

    with pytest.raises(InputError, match="no `field_axes`"):
        continued(model_of(before, **settings), before, fit(["normal"]), **settings)


class DeclaredLogistic(Logistic):
    def field_axes(self, keys):
        return {"linear.weight": [[], [keys.flat]]}


def test_an_own_backbone_that_declares_its_field_axes_follows_its_fields():
    settings = {"backbone": f"{__name__}:DeclaredLogistic"}
    before, after = fit(["flag", "gaps", "normal"]), fit(["gaps", "normal", "flag"])
    old = shaken(model_of(before, **settings))

    new = continued(old, before, after, **settings)

    assert "backbone.linear.weight" in new.state_dict()
    torch.testing.assert_close(logits(new, after), logits(old, before))
