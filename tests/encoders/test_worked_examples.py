"""Small cases worked out by hand from each encoder's formula, and the benchmark's parameter counts."""

import math

import numpy as np
import pytest
import torch

from encoders import build_encoder
from encoders.buckets import log_token
from encoders.scaling import Scaling
from fieldwise import Statistics

E = [0, 50, 100, 200]
ON_E = {"edges": {"x": E}, "bins": 3}


class Case:
    """A one-field encoder on raw values, with its parameters set by hand."""

    def __init__(self, name, dim, values=E, set_to=None, **options):
        self.stats = Statistics.fit({"x": values}, numeric=["x"])
        self.encoder = build_encoder(name, self.stats, dim, **{"scaling": "raw"} | options).eval()
        for parameter, value in (set_to or {}).items():
            target = self.encoder.get_parameter(parameter)
            target.data = torch.tensor(value, dtype=torch.float32).reshape(target.shape)

    def x(self, *values):
        return torch.from_numpy(self.stats.transform({"x": values}))

    def __call__(self, *values):
        return self.encoder(self.x(*values))[:, 0].detach().numpy()


def close(found, expected):
    np.testing.assert_allclose(np.asarray(found).squeeze(), expected, atol=1e-5)


def test_pointwise_projections():
    close(Case("field", 2, set_to={"weight": [1, -3]})(2), [2, -6])
    close(Case("linear", 2, set_to={"weight": [1, -3], "bias": [0.5, 1]})(2), [2.5, -5])
    close(Case("linear_relu", 2, set_to={"weight": [1, -3], "bias": [0.5, 1]})(2), [2.5, 0])


def test_a_value_on_an_edge_belongs_to_the_lower_bucket():
    close(Case("quantile", 1, set_to={"vectors": [0, 1, 2]}, **ON_E)(-5, 50, 99, 100, 101, 999), [0, 0, 1, 1, 2, 2])


def test_a_two_valued_field_gets_two_buckets_unless_the_published_rule_is_asked_for():
    values = [0] * 9 + [1]

    assert len(np.unique(Case("quantile", 1, values)(0, 1))) == 2
    assert len(np.unique(Case("quantile", 1, values, bins=4, edges="published")(0, 1))) == 1


def test_log_buckets():
    values = [0.9, 1, 2, 3, 4, 5, 10, 100, 1000]
    case = Case("log_bucket", 1, [*values, 0.1234, 0.1234], set_to={"vectors": range(6)})

    assert log_token(np.array(values)).tolist() == [0, 1, 2, 1, 1, 2, 5, 21, 47]
    close(case(*values), [0, 1, 2, 1, 1, 2, 3, 4, 5])
    close(case(-3, 30, 1e6), [0, 0, 0])


def test_log_buckets_match_the_formula_on_every_whole_number():
    values = np.arange(3000)
    tokens = log_token(values.astype(float))

    found = Case("log_bucket", 1, values, set_to={"vectors": range(len(set(tokens)))})(*values)

    close(found, np.unique(tokens, return_inverse=True)[1])


def test_autodis():
    weights = {"weight": [1, -1], "mixing": [[0, 1], [0, 0]], "vectors": [[1, 0], [0, 2]]}
    case = Case("autodis", 2, set_to=weights, buckets=2, temperature=1)

    close(case.encoder.bucket_weights(case.x(1)).detach(), [0.731059, 0.268941])
    close(case(1, 0), [[0.731059, 0.537883], [0.5, 1]])
    # At -1: h = (-0.01, 1) and s = (0.99, 1).
    close(case.encoder.bucket_weights(case.x(-1)).detach(), [0.4975, 0.5025])
    close(Case("autodis", 2, set_to=weights, buckets=2, temperature=0.5)(1), [0.880797, 0.238406])


@pytest.mark.parametrize("name", ["autodis", "autodis_mlp"])
def test_a_warm_start_favours_each_values_own_bucket(name):
    case = Case(name, 2, buckets=3, temperature=1, warm_start={"x": E}, sharpness=0.1)

    close(case.encoder.bucket_weights(case.x(75)).detach(), [0.070509, 0.858981, 0.070509])
    assert case.encoder.bucket_weights(case.x(49, 51, 99, 101)).argmax(dim=-1).flatten().tolist() == [0, 1, 1, 2]


