"""Tasks and their heads. A toy second kind of task is defined here, to show that training needs no change for one."""

import logging
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pytest
import torch
from torch import nn

from benchmarks.synthetic import click_log
from fieldwise import InputError
from fieldwise.config.loading import load_config
from fieldwise.config.run_config import Config
from fieldwise.config.settings import ModelSettings, TrainSettings
from fieldwise.data.tasks import TASKS, BinaryTask, Metric, Metrics, Target, Task
from fieldwise.gates.paired import Measured
from fieldwise.shards.files import write_shard_file
from fieldwise.shards.packing import Packer
from fieldwise.shards.table import WrittenShards, finish_shards
from fieldwise.stats.statistics import Statistics
from jobs.gates.label_rate import judge_table_rate
from jobs.gates.model_quality import judge_model
from jobs.gates.training_rows import judge_shards
from jobs.launch.run_encoding import decode_run, encode_run
from tests.dirty import DIRTY_STATS, dirty_rows, shaken
from tests.helpers import by_split, write_config
from tests.training.steps import DIRTY_LAYOUT, SMALL_DNN, dirty_words, state_after
from training.engines import start_engine
from training.evaluation.accumulator import Accumulator, ScoredRows
from training.export.reference import predictions
from training.loop.fit import check_trainable
from training.loop.learner import Learner
from training.loop.schedule import best_epoch
from training.manifest import Validation
from training.model.backbones import BACKBONES
from training.model.click_model import ClickModel
from training.model.heads import HEADS, BinaryHead, Head
from training.model.warm_start import WarmStart
from training.runs import Run, train_rank
from training.stored_model import StoredModel


@dataclass(frozen=True)
class CountTask(Task):
    """Predicts the mean of a count. A row whose count is missing says nothing about it."""

    kind = "count"
    main_metric = Metric("logloss", "Poisson loss", higher_is_better=False)
    loss_metric = main_metric
    label_gates = frozenset()

    def read(self, columns):
        return np.asarray(columns[self.label], np.float32)


class CountAccumulator(Accumulator):
    def __init__(self):
        self.sums = torch.zeros(4, dtype=torch.float64)

    def add(self, rows):
        means = rows.logits.exp()
        terms = [torch.ones_like(means), means, rows.labels, means - rows.labels * rows.logits]
        self.sums += torch.stack(terms).sum(dim=1)

    def result(self, engine):
        rows, predicted, observed, loss = engine.sum(self.sums).tolist()
        return Metrics(rows=rows, logloss=loss / rows, predicted_over_observed=predicted / observed)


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


def test_the_binary_head_and_the_gates_give_the_same_metrics():
    head = BinaryHead()
    random = np.random.default_rng(0)
    logits, labels, weights = random.normal(size=200), random.integers(0, 2, 200).astype(float), random.random(200)
    accumulator = head.accumulator({}, grouped=False)

    accumulator.add(ScoredRows(*map(torch.from_numpy, (logits, labels, weights)), torch.empty(200, 0), None))

    predicted = head.link(torch.from_numpy(logits)).numpy()
    assert predicted == pytest.approx(1 / (1 + np.exp(-logits)))
    on_device = accumulator.result(start_engine(CPU)).to_document()
    assert on_device == pytest.approx(Measured.of(predicted, labels, weights).metrics.to_document(), abs=1e-4)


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
    assert Measured.of(clicks.astype(float), dirty_rows(ROWS)["y"], np.ones(ROWS)).metrics.auc > 0.9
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


CLICK = BinaryTask("clicked")
IS_HIGH = BinaryTask("is_high", positive=("high",), negative=("low",))
VISITS = CountTask("visits")
LONG_RUN = TrainSettings(device="cpu", epochs=40, patience=2, batch_size=256, learning_rate=0.004)


@pytest.fixture
def count_is_registered(monkeypatch):
    monkeypatch.setitem(TASKS, CountTask.kind, CountTask)
    monkeypatch.setitem(HEADS, CountTask.kind, CountHead)


def shards_of(folder, tasks):
    """Write a click log in which the field "x" tells the labels of `VISITS` and `IS_HIGH`."""
    random = np.random.default_rng(0)
    x = random.normal(size=3000)
    rows = click_log(len(x), numeric=6, categorical=2)
    rows = rows.append_column("x", pa.array(x))
    rows = rows.append_column("visits", pa.array(random.poisson(np.exp(1 + x / 2))))
    rows = rows.append_column("is_high", pa.array(np.where(x > 1, "high", "low")))
    splits = by_split(rows)
    stats = Statistics.fit(splits["train"], ["n*", "x"], ["c?"], "clicked")
    packer = Packer(stats.rules, tasks[0], other_tasks=tasks[1:])
    table = str(folder / "shards")
    files = [
        write_shard_file(table, split, 0, packer.pack(splits[split]), 250, layout=packer.layout) for split in splits
    ]
    return finish_shards(table, "id", stats, WrittenShards(packer.layout, files, keep_negatives=1.0, slices={}))


