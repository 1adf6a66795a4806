"""Tasks: what a model is asked to predict.

A kind of task has two halves, because this package does not import torch. The `Task` here reads the label and does the
arithmetic in NumPy. The `Head` of the same kind, in `training.model.heads`, has the output layer and the loss.
"""

from fieldwise.data.tasks.base import Target, Task
from fieldwise.data.tasks.binary import BinaryTask
from fieldwise.data.tasks.metrics import Metrics, SplitMetrics

__all__ = ["TASKS", "BinaryTask", "Metrics", "SplitMetrics", "Target", "Task"]

TASKS: dict[str, type[Task]] = {
    BinaryTask.kind: BinaryTask,
}