@pytest.mark.parametrize("name", ["autodis", "autodis_mlp"])
def test_the_temperature_falls_linearly_in_training_steps_and_is_saved(name):
    case, restored = (Case(name, 2, temperature=1, anneal=(2, 4)) for _ in range(2))
    seen = []
    for _ in range(5):
        case.encoder.train()(case.x(1))
        case.encoder.eval()(case.x(1))
        restored.encoder.load_state_dict(case.encoder.state_dict())
        seen.append(float(restored.encoder.temperature))

    assert seen == [1.75, 1.5, 1.25, 1, 1]


def test_periodic_and_plr():
    weights = {"frequencies": [0.25, 0.5], "weight": [[1, 0], [0, 0], [0, 0], [0, -1]], "bias": [0, 0]}

    close(Case("periodic", 2, set_to=weights, frequencies=2)(0.5), [0.707107, -1])
    close(Case("plr", 2, set_to=weights, frequencies=2)(0.5), [0.707107, 0])


def test_pbld_and_its_soft_clip():
    weights = {"frequencies": [0.25], "phases": [math.pi / 2], "weight": [2], "bias": [0.5]}

    close(Case("pbld", 2, set_to=weights, frequencies=1)(1), [-1.5, 1])
    close(Case("pbld", 2, [-1, -0.5, 0, 0.5, 9], scaling="robust")(3)[:, 1], 2.121320)


def test_b_spline():
    expected = [[1, 0, 0, 0, 0], [0.125, 0.59375, 0.25, 0.03125, 0], [0, 0.25, 0.5, 0.25, 0], [0, 0, 0, 0, 1]]

    close(Case("bspline", 5, set_to={"vectors": np.eye(5)}, bases=5)(0, 50, 100, 200), expected)


def test_ple_coordinates_extrapolate_at_both_ends():
    case = Case("ple_a", 3, set_to={"steps": np.eye(3), "bias": [0] * 3}, **ON_E)

    close(case(99, 101, 50, -25, 300), [[1, 0.98, 0], [1, 1, 0.01], [1, 0, 0], [-0.5, 0, 0], [1, 1, 2]])


def test_ple_versions():
    steps, line = np.array([[1, 0], [0, 1], [2, 2]]), {"weight": [0.01, 0], "bias": [0, 1]}

    close(Case("ple_a", 2, set_to={"steps": steps, "bias": [0.5, 0.5]}, **ON_E)(99), [1.5, 1.48])
    close(Case("ple_b", 2, set_to={"steps": steps} | line, **ON_E)(99), [1.99, 1.98])
    close(Case("ple_relu", 2, set_to={"steps": steps * [1, -1]} | line, **ON_E)(99), [1.99, 1])


@pytest.mark.parametrize("published", [False, True])
def test_ple_relu_learns_its_steps_unless_started_as_published(published):
    case = Case("ple_relu", 8, published=published)
    case.encoder(case.x(*E)).sum().backward()

    assert bool(case.encoder.steps.grad.any()) is not published


@pytest.mark.parametrize("published", [False, True])
def test_deer(published):
    case = Case("deer", 2, set_to={"vectors": [[0, 0], [1, 0], [1, 2], [3, 2]]}, published=published, **ON_E)

    close(case(65, 150, -10, 500), [[1, 0.6], [2, 2], [0, 0], [3, 2]])


def test_published_deer_stretches_tied_edges_and_has_the_derived_gradient():
    stretched = Case("deer", 1, [0, 0, 0, 0, 0, 1, 2, 4, 8], bins=4, published=True)
    case = Case("deer", 1, set_to={"vectors": [0, 0, 1, 0]}, published=True, **ON_E)
    case.encoder(case.x(65)).sum().backward()

    close(stretched.encoder.edges().detach(), [0, 1, 2, 5, 8])
    close(case.encoder.logits.grad, [-0.675, 0.025, 0.65])


def test_narydis():
    options = {"values": [-1, 0, 1], "bases": (2, 10), "digits": 4}
    by_slot = {"vectors": np.eye(10)}
    by_position = {"vectors": [*range(5)] * 2}
    equal_bases = {"attention.4.weight": [0] * 40}

    close(
        2 * Case("narydis_lite", 10, set_to=by_slot, **options)(0.13), [1 / 3, 0, 1 / 3, 1 / 3, 0, 0.75, 0.25, 0, 0, 0]
    )
    close(
        2 * Case("narydis_lite", 10, set_to=by_slot, **options)(-0.13, 0)[:, 5:],
        [[0.6, 0.2, 0, 0, 0.2], [1, 0, 0, 0, 0]],
    )
    close(2 * Case("narydis", 10, set_to=by_slot | equal_bases, **options)(0.13)[:, 5:], [0.880797, 0.119203, 0, 0, 0])
    close(Case("narydis_lite", 1, set_to=by_position, **options)(0.13), 0.958333)
    close(Case("narydis", 1, set_to=by_position | equal_bases, **options)(0.13), 0.892935)


