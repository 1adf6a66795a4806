"""Training defaults that follow the size of the data."""

import math


def choose_batch_size(train_rows: int) -> int:
    """About a hundred steps an epoch, until batches are large enough to fill a GPU."""
    return int(2 ** min(max(round(math.log2(train_rows / 100)), 5), 12))
