"""The gates' names."""

from enum import StrEnum


class Gate(StrEnum):
    """Every gate, in the order of a run. The values are printed and stored."""

    LABEL_RATE = "label_rate"  # the new rows have a usual share of positives
    DRIFT = "drift"  # a new day's fields look like the current model's
    TRAINING_DATA = "training_data"  # every split has rows, with both labels
    KEYS = "keys"  # keys do not repeat, within a split or across splits
    LEAKS = "leaks"  # no field gives the label away
    PARITY = "parity"  # the bundle computes what was trained
    SKILL = "skill"  # the model is better than predicting the mean
    CALIBRATION = "calibration"  # its predictions add up to the observed rate
    PROMOTION = "promotion"  # it is no worse than the current model
