import pytest

from fieldwise.settings import TrainSettings
from training.recipe import choose_average, choose_batch_size, choose_dim, choose_patience


def chosen(rows, **given):
    settings = TrainSettings(**given)
    batch_size = choose_batch_size(settings, rows)
    steps = rows // batch_size
    return batch_size, choose_patience(settings, rows, steps), choose_average(settings, steps)


@pytest.mark.parametrize(
    ("rows", "expected"), [(320, (32, 20, 0.98)), (51_200, (512, 3, 0.98)), (10**9, (4096, 2, 0.9995))]
)
def test_the_schedule_follows_the_rows(rows, expected):
    assert chosen(rows) == pytest.approx(expected)


def test_what_the_config_gives_stands():
    assert chosen(10**9, batch_size=7, patience=1, average=0) == (7, 1, 0)
    assert [choose_dim(None, 64), choose_dim(None, 65), choose_dim(None, 369), choose_dim(32, 369)] == [16, 8, 4, 32]
