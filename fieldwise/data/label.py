"""TRANSITIONAL: use fieldwise.data.tasks."""

from fieldwise.data.tasks.binary import USUAL_VALUES, BinaryTask

USUAL = USUAL_VALUES
Label = BinaryTask
