"""Plans, and what is concluded from given figures."""

from dataclasses import replace

import pytest

from encoders import ENCODERS
from fieldwise import InputError
from fieldwise.config.loading import load_config
from tests.helpers import write_config
from tests.outcomes import outcome, results_of
from training.comparison.breakdowns import by_scaling
from training.comparison.costs import Cost
from training.comparison.plan import Plan
from training.comparison.recommendation import recommend
from training.comparison.tuning import choose_winners


@pytest.fixture
def plan_of(tmp_path):
    return lambda **compare: Plan(load_config(write_config(tmp_path, compare=compare)))


@pytest.mark.parametrize("trials", [1, 3, 8])
def test_every_encoder_gets_the_same_number_of_different_trials(plan_of, trials):
    plan = plan_of(encoders="all", trials=trials, seeds=[0])

    tried = {(cell.encoder, plan.model(cell).model_dump_json(), plan.train(cell)) for cell in plan.trials()}

    assert sorted(name for name, *_ in tried) == sorted([*ENCODERS] * trials)


def test_tuning_leaves_given_options_alone_and_a_repeated_name_is_told_apart(plan_of):
    plan = plan_of(encoders=[{"name": "quantile", "bins": 100}, {"name": "quantile", "bins": 100, "scaling": "log1p"}])

    assert list(plan.encoders) == ["quantile(bins=100)", "quantile(bins=100, scaling=log1p)"]
    assert {plan.model(cell).encoder.options["bins"] for cell in plan.trials()} == {100}


def test_a_dataset_replaces_the_keys_that_it_gives(plan_of, tmp_path):
    plan = plan_of(datasets={"own": None, "other": {"source": {"path": "b.csv"}, "label": "z"}})

    unchanged, other = plan.datasets.values()
    assert (unchanged.source.path, unchanged.label) == (str(tmp_path / "data.parquet"), "y")
    assert (other.source.path, other.label, other.numeric) == (str(tmp_path / "b.csv"), "z", ["x"])


