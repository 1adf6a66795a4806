"""Tasks and their heads. A toy second kind of task is defined here, to show that one needs no change to the model."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pytest
import torch
from torch import nn

from fieldwise import InputError
from fieldwise.config.settings import ModelSettings, TrainSettings
from fieldwise.data.tasks import TASKS, BinaryTask, Metrics, Target, Task
from tests.dirty import DIRTY_STATS, dirty_rows, shaken
from tests.training.steps import DIRTY_LAYOUT, SMALL_DNN, dirty_words, state_after
from tests.training.test_loop import trainer
from training.engines import start_engine
from training.evaluation.accumulator import Accumulator, ScoredRows
from training.export.reference import predictions
from training.loop.learner import Learner
from training.model.backbones import BACKBONES
from training.model.click_model import ClickModel
from training.model.heads import HEADS, BinaryHead, Head
from training.model.warm_start import WarmStart


@dataclass(frozen=True)
class CountTask(Task):
    """Predicts the mean of a count. A row whose count is missing says nothing about it."""

    kind = "count"

    def read(self, columns):
        return np.asarray(columns[self.label], np.float32)

    def link(self, logits):
        return np.exp(logits)

    def inverse_link(self, predictions):
        return np.log(predictions)

    def measure(self, predictions, labels, weights):
        return Metrics(rows=len(labels), predicted_over_observed=(weights @ predictions) / (weights @ labels))


class CountAccumulator(Accumulator):
    def __init__(self):
        self.sums = torch.zeros(3, dtype=torch.float64)

    def add(self, rows):
        terms = [torch.ones_like(rows.weights), rows.weights * rows.logits.exp(), rows.weights * rows.labels]
        self.sums += torch.stack(terms).sum(dim=1)

    def result(self, engine):
        rows, predicted, observed = engine.sum(self.sums).tolist()
        return Metrics(rows=rows, predicted_over_observed=predicted / observed)


class CountHead(Head):
    """Has an output layer of its own over three features, and a Poisson loss."""

    width = 3

    def __init__(self):
        super().__init__()
        self.output = nn.Linear(self.width, 1)

    def forward(self, features):
        return self.output(features.tanh()).squeeze(2).float()

    def row_losses(self, logits, labels):
        losses = (logits.exp() - labels.nan_to_num()[:, None] * logits).mean(dim=1)
        return torch.where(labels.isnan(), 0, losses)

    def link(self, logits):
        return logits.exp()

    def accumulator(self, slices, grouped):
        return CountAccumulator()


ROWS = 64
CPU = TrainSettings(device="cpu")
BLOCKS = {name: torch.from_numpy(block) for name, block in DIRTY_STATS.blocks(dirty_rows(ROWS)).items()}
COUNTS = np.where(dirty_rows(ROWS)["normal"] > 0, 3.0, 1.0)


def two_task_model(backbone):
    torch.manual_seed(0)
    settings = ModelSettings.model_validate({"backbone": backbone, "dim": 4})
    return ClickModel(DIRTY_STATS, settings, [BinaryHead(), CountHead()])


def two_task_learner(backbone, **settings):
    train = CPU.model_copy(update=settings)
    layout = replace(DIRTY_LAYOUT, tasks=2)
    return Learner(two_task_model(backbone), train, start_engine(train), layout, ROWS)


def two_task_words(counts):
    """Packed rows with a second label after the first."""
    words = dirty_words(ROWS)
    labels = torch.from_numpy(CountTask("count").read({"count": counts}))
    return torch.cat([words[:, :1], labels.view(torch.int32)[:, None], words[:, 1:]], dim=1)


def test_every_kind_of_task_has_a_head():
    assert TASKS.keys() == HEADS.keys()
    assert all(task_type.kind == kind for kind, task_type in TASKS.items())


@pytest.mark.parametrize(
    ("task_type", "head_type"), [*((TASKS[kind], HEADS[kind]) for kind in TASKS), (CountTask, CountHead)]
)
def test_a_task_and_its_head_give_the_same_predictions_and_metrics(task_type, head_type):
    task, head = task_type("y"), head_type()
    random = np.random.default_rng(0)
    logits, labels, weights = random.normal(size=200), random.integers(0, 2, 200).astype(float), random.random(200)
    accumulator = head.accumulator({}, grouped=False)

    accumulator.add(ScoredRows(*map(torch.from_numpy, (logits, labels, weights)), torch.empty(200, 0), None))

    predicted = task.link(logits)
    assert head.link(torch.from_numpy(logits)).numpy() == pytest.approx(predicted)
    assert task.inverse_link(predicted) == pytest.approx(logits)
    on_device = accumulator.result(start_engine(CPU)).to_document()
    assert on_device == pytest.approx(task.measure(predicted, labels, weights).to_document(), abs=1e-4)


def test_a_binary_task_reads_its_listed_values_and_keeps_its_part_of_stage_keys():
    task = BinaryTask("y", positive=("Won",), negative=("lost",))

    assert task.read({"y": pa.array([" won", "LOST"])}).tolist() == [1, 0]
    assert task.target == Target("y", ("won",))
    assert task.cache_key() == {"name": "y", "positive": ("Won",), "negative": ("lost",)}


@pytest.mark.parametrize("backbone", BACKBONES)
def test_two_tasks_learn_in_one_model_under_every_backbone(backbone):
    learner = two_task_learner({"name": backbone, "hidden": [16], "dropout": 0}, learning_rate=0.02)
    words = two_task_words(np.where(np.arange(ROWS) % 8 == 0, np.nan, COUNTS))

    for _ in range(40):
        learner.step(words, total_weight=ROWS)

    with torch.no_grad(), learner.averaged() as model:
        click_logits, count_logits = model(BLOCKS).logits
    clicks = click_logits.mean(dim=1).sigmoid().numpy()
    counts = count_logits.mean(dim=1).exp().numpy()
    assert BinaryTask("y").measure(clicks.astype(float), dirty_rows(ROWS)["y"], np.ones(ROWS)).auc > 0.9
    assert counts[COUNTS == 3].mean() > counts[COUNTS == 1].mean() + 1


def test_a_step_of_two_tasks_is_one_graph_that_learns_the_same():
    graphs = []
    batches = two_task_words(COUNTS).split(40)

    with torch.compiler.set_stance(force_backend=lambda graph, _: graphs.append(graph) or graph):
        compiled = state_after(two_task_learner("deepfm", compile=True), batches)

    assert len(graphs) == 1
    torch.testing.assert_close(compiled, state_after(two_task_learner("deepfm"), batches), rtol=0, atol=0)


def test_a_warm_start_carries_every_head():
    old = shaken(two_task_model(SMALL_DNN)).eval()
    new = two_task_model(SMALL_DNN).eval()

    WarmStart(old, DIRTY_STATS, DIRTY_STATS, refreshed=False).apply(new)

    torch.testing.assert_close(new(BLOCKS).logits, old(BLOCKS).logits, rtol=0, atol=0)


def test_a_registered_head_is_trained_evaluated_and_served_through_its_link(small_shards, monkeypatch):
    monkeypatch.setitem(HEADS, CountTask.kind, CountHead)
    training = trainer(small_shards, task_kind=CountTask.kind, learning_rate=0.03)
    learner = training.start(ModelSettings.model_validate({"backbone": SMALL_DNN, "dim": 4}))

    for epoch in (1, 2):
        list(training.train_epoch(learner, epoch))

    with torch.no_grad(), learner.averaged() as model:
        metrics = training.evaluator.evaluate(model, "valid")
        blocks = small_shards.statistics.blocks({name: [None] for name in small_shards.statistics.fields})
        logit = model.logit({name: torch.from_numpy(block) for name, block in blocks.items()})
        assert predictions(model, blocks) == pytest.approx(logit.exp().numpy())
    expected = {"rows": small_shards.rows["valid"], "predicted_over_observed": 1}
    assert metrics.to_document() == pytest.approx(expected, abs=0.3)


def test_a_backbone_with_one_logit_is_refused_for_two_tasks_with_the_remedy():
    with pytest.raises(InputError, match=r"shape \(64,\), but the model needs \(batch, 4\).*`shape.outputs`"):
        two_task_model("tests.jobs.own_parts:Logistic")(BLOCKS)
