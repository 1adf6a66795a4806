import pytest
import torch

from training.loop.id_gradients import IdGradients, sum_by_row
from training.loop.id_table import IdTableOptimizer

CPU = torch.device("cpu")


def scalars(*values):
    return torch.tensor(values, dtype=torch.float64).unbind()


def table_gradient(id_gradients, rows, gradients):
    return id_gradients.join(id_gradients.split(rows, gradients))


# A batch has 4 rows, so a vocabulary of up to 4 ids is small.
@pytest.fixture(params=[(100, 100), (3, 190, 4), (4, 2)], ids=["large", "mixed", "small"])
def sizes(request):
    torch.manual_seed(0)
    return torch.tensor(request.param)


def train_beside_adam(sizes, weight_decay):
    """Dense Adam without momentum, and a dense moving average, on the same gradients."""
    optimizer = IdTableOptimizer(torch.randn(sizes.sum(), 3), weight_decay)
    id_gradients = IdGradients(sizes.tolist(), dim=3, rank_rows=4, ranks=1, device=CPU)
    dense = optimizer.weights.clone().requires_grad_()
    adam, average = torch.optim.AdamW([dense], 0.01, (0.0, 0.999), weight_decay=weight_decay), dense.detach().clone()
    for step in range(1, 300):
        rows = (torch.rand(4, len(sizes)) ** 4 * 0.95 * sizes).long() + sizes.cumsum(0) - sizes
        gradients = torch.randn(*rows.shape, 3)
        dense.grad = torch.zeros_like(dense).index_add(0, rows.flatten(), gradients.flatten(0, 1))
        adam.step()
        decay = min(0.95, step / (step + 9))
        average.lerp_(dense.detach(), 1 - decay)

        found = table_gradient(id_gradients, rows, gradients)
        optimizer.step(found.rows, found.values, *scalars(step, 0.01, decay))
        torch.testing.assert_close(found.squared_norm.sqrt(), dense.grad.norm())
    optimizer.catch_up()
    return optimizer, dense.detach(), average


def test_updating_only_the_rows_of_a_batch_equals_updating_them_all(sizes):
    optimizer, weights, average = train_beside_adam(sizes, 0.0)

    torch.testing.assert_close((optimizer.weights, optimizer.average), (weights, average), atol=1e-4, rtol=0)


def test_weight_decay_also_reaches_the_rows_that_no_batch_held(sizes):
    optimizer, weights, _ = train_beside_adam(sizes, 0.1)

    torch.testing.assert_close(optimizer.weights, weights, atol=1e-4, rtol=0)


def test_a_step_leaves_the_other_rows_untouched():
    optimizer = IdTableOptimizer(torch.randn(200, 3), weight_decay=0.2)
    before = optimizer.weights.clone()
    id_gradients = IdGradients([200], dim=3, rank_rows=4, ranks=1, device=CPU)
    found = table_gradient(id_gradients, torch.tensor([[3], [7], [3], [3]]), torch.ones(4, 1, 3))

    optimizer.step(found.rows, found.values, *scalars(1, 0.5, 0.5))

    assert (optimizer.weights != before).any(dim=1).nonzero().flatten().tolist() == [3, 7]
    torch.testing.assert_close(optimizer.weights[3], 0.9 * before[3] - 0.5)


def test_sums_have_the_same_digits_in_any_order_and_keep_small_values():
    torch.manual_seed(0)
    rows, order = torch.randint(0, 4, (100_000,)), torch.randperm(100_000)
    values = torch.rand(100_000, 2) * torch.tensor([1, 1e-3, 1e-6, 0])[rows, None]

    sums = sum_by_row(values, rows, 4)

    assert torch.equal(sums, sum_by_row(values[order], rows[order], 4))
    exact = torch.zeros(4, 2, dtype=torch.float64).index_add(0, rows, values.double())
    torch.testing.assert_close(sums.double(), exact, rtol=1e-6, atol=0)
