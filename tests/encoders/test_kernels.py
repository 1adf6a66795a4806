"""Every fused kernel against the plain torch form. Without a GPU, Triton's kernels run in its interpreter."""

import re

import numpy as np
import pytest
import torch
import triton.language as tl
from triton.runtime.interpreter import InterpreterBuilder

from encoders import ENCODERS, build_encoder
from encoders.ops import kernels
from encoders.ops.kernels import gpu_basis, gpu_launch, gpu_lookup, operators, plain
from encoders.scaling import Scaling
from encoders.tabular import TableEncoder
from fieldwise import Statistics
from tests.dirty import DIRTY_STATS, dirty_rows, hostile_rows, shaken

GPU = "cuda" if torch.cuda.is_available() else "cpu"
FUSED = ["knots", "quantile", "log_bucket", "bspline", "ple_b", "ple_relu", "deer", "autodis", "periodic", "pbld"]


@pytest.fixture(params=["numba", "triton"])
def device(request, monkeypatch):
    monkeypatch.setattr(kernels, "on_gpu", lambda _: request.param == "triton")
    return GPU if request.param == "triton" else "cpu"


@pytest.fixture(autouse=True)
def interpreter_that_multiplies_bfloat16(monkeypatch):
    """It holds them as 16-bit integers, and would multiply those."""
    multiply = InterpreterBuilder.create_dot

    def in_float32(builder, left, right, *rest):
        return multiply(builder, builder.cast_impl(left, tl.float32), builder.cast_impl(right, tl.float32), *rest)

    monkeypatch.setattr(InterpreterBuilder, "create_dot", in_float32)


@pytest.fixture
def without_tf32(monkeypatch):
    monkeypatch.setattr(gpu_launch, "capability", lambda _: (7, 5))


only_triton = pytest.mark.parametrize("device", ["triton"], indirect=True)


def mostly(value, tensor):
    return torch.where(torch.rand(tensor.shape) < 0.9, value, tensor)


def assert_same_with_gradients(fused, expected, inputs):
    upstream = torch.randn(expected.shape[::-1], device=expected.device).permute(*reversed(range(expected.ndim)))
    torch.testing.assert_close(fused, expected, atol=1e-5, rtol=1e-5)
    gradients = (torch.autograd.grad(out, inputs, upstream, materialize_grads=True) for out in (fused, expected))
    for found, wanted in zip(*gradients, strict=True):
        torch.testing.assert_close(found, wanted, atol=2e-5 * max([1, *wanted.abs().flatten().tolist()]), rtol=0)


