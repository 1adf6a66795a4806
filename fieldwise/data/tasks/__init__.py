"""Tasks: what a model is asked to predict.

A kind of task has two halves, because this package does not import torch. The `Task` here reads the label, and says
how a model is judged. The `Head` of the same kind, in `training.model.heads`, has the output layer, loss and link.
"""

from fieldwise.data.tasks.base import Target, Task
from fieldwise.data.tasks.binary import BinaryTask
from fieldwise.data.tasks.metrics import Metric, Metrics, SplitMetrics

__all__ = ["DEFAULT_TASKS", "TASKS", "BinaryTask", "Metric", "Metrics", "SplitMetrics", "Target", "Task"]

TASKS: dict[str, type[Task]] = {
    BinaryTask.kind: BinaryTask,
}

# For training on shards without a config. Shards hold their labels by position, so the column's name does not matter.
DEFAULT_TASKS: tuple[Task, ...] = (BinaryTask("label"),)
