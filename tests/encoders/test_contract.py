"""What every encoder in the registry promises."""

import numpy as np
import pytest
import torch

from encoders import ENCODERS, build_encoder
from fieldwise import InputError, Statistics
from tests.dirty import DIRTY_STATS, dirty_rows, hostile_rows, shaken

every_encoder = pytest.mark.parametrize("name", ENCODERS)


def inputs(rows):
    return torch.from_numpy(DIRTY_STATS.transform(rows))


@every_encoder
@pytest.mark.parametrize("scaling", ["zscore", "raw", "minmax", "log1p", "rank", "robust"])
def test_dirty_fields_give_finite_outputs_and_gradients(name, scaling):
    encoder = shaken(build_encoder(name, DIRTY_STATS, 6, scaling=scaling))
    x = torch.cat([inputs(dirty_rows(200)), inputs(hostile_rows())])

    out = encoder(x, torch.randn(len(x), 2, 6))
    out.tanh().mean().backward()

    assert out.shape == (len(x), 1 if name == "dlrm_bottom" else DIRTY_STATS.width, 6)
    assert out.isfinite().all()
    assert all(parameter.grad.isfinite().all() for parameter in encoder.parameters() if parameter.requires_grad)


@every_encoder
def test_a_rank_with_no_rows_still_gets_every_gradient(name):
    encoder = build_encoder(name, DIRTY_STATS, 6)

    encoder(inputs(dirty_rows(5))[:0], torch.zeros(0, 2, 6)).sum().backward()

    assert not any(parameter.grad.any() for parameter in encoder.parameters() if parameter.requires_grad)


@every_encoder
def test_missing_is_its_own_value_and_a_field_that_taught_nothing_is_ignored(name):
    encoder = shaken(build_encoder(name, DIRTY_STATS, 6)).eval()
    row = {field: [rule.center] for field, rule in DIRTY_STATS.numeric.items()} | {"empty": [None]}

    def encoded(**change):
        return encoder(inputs(row | change))

    assert not torch.equal(encoded(gaps=[None]), encoded())
    assert torch.equal(encoded(constant=[8], empty=[5.0]), encoded())


@pytest.mark.parametrize("name", ["knots", "ple_a", "ple_b", "deer", "quantile"])
@pytest.mark.parametrize("outliers", [[9999999999], [-9999999999], [9999999999, -9999999999]])
def test_small_values_beside_an_outlier_keep_their_own_embeddings(name, outliers):
    stats = Statistics.fit({"x": [*range(6)] * 100 + outliers}, numeric=["x"])
    encoder, x = build_encoder(name, stats, 6), torch.from_numpy(stats.transform({"x": range(6)}))
    bias = torch.zeros(6, requires_grad=True)
    optimizer = torch.optim.Adam([*encoder.parameters(), bias], 0.01)
    assert len(encoder(x).unique(dim=0)) == 6

    for _ in range(400):
        optimizer.zero_grad()
        (encoder(x)[:, 0] + bias - torch.eye(6)).square().sum().backward()
        optimizer.step()

    assert (encoder(x)[:, 0] + bias).argmax(dim=1).tolist() == [*range(6)]


def test_deer_learns_to_move_an_edge_to_where_the_target_bends():
    values = np.linspace(0, 100, 401)
    stats = Statistics.fit({"x": values}, numeric=["x"])
    encoder, x = build_encoder("deer", stats, 1, bins=4), torch.from_numpy(stats.transform({"x": values}))
    optimizer = torch.optim.Adam(encoder.parameters(), 0.02)

    for _ in range(500):
        optimizer.zero_grad()
        (encoder(x).flatten() - torch.tensor((values - 85).clip(0) / 15)).square().mean().backward()
        optimizer.step()

    assert encoder.edges()[0, 3].item() + 50 == pytest.approx(85, abs=1)


def test_knots_frees_single_values_only_where_the_labels_are_jagged():
    random = np.random.default_rng(0)
    code, smooth = random.integers(0, 30, (2, 20_000))
    y = random.random(20_000) < 0.1 + 0.4 * (code % 3 == 0) + smooth / 100
    rows = {"code": code, "smooth": smooth, "y": y}

    with_label, without = (Statistics.fit(rows, numeric=["code", "smooth"], label=label) for label in ("y", None))

    assert build_encoder("knots", with_label).own_scale.flatten().tolist() == pytest.approx([3, 0], abs=0.1)
    assert not build_encoder("knots", without).own_scale.any()
    assert not build_encoder("knots", with_label)(torch.zeros(1, 2)).abs().gt(1e-6).any()


def test_a_scaling_by_field_leaves_the_other_fields_at_the_encoders_own_default():
    by_field, plain = (
        build_encoder("log_bucket", DIRTY_STATS, **options) for options in ({"scaling": {"flag": "minmax"}}, {})
    )

    assert torch.equal(by_field.scaling.factor, plain.scaling.factor)


def test_the_daes_reservoir_is_a_uniform_sample_of_all_batches():
    stats = Statistics.fit({"x": np.linspace(0, 1, 2000)}, numeric=["x"])
    encoder = build_encoder("daes_gate", stats, 2, scaling="raw")

    for batch in np.split(np.linspace(0, 1, 101 * 200), 101):
        encoder(torch.from_numpy(stats.transform({"x": batch})))

    np.testing.assert_allclose(encoder.quantiles[0], np.linspace(0, 1, 11), atol=0.04)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("dear", {}, "Did you mean 'deer'"),
        ("deer", {"bin": 3}, "Did you mean 'bins'"),
        ("deer", {"bins": 10**9}, "deer.bins.*1024"),
        ("deer", {"scaling": "log"}, "scaling.*'log1p'"),
        ("deer", {"edges": {"gaps": [2, 1]}}, "strictly increasing"),
        ("deer", {"edges": {"gap": [1]}}, "Did you mean 'gaps'"),
        ("no.such:Thing", {}, "Cannot import"),
    ],
)
def test_a_bad_name_or_option_is_refused(name, options, message):
    with pytest.raises(InputError, match=message):
        build_encoder(name, DIRTY_STATS, 4, **options)


@every_encoder
@pytest.mark.cuda
def test_a_gpu_gives_the_outputs_of_a_cpu(name):
    encoder, x = shaken(build_encoder(name, DIRTY_STATS, 6)).eval(), inputs(dirty_rows(500))
    expected = encoder(x)

    torch.testing.assert_close(encoder.cuda()(x.cuda()).cpu(), expected, atol=1e-4, rtol=1e-4)
