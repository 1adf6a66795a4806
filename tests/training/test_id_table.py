import pytest
import torch

from fieldwise.settings import TrainSettings
from training.engines import start_engine
from training.id_table import IdTableOptimizer


@pytest.fixture(params=["distinct rows", "as on a GPU"])
def optimizer(request, monkeypatch):
    if request.param == "as on a GPU":
        monkeypatch.setattr(IdTableOptimizer, "_merge_distinct", staticmethod(IdTableOptimizer._merge_all))
    torch.manual_seed(0)
    return IdTableOptimizer(torch.randn(200, 3), start_engine(TrainSettings(device="cpu")))


def train_beside_adam(optimizer, weight_decay):
    """Dense Adam without momentum, and a dense moving average, on the same gradients."""
    dense = optimizer.weights.clone().requires_grad_()
    adam, average = torch.optim.AdamW([dense], 0.01, (0.0, 0.999), weight_decay=weight_decay), dense.detach().clone()
    for step in range(1, 300):
        rows, gradients = (torch.rand(4, 2) ** 4 * 190).long(), torch.randn(4, 2, 3)
        dense.grad = torch.zeros(200, 3).index_add(0, rows.flatten(), gradients.flatten(0, 1))
        adam.step()
        decay = min(0.95, step / (step + 9))
        average.lerp_(dense.detach(), 1 - decay)

        *merged, norm = optimizer.merge(rows, gradients)
        optimizer.step(*merged, step, 0.01, 1 - 0.01 * weight_decay, decay)
        torch.testing.assert_close(norm, dense.grad.norm())
    optimizer.catch_up()
    return dense.detach(), average


def test_updating_only_the_rows_of_a_batch_equals_updating_them_all(optimizer):
    weights, average = train_beside_adam(optimizer, 0.0)

    torch.testing.assert_close((optimizer.weights, optimizer.average), (weights, average), atol=1e-4, rtol=0)


def test_weight_decay_also_reaches_the_rows_that_no_batch_held(optimizer):
    weights, _ = train_beside_adam(optimizer, 0.1)

    torch.testing.assert_close(optimizer.weights, weights, atol=1e-4, rtol=0)


def test_a_step_leaves_the_other_rows_untouched(optimizer):
    before = optimizer.weights.clone()

    optimizer.step(*optimizer.merge(torch.tensor([[3, 7], [3, 3]]), torch.ones(2, 2, 3))[:2], 1, 0.5, 0.9, 0.5)

    assert (optimizer.weights != before).any(dim=1).nonzero().flatten().tolist() == [3, 7]
    torch.testing.assert_close(optimizer.weights[3], 0.9 * before[3] - 0.5)
