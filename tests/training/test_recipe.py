import pytest
import torch

from fieldwise.config.settings import TrainSettings
from training.loop.recipe import choose_average, choose_batch_size, choose_compile, choose_dim, choose_learning_rate
from training.loop.schedule import Schedule


def chosen(rows, **given):
    """The batch size, the patience in epochs, and the average."""
    settings = TrainSettings(**given)
    batch_size = choose_batch_size(settings, rows)
    schedule = Schedule.choose(settings, rows, batch_size)
    return batch_size, schedule.patience_steps / schedule.epoch_steps, choose_average(settings, rows // batch_size)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (320, (32, 20, 0.98)),
        (51_200, (512, 3, 0.98)),
        (4096 * 1000, (4096, 2, 0.998)),
        (4096 * 250_000, (4096, 0.5, 0.9995)),
    ],
)
def test_the_schedule_follows_the_rows(rows, expected):
    assert chosen(rows) == pytest.approx(expected)


def test_what_the_config_gives_stands():
    assert chosen(10**9, batch_size=7, patience=1, average=0) == (7, 1, 0)
    assert [choose_dim(None, 64), choose_dim(None, 65), choose_dim(None, 369), choose_dim(32, 369)] == [16, 8, 4, 32]


@pytest.mark.parametrize(
    ("rows", "gpus", "batch_size", "rate"),
    [
        (10**9, 0, 4096, 0.001),
        (10**9, 1, 4096, 0.001),
        (10**9, 9, 9 * 4096, 0.003),
        (10**9, 64, 64 * 4096, 0.008),
        (1_600_000, 64, 16_384, 0.002),  # an epoch keeps about 100 steps
        (51_200, 8, 512, 0.001),
    ],
)
def test_the_batch_and_the_learning_rate_grow_with_the_gpus(rows, gpus, batch_size, rate):
    settings = TrainSettings()

    assert choose_batch_size(settings, rows, gpus) == batch_size
    assert choose_learning_rate(settings, batch_size, is_trained=False) == pytest.approx(rate)


def test_a_given_batch_size_keeps_the_given_rate():
    settings = TrainSettings(batch_size=65_536, learning_rate=0.002)

    assert choose_batch_size(settings, 10**9, gpus=64) == 65_536
    assert choose_learning_rate(settings, 65_536, is_trained=False) == 0.002


@pytest.mark.parametrize(
    ("rows", "device", "has_user_parts", "expected"),
    [
        (10**8, "cuda", False, True),
        (10**7, "cuda", False, None),
        (10**8, "cpu", False, None),
        (10**8, "cuda", True, None),
    ],
)
def test_only_a_long_run_of_built_in_parts_on_a_gpu_is_compiled_unasked(rows, device, has_user_parts, expected):
    assert choose_compile(TrainSettings(), rows, torch.device(device), has_user_parts) is expected