@pytest.mark.parametrize("bins", [1, 2, 3, 8, 64, 65])
def test_a_value_falls_in_the_bin_that_counting_edges_gives(device, bins):
    tied, x = torch.randint(0, 20, (3, bins + 1)).sort().values.float(), torch.randint(-1, 22, (200, 3)).float()
    last = torch.tensor([bins - 1, bins // 2, 0], dtype=torch.int32)
    expected = torch.minimum((tied[:, 1:-1] < x[..., None]).sum(dim=-1), last)

    for form in (operators, plain):
        assert form.locate(x.to(device), tied.to(device), last.to(device), False)[0].tolist() == expected.tolist()


@pytest.mark.parametrize("extrapolate", [False, True])
@pytest.mark.parametrize("rows", [0, 1, 700])
def test_progress_and_its_gradients_to_values_and_edges(device, rows, extrapolate):
    edges = (torch.rand(3, 10) + 0.1).cumsum(dim=1).sub(3).to(device).requires_grad_()
    x = mostly(0.0, 3 * torch.randn(rows, 3))
    x[::50], last = 1e9, torch.tensor([8, 8, 4], dtype=torch.int32, device=device)
    x = x.to(device).requires_grad_()

    fused, expected = (form.locate(x, edges, last, extrapolate)[1] for form in (operators, plain))

    assert_same_with_gradients(fused, expected, (x, edges))


@pytest.mark.parametrize(
    ("rows", "table_rows", "span", "dim"),
    [
        *[(700, 65, 2, 16), (70, 200, 2, 4), (70, 9, 1, 3), (1, 9, 4, 1), (70, 9, 3, 40), (70, 9, 1, 8), (0, 9, 2, 4)],
        *[(70, 1, 1, 1), (70, 1026, 2, 2), (70, 8, 8, 1), (300, 80, 5, 12), (1300, 9, 8, 3)],
    ],
)
def test_a_weighted_sum_of_rows_on_fields_that_are_mostly_one_value(device, rows, table_rows, span, dim):
    table = torch.randn(3, table_rows, dim, device=device, requires_grad=True)
    weights = torch.rand(span - 1, rows, 3, device=device, requires_grad=True)
    first = mostly(table_rows - span, torch.randint(0, table_rows - span + 1, (rows, 3))).int().to(device)

    fused, expected = (
        operators.weighted_rows(table, first, weights, table.dtype),
        plain.weighted_rows(table, first, weights),
    )

    assert_same_with_gradients(fused, expected, (table, weights))


@only_triton
@pytest.mark.parametrize("waves", [False, True])
@pytest.mark.parametrize(("rows", "bases", "dim"), [(300, 16, 16), (70, 5, 3), (1, 40, 20), (0, 4, 4), (70, 64, 64)])
def test_a_mix_of_bases(device, waves, rows, bases, dim):
    shapes = [(rows, 3), *[(3, bases)] * 3, (3, bases, dim)]
    *lines, vectors = inputs = [torch.randn(shape, device=device, requires_grad=True) for shape in shapes]

    expected = plain.project(plain.basis_weights(*lines, waves), vectors)

    assert_same_with_gradients(operators.basis(*inputs, waves), expected, inputs)


@only_triton
def test_the_tiles_for_a_gpu_without_tf32_give_the_same_results(device, without_tf32):
    test_a_weighted_sum_of_rows_on_fields_that_are_mostly_one_value(device, rows=300, table_rows=80, span=5, dim=12)
    test_a_mix_of_bases(device, waves=False, rows=70, bases=5, dim=3)
    test_a_mix_of_bases(device, waves=True, rows=70, bases=40, dim=20)


def test_a_rank_has_the_very_bits_of_its_exported_form(device, monkeypatch):
    # Between whole numbers, many ranks lie halfway between two float32s, where any other rounding shows.
    steps = {f"by {step}": np.arange(101.0) * step for step in (6, 10, 12, 14)}
    whole_numbers = Statistics.fit(steps, numeric=list(steps))
    cases = [
        (whole_numbers, dict.fromkeys(steps, np.arange(-2.0, 1403))),
        (DIRTY_STATS, dirty_rows(200)),
        (DIRTY_STATS, hostile_rows()),
    ]
    for stats, rows in cases:
        scaling, x = Scaling(stats, "rank"), torch.from_numpy(stats.transform(rows))
        with monkeypatch.context() as exporting:
            exporting.setattr(torch.compiler, "is_exporting", lambda: True)
            expected = scaling(x)

        with monkeypatch.context() as only_fused:
            only_fused.delattr(plain, "locate")
            fused = scaling.to(device)(x.to(device))

        torch.testing.assert_close(fused.cpu(), expected, atol=0, rtol=0, equal_nan=True)


@pytest.mark.parametrize("outliers", [[9999999999], [-9999999999], [9999999999, -9999999999]])
def test_small_values_beside_an_outlier_keep_their_own_ranks(device, outliers):
    stats = Statistics.fit({"x": [*range(6)] * 100 + outliers}, numeric=["x"])
    x = torch.from_numpy(stats.transform({"x": range(6)})).to(device)

    ranks = Scaling(stats, "rank").to(device)(x)

    assert ranks[:, 0].tolist() == pytest.approx([(value + 0.5) / 6 for value in range(6)], abs=0.01)


def test_a_rank_passes_a_gradient_to_its_input(device):
    stats = Statistics.fit({"x": np.arange(201.0)}, numeric=["x"])
    x = torch.from_numpy(stats.transform({"x": [51.0, 300.0]})).to(device).requires_grad_()

    Scaling(stats, "rank").to(device)(x).sum().backward()

    assert x.grad[:, 0].tolist() == pytest.approx([1 / 200, 0], rel=1e-4)


@pytest.mark.parametrize("name", FUSED)
def test_an_encoder_gives_what_its_exported_form_gives(device, name, monkeypatch):
    encoder = shaken(build_encoder(name, DIRTY_STATS, 4)).to(device).eval()
    x = torch.from_numpy(DIRTY_STATS.transform(dirty_rows(60))).to(device)

    fused = encoder(x)
    monkeypatch.setattr(torch.compiler, "is_exporting", lambda: True)

    assert_same_with_gradients(fused, encoder(x), list(encoder.parameters()))


@pytest.mark.parametrize("name", ["deer", "autodis", "dae"])
def test_autocast_narrows_only_the_output(device, name):
    encoder = shaken(build_encoder(name, DIRTY_STATS, 4)).to(device).eval()
    x = torch.from_numpy(DIRTY_STATS.transform(dirty_rows(20))).to(device)
    results = []
    for enabled in (True, False):
        with torch.autocast(device, torch.bfloat16, enabled):
            out = encoder(x)
        results.append((out, torch.autograd.grad(out.sum(), encoder.vectors)[0]))

    (narrow, narrow_gradient), (wide, gradient) = results
    assert narrow.dtype == torch.bfloat16
    torch.testing.assert_close(narrow.float(), wide, rtol=2**-7, atol=1e-30)
    torch.testing.assert_close(narrow_gradient, gradient, rtol=2**-7, atol=1e-5)


@only_triton
def test_the_operators_are_registered_as_torch_requires(device):
    def random(*shape):
        return torch.rand(shape, device=device, requires_grad=True)

    first, edges = torch.ones(5, 3, dtype=torch.int32, device=device), torch.arange(12.0, device=device).view(3, 4)
    cases = {
        operators.locate: (random(5, 3), edges.requires_grad_(), first[0], True),
        operators.interpolate: (random(5, 3).detach(), edges.detach(), first[0], edges.detach()),
        operators.weighted_rows: (random(3, 4, 2), first, random(1, 5, 3), torch.float32),
        operators.basis: (random(5, 3), random(3, 4), random(3, 4), random(3, 4), random(3, 4, 2), True),
    }
    for operator, arguments in cases.items():
        # The last check adds up all outputs in the first one's type, which `locate`'s indices cannot hold.
        checks = ["test_schema", "test_autograd_registration", "test_faketensor", "test_aot_dispatch_dynamic"]
        results = torch.library.opcheck(
            operator, arguments, test_utils=checks[: 3 if operator is operators.locate else 4]
        )
        assert set(results.values()) == {"SUCCESS"}


@pytest.mark.parametrize("name", ENCODERS)
def test_every_encoder_is_traced_whole_by_the_compiler(name):
    encoder = shaken(build_encoder(name, DIRTY_STATS, 4)).eval()
    x = torch.from_numpy(DIRTY_STATS.transform(dirty_rows(20)))
    torch.compiler.reset()
    graphs = []

    compiled = torch.compile(encoder, backend=lambda graph, _: graphs.append(graph.code) or graph, fullgraph=True)

    torch.testing.assert_close(compiled(x), encoder(x))
    assert ("fieldwise.weighted_rows" in graphs[0]) == (isinstance(encoder, TableEncoder) or name == "power")


def test_a_compiled_rank_is_one_fused_operator():
    scaling, x = Scaling(DIRTY_STATS, "rank"), torch.from_numpy(DIRTY_STATS.transform(dirty_rows(20))).nan_to_num()
    graphs = []

    compiled = torch.compile(scaling, backend=lambda graph, _: graphs.append(graph.code) or graph, fullgraph=True)

    assert torch.equal(compiled(x), scaling(x))
    assert re.findall(r"torch\.ops\.fieldwise\.(\w+)", graphs[0]) == ["interpolate"]


def is_aten(event):
    return event is not None and event.name.startswith("aten::")


@only_triton
def test_an_operator_launches_its_kernels_and_does_nothing_that_a_cuda_graph_could_not_replay(device, monkeypatch):
    launched = []
    for module in (gpu_lookup, gpu_basis):
        monkeypatch.setattr(module, "launch", lambda kernel, *_, **__: launched.append(kernel.fn.__name__))
    x, edges, table, grad = torch.zeros(5, 3), torch.zeros(3, 4), torch.zeros(3, 4, 2), torch.zeros(5, 3, 2)
    first, last, weights, lines = x.int(), x[0].int(), torch.zeros(3, 5, 3), torch.zeros(3, 3, 4)
    cases = [
        (operators.locate, (x, edges, last, True), ["_locate"]),
        (operators.interpolate, (x, edges, last, edges), ["_interpolate"]),
        (operators.weighted_rows, (table, first, weights, torch.bfloat16), ["_sum_rows"]),
        (operators.spread_rows, (grad, first, weights, 4), ["_spread_rows", "_add_partials"]),
        (operators.dot_rows, (grad, first, table, 3), ["_dot_rows"]),
        (operators.basis, (x, edges, edges, edges, table, True), ["_forward"]),
        (operators.basis_gradients, (grad, x, lines, table, True), ["_backward", "aten::sum", "aten::sum"]),
    ]
    for operator, arguments, expected in cases:
        launched.clear()
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            operator(*arguments)

        calls = [event for event in profile.events() if is_aten(event) and not is_aten(event.cpu_parent)]
        # `to` gives its tensor back if it has nothing to change, and otherwise calls another operator.
        names = [call.name for call in calls if call.name != "aten::to" or call.cpu_children]
        assert launched + [name for name in names if name != "aten::new_empty"] == expected