def test_dae():
    weights = {"first": 0.1 * np.eye(3), "second": -np.eye(3), "vectors": [0, 1, 2]}
    case = Case("dae", 1, [0, 50, 100], weights, quantiles=3, hidden=3)

    close(case(40), 0.959254)
    for batch in ((0, 2, 4, None), (2, 4, 12)):
        case.encoder.train()(case.x(*batch))
    case.encoder.eval()(case.x(70, 80, 90))
    close(case.encoder.quantiles, [1, 3, 8])


def test_daes():
    def case(name, gates, context, values=E, bins=3):
        weights = {"vectors": np.eye(bins), "gates": gates, "stand_in": [context] + [0] * (bins - 1)}
        return Case(name, bins, values, weights, bins=bins)

    identity = np.zeros((3, 3, 3))
    identity[..., 0] = np.eye(3)
    gate, tied = case("daes_gate", np.ones((3, 3)), 0), case("daes_gate", np.ones((4, 4)), 0, [0, 0, 0, 2, 8], 4)

    close(gate(99), [0.9, 0.882, 0])
    close(case("daes_tran", identity, 0)(99), [0.75, 0.74, 0.25])
    close(case("daes_tran", identity, 1)(99), [0.865529, 0.853554, 0.25])
    close(gate.encoder.progress(gate.x(99, 300)), [[1, 0.98, 0], [1, 1, 1]])
    close(tied.encoder.progress(tied.x(0, 1)), [[1, 1, 0, 0], [1, 1, 0.5, 0]])


def test_daes_takes_its_context_from_the_three_smallest_vocabularies():
    rows = {
        "x": range(6),
        **{name: [n % size for n in range(6)] for name, size in zip("dcba", (2, 6, 3, 3), strict=True)},
    }
    stats = Statistics.fit(rows, numeric=["x"], categorical=list("dcba"), min_count=1)
    context = torch.randn(6, 4, 2, requires_grad=True)

    build_encoder("daes_gate", stats, 2)(torch.from_numpy(stats.transform(rows)), context).sum().backward()

    assert context.grad.abs().sum(dim=(0, 2)).bool().tolist() == [True, False, True, True]


def test_power():
    weights = {"weight": np.eye(3), "bias": [0] * 3}

    close(Case("power", 3, E, weights, quantiles=4)(75), [0.5, 0.25, 0.707107])
    close(Case("power", 3, [0, 0, 0, 2, 8], weights, quantiles=5)(0)[:, 0], 0.25)


def test_dlrm_bottom():
    stats = Statistics.fit({"a": [0, 1], "b": [0, 4]}, numeric=["a", "b"])
    encoder = build_encoder("dlrm_bottom", stats, 2, hidden=(), scaling="raw")
    encoder.network[0].weight.data = torch.tensor([[1.0, 1], [1, -1]])

    assert encoder(torch.from_numpy(stats.transform({"a": [1], "b": [2]}))).tolist() == [[[3, 0]]]


def test_each_field_can_have_its_own_scaling():
    names = ["zscore", "raw", "minmax", "log1p", "rank"]
    stats = Statistics.fit(dict.fromkeys(names, np.arange(-10, 91)), numeric=names)
    x = torch.from_numpy(stats.transform(dict.fromkeys(names, (-5, 65))))

    found = Scaling(stats, {name: name for name in names[1:]})(x)

    close(found.T, [np.array([-45, 25]) / 850**0.5, [-5, 65], [0.05, 0.75], [-math.log(6), math.log(66)], [0.05, 0.75]])


PARAMETERS = {
    "field": 224,
    "linear": 448,
    "linear_relu": 448,
    "autodis": 7392,
    "periodic": 3920,
    "bspline": 7168,
    "ple_a": 3808,
    "ple_b": 4032,
    "ple_relu": 4032,
    "plr": 7616,
    "deer": 4032,
    "narydis": 32_303,
    "narydis_lite": 19_040,
    "dae": 36_736,
    "daes_gate": 4496,
    "daes_tran": 60_944,
}


@pytest.mark.parametrize(("name", "count"), PARAMETERS.items())
def test_parameter_counts_are_the_published_ones(name, count):
    rows = {f"n{place}": [None, *range(100)] for place in range(14)}
    encoder = build_encoder(name, Statistics.fit(rows, numeric=["n*"]), 16)

    assert sum(parameter.numel() for parameter in encoder.parameters()) - encoder.missing.numel() == count