@pytest.mark.parametrize(
    ("compare", "message"),
    [
        ({"encoders": ["dear"]}, "Did you mean 'deer'"),
        ({"encoders": ["deer", "deer"]}, "twice"),
        ({"scalings": ["default", "rwa"]}, "found 'rwa'"),
        ({"candidates": {"deer": [{"bins": 8}]}}, "lists 1 for 'deer', but `compare.trials` is 3"),
        ({"candidates": {"deer": [{}, {"bin": 8}]}, "trials": 2}, "Did you mean 'bins'"),
        ({"candidates": {"dear": []}}, "Did you mean 'deer'"),
        ({"trials": 9}, "built-in lists hold 8"),
        ({"seeds": list(range(20_000))}, "past the limit"),
        ({"datasets": {"a": {"lable": "y"}}}, "compare.datasets.a.*Did you mean 'label'"),
        ({"datasets": {"a": {"output": "b"}}}, "the same for all"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(plan_of, compare, message):
    with pytest.raises(InputError, match=message):
        plan_of(**compare)


def test_the_winner_is_the_best_over_all_datasets_and_is_frozen_for_every_backbone(plan_of):
    plan = plan_of(encoders=["deer"], backbones=["dnn", "pnn"], datasets={"a": None, "b": None})
    aucs = {"a": [0.70, 0.73, 0.99], "b": [0.80, 0.79, None]}

    winners = choose_winners(plan, {cell: outcome(aucs[cell.dataset][cell.candidate]) for cell in plan.trials()})

    assert winners == {"deer": 1}
    assert [plan.model(cell).encoder.options for cell in plan.matrix(winners)] == [{"bins": 64}] * 12


def test_figures_are_means_over_pairs_and_seeds_and_test_auc_only_stands_beside_them(plan_of):
    plan = plan_of(encoders=["field", "deer"], backbones=["dnn", "pnn"], seeds=[0, 1])
    base = {("field", "dnn"): 0.70, ("field", "pnn"): 0.60, ("deer", "dnn"): 0.80, ("deer", "pnn"): 0.70}

    deer, field = results_of(
        plan, lambda c: base[c.encoder, c.backbone] + 0.02 * c.seed, {"field": 2, "deer": 3}
    ).ranking

    expected = {"mean_rank": 1, "wins": 2, "mean_auc": 0.76, "mean_test_auc": 0.24, "std_auc": 0.02 / 2**0.5}
    assert deer.model_dump(include=set(expected)) == pytest.approx(expected)
    assert (deer.train_time, deer.inference_time, field.inference_time) == (1.5, 1.5, 1)


def test_an_encoder_with_a_failed_run_ranks_last_there_and_is_not_recommended(plan_of):
    plan = plan_of(encoders=["deer", "field"], backbones=["dnn", "pnn", "nfm"], seeds=[0, 1])

    def auc_of(cell):
        if cell.encoder == "field":
            return 0.6
        return None if (cell.backbone, cell.seed) == ("nfm", 1) else 0.9

    results = results_of(plan, auc_of)

    assert (results.ranking[0].ranks, results.ranking[0].failed) == ([1, 1, 2], 1)
    assert recommend(results).encoder == "field"


def test_raw_input_is_compared_with_the_first_scaling(plan_of):
    plan = plan_of(encoders=["field", "deer", "plr"], scalings=["zscore", "raw"], seeds=[0])
    aucs = {"zscore": {"field": 0.8, "deer": 0.7, "plr": 0.6}, "raw": {"field": 0.54, "deer": 0.7, "plr": None}}

    results = results_of(plan, lambda cell: aucs[cell.scaling][cell.encoder])

    raw = by_scaling(results)[1]
    assert (raw.winners_changed, raw.collapsed) == (1, {"field": 1, "plr": 1})
    assert raw.rank_correlation == pytest.approx(0.5)
    assert "scaling: zscore" in recommend(results).config


@pytest.mark.parametrize(("lead", "within_noise"), [(0.0005, True), (0.002, False)])
def test_the_recommendation_says_when_the_lead_is_noise(plan_of, lead, within_noise):
    plan = plan_of(encoders=["field", "deer"])

    advice = recommend(results_of(plan, lambda cell: 0.7 + lead * (cell.encoder == "deer")))

    # The parts wobble by 0.001, so the margin is 2.262 * 0.001 / 3.
    assert (advice.encoder, advice.within_noise) == ("deer", within_noise)
    assert f"{lead:+.4f} ± 0.0008" in advice.summary
    assert ("within the noise" in advice.summary) == within_noise


@pytest.mark.parametrize(("budget", "expected"), [(None, "deer"), (5, "deer"), (4, "field"), (1, None)])
def test_the_recommendation_keeps_to_the_latency_budget(plan_of, budget, expected):
    plan = plan_of(encoders=["field", "deer"], latency_ms=budget)

    advice = recommend(results_of(plan, lambda cell: 0.7 + 0.1 * (cell.encoder == "deer"), {"field": 2, "deer": 5}))

    assert advice.encoder == expected
    assert ("The fastest is field" in advice.summary) == (expected is None)


def test_a_budget_compares_only_the_models_that_fit_it(plan_of):
    plan = plan_of(encoders=["field", "deer"], backbones=["dnn", "pnn", "nfm"], latency_ms=5)
    results = results_of(plan, lambda c: 0.7 + 0.1 * ((c.encoder == "deer") != (c.backbone == "dnn")))
    costs = {
        pair: dict.fromkeys(plan.encoders, Cost(parameters=1, train_ms=1, inference_ms=1 if "dnn" in pair else 9))
        for pair in results.pairs
    }

    advice = recommend(replace(results, costs=costs))

    assert results.ranking[0].encoder == "deer"
    assert (advice.encoder, advice.backbone) == ("field", "dnn")
    assert "against the next, deer, is +0.1000" in advice.summary


def test_a_budget_is_not_met_by_models_that_were_not_timed(plan_of):
    advice = recommend(results_of(plan_of(encoders=["field", "deer"], latency_ms=5), lambda cell: 0.7))

    assert (advice.encoder, advice.summary[:23]) == (None, "No model could be timed")


def test_a_first_rank_with_a_clearly_lower_auc_is_not_called_noise(plan_of):
    plan = plan_of(encoders=["field", "deer"], backbones=["dnn", "pnn", "nfm"])

    advice = recommend(results_of(plan, lambda c: 0.7 if c.encoder == "field" else 0.6 if "nfm" in c else 0.71))

    assert (advice.encoder, advice.within_noise) == ("deer", False)
    assert "clearly higher mean AUC: 'field'" in advice.summary


def test_a_backbone_that_fails_for_every_encoder_is_left_out(plan_of):
    plan = plan_of(encoders=["field", "deer"], backbones=["dnn", "pnn"])

    results = results_of(plan, lambda c: None if c.backbone == "dnn" else 0.7 + 0.1 * (c.encoder == "deer"))

    assert [entry.mean_auc for entry in results.ranking] == pytest.approx([0.8, 0.7])
    assert (recommend(results).encoder, recommend(results).backbone) == ("deer", "pnn")


def test_trials_differ_whatever_the_given_rate(tmp_path):
    plan = Plan(load_config(write_config(tmp_path, compare={"encoders": ["field"]}, train={"encoder_rate": 3})))

    assert [plan.train(cell).encoder_rate for cell in plan.trials()] == [3, 9, 30]


def test_an_encoder_declares_the_option_that_tuning_tries(plan_of):
    plan = plan_of(encoders=["plr", "linear"])

    assert plan.candidates["plr"] == [{}, {"sigma": 0.5}, {"sigma": 5.0}]
    assert plan.candidates["linear"] == [{}, {"encoder_rate": 3}, {"encoder_rate": 10}]


def test_no_recommendation_has_only_three_keys(plan_of):
    advice = recommend(results_of(plan_of(encoders=["field"], latency_ms=5), lambda cell: 0.7))

    assert advice.to_document() == {"encoder": None, "config": None, "summary": advice.summary}
