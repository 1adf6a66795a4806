"""Outputs and gradients against independent implementations."""

from functools import partial

import numpy as np
import pytest
import rtdl_num_embeddings as rtdl
import torch
from scipy.interpolate import BSpline

from benchmarks.rtdl_peer import in_rtdl_slots
from encoders import build_encoder
from fieldwise import Statistics

DIM, BINS = 5, 8
RANDOM = np.random.default_rng(0)
TRAIN = {"smooth": RANDOM.normal(3, 2, 500), "few": RANDOM.integers(0, 4, 500), "skewed": RANDOM.lognormal(size=500)}
STATS = Statistics.fit(TRAIN, numeric=list(TRAIN))
ROWS = {name: np.append(values[:200], [values.min() - 1, values.max() + 2]) for name, values in TRAIN.items()}
EDGES = [torch.tensor((field.edges(BINS) - field.mean) / field.std).float() for field in STATS.numeric.values()]


LINEAR = {"weight": "weight", "bias": "bias"}
PERIODIC = {"frequencies": "periodic.weight", "weight": "linear.weight", "bias": "linear.bias"}
PLE_B = {"steps": "linear.weight", "weight": "linear0.weight", "bias": "linear0.bias"}
PEERS = {
    "linear": (lambda: rtdl.LinearEmbeddings(3, DIM), LINEAR),
    "linear_relu": (lambda: rtdl.LinearReLUEmbeddings(3, DIM), {ours: f"linear.{ours}" for ours in LINEAR}),
    "periodic": (lambda: rtdl.PeriodicEmbeddings(3, DIM, n_frequencies=8, activation=False, lite=False), PERIODIC),
    "plr": (lambda: rtdl.PeriodicEmbeddings(3, DIM, n_frequencies=16, lite=False), PERIODIC),
    "ple_a": (
        lambda: rtdl.PiecewiseLinearEmbeddings(EDGES, DIM, activation=False, version="A"),
        {"steps": "linear.weight", "bias": "linear.bias"},
    ),
    "ple_b": (lambda: rtdl.PiecewiseLinearEmbeddings(EDGES, DIM, activation=False, version="B"), PLE_B),
    "ple_relu": (lambda: rtdl.PiecewiseLinearEmbeddings(EDGES, DIM, activation=True, version="B"), PLE_B),
}


@pytest.mark.parametrize("name", PEERS)
def test_outputs_and_gradients_match_rtdl(name):
    ours = build_encoder(name, STATS, DIM, **{"bins": BINS} if name.startswith("ple") else {})
    peer, pairs = PEERS[name][0](), PEERS[name][1]
    arrange = {
        own: partial(in_rtdl_slots, bins=[len(e) - 1 for e in EDGES]) if own == "steps" else torch.clone
        for own in pairs
    }
    assert len(pairs) == len(list(ours.parameters())) == len(list(peer.parameters()))
    for own, theirs in pairs.items():
        peer.get_parameter(theirs).data = arrange[own](ours.get_parameter(own).data.normal_(0, 0.3))
    upstream = torch.randn(202, 3, DIM)

    found, expected = ours(torch.from_numpy(STATS.transform(ROWS))), peer(torch.from_numpy(STATS.standardize(ROWS)))
    found.backward(upstream)
    expected.backward(upstream)

    torch.testing.assert_close(found, expected, atol=2e-5, rtol=1e-5)
    for own, theirs in pairs.items():
        gradient = arrange[own](ours.get_parameter(own).grad)
        torch.testing.assert_close(gradient, peer.get_parameter(theirs).grad, atol=5e-4, rtol=1e-4)


@pytest.mark.parametrize(("bases", "degree"), [(32, 3), (4, 3), (7, 2), (5, 1), (9, 5)])
def test_b_splines_match_scipy(bases, degree):
    encoder = build_encoder("bspline", STATS, DIM, bases=bases, degree=degree)
    vectors = encoder.vectors.data.normal_().numpy()
    knots = np.pad(np.linspace(0, 1, bases - degree + 1), degree, "edge")

    found = encoder(torch.from_numpy(STATS.transform(ROWS))).detach().numpy()

    for place, (name, values) in enumerate(TRAIN.items()):
        position = ((ROWS[name] - values.min()) / np.ptp(values)).clip(0, 1)
        np.testing.assert_allclose(found[:, place], BSpline(knots, vectors[place], degree)(position), atol=2e-5)