def train_and_store(folder, tasks, train=LONG_RUN):
    """Train as a rank does, from the run as it was sent."""
    model = ModelSettings.model_validate({"backbone": SMALL_DNN, "dim": 4})
    run = decode_run(encode_run(Run(str(folder), shards_of(folder, tasks), model, train, tasks=tasks)))
    assert run.tasks == tasks
    train_rank(run, start_engine(train))
    return StoredModel(run.output, run.stage().first_finished())


@pytest.mark.usefixtures("count_is_registered")
@pytest.mark.parametrize("tasks", [(VISITS,), (VISITS, CLICK)], ids=["alone", "before a binary task"])
def test_a_new_main_task_stops_early_by_its_own_metric_and_is_served_through_its_link(tasks, tmp_path, caplog):
    with caplog.at_level(logging.INFO, "training.loop.fit"):
        stored = train_and_store(tmp_path, tasks)

    history = stored.manifest.history
    best = min(history, key=lambda validation: validation.valid_value)
    valid = stored.manifest.metrics.valid
    assert best_epoch(history) == best.epoch == len(history) - LONG_RUN.patience
    assert 1 < best.epoch < len(history) < LONG_RUN.epochs
    assert valid.logloss == best.valid_value
    assert valid.predicted_over_observed == pytest.approx(1, abs=0.3)
    assert ("tasks" in valid.to_document()) == (len(tasks) > 1)
    assert f"train Poisson loss {best.train_loss:.4f}, valid Poisson loss {best.valid_value:.4f}" in caplog.text

    model = stored.load_as_trained()
    blocks = stored.statistics.blocks({name: [None] for name in stored.statistics.fields})
    with torch.no_grad():
        logit = model.logit({name: torch.from_numpy(block) for name, block in blocks.items()})
    assert predictions(model, blocks) == pytest.approx(logit.exp().numpy())


@pytest.mark.usefixtures("count_is_registered")
def test_further_tasks_are_measured_on_their_own_labels_while_the_main_one_decides(tmp_path):
    stored = train_and_store(tmp_path, (CLICK, VISITS, IS_HIGH))

    history = stored.manifest.history
    valid = stored.manifest.metrics.valid
    assert len(history) < LONG_RUN.epochs
    assert list(valid.tasks) == ["clicked", "visits", "is_high"]
    assert valid.auc == valid.tasks["clicked"].auc == max(validation.valid_value for validation in history)
    assert valid.tasks["visits"].predicted_over_observed == pytest.approx(1, abs=0.3)
    assert valid.tasks["is_high"].auc > 0.95
    assert stored.load_as_trained().heads[2].prior.sigmoid() == pytest.approx(0.16, abs=0.02)  # P(x > 1)


def test_shards_must_hold_a_label_for_each_task(small_shards):
    with pytest.raises(InputError, match="holds labels for 1 tasks, but the run has 2"):
        check_trainable(small_shards, (CLICK, IS_HIGH))


def test_a_validation_by_auc_keeps_its_json_keys():
    document = {"epoch": 1, "train_logloss": 0.5, "valid_auc": 0.7, "valid_logloss": 0.6}

    assert list(Validation.from_document(document, "history").to_document().items()) == list(document.items())


@pytest.mark.usefixtures("count_is_registered")
def test_gates_that_read_labels_are_left_out_unless_the_task_lists_them(tmp_path, small_shards, monkeypatch):
    stored = train_and_store(tmp_path, (VISITS,), CPU.model_copy(update={"epochs": 1}))
    config = load_config(write_config(tmp_path, label="visits"))
    monkeypatch.setattr(Config, "task", VISITS)

    assert judge_shards(stored.shards, config) == []
    assert judge_table_rate(config, stored.statistics, small_shards.statistics) == []
    assert judge_model(stored, config) == []


def test_a_backbone_with_one_logit_is_refused_for_two_tasks_with_the_remedy():
    with pytest.raises(InputError, match=r"shape \(64,\), but the model needs \(batch, 4\).*`shape.outputs`"):
        two_task_model("tests.jobs.own_parts:Logistic")(BLOCKS)
