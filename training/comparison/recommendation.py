"""Recommend the best-ranked encoder that fits the latency budget, and say whether its lead means anything."""

import io
import math
from collections.abc import Mapping, Sequence
from itertools import product
from statistics import fmean
from typing import NamedTuple

from ruamel.yaml import YAML

from fieldwise.errors import listing
from training.comparison.options import ENCODER_RATE
from training.comparison.outcomes import valid_auc
from training.comparison.plan import DEFAULT_SCALING, Pair
from training.comparison.results import Lead, Results
from training.comparison.summary import NoRecommendation, Recommendation


class _Model(NamedTuple):
    """An encoder under one backbone, on all datasets."""

    encoder: str
    backbone: str
    pairs: list[Pair]
    mean_auc: float
    latency_ms: float  # on the slowest dataset; infinite if it could not be timed, so that it fits no budget


def recommend(results: Results) -> Recommendation | NoRecommendation:
    budget = results.plan.settings.latency_ms or math.inf
    ranked = [entry.encoder for entry in results.ranking if not entry.failed]
    models = _models_of(results, ranked)
    fast_enough = [model for model in models if model.latency_ms <= budget]
    if not fast_enough:
        return NoRecommendation(summary=_why_none(results, models))

    best_models = _best_model_of_each_encoder(fast_enough)
    if len(fast_enough) == len(models):
        encoder, *rivals = ranked
        leads = {rival: results.lead(encoder, results.pairs, rival, results.pairs) for rival in rivals}
    else:
        # The ranks also count models that are too slow. So each encoder's best model within the budget decides.
        encoder, *rivals = best_models
        pairs = best_models[encoder].pairs
        leads = {rival: results.lead(encoder, pairs, rival, best_models[rival].pairs) for rival in rivals}
    chosen = best_models[encoder]
    level_with = [rival for rival, lead in leads.items() if lead.is_noise]

    sentences = [f"Use {encoder} under {chosen.backbone}."]
    ranked_higher = ranked[: ranked.index(encoder)]
    if too_slow := [other for other in ranked_higher if other not in best_models]:
        sentences.append(f"These rank higher, but were not timed within {budget:g} ms: {listing(too_slow)}.")
    if leads:
        sentences += _describe_leads(leads, level_with, len(results.plan.seeds))
    return Recommendation(
        encoder=encoder,
        backbone=chosen.backbone,
        latency_ms=chosen.latency_ms if math.isfinite(chosen.latency_ms) else None,
        within_noise=bool(level_with),
        level_with=level_with,
        summary=" ".join(sentences),
        config=_config_fragment(results, chosen),
    )


def _models_of(results: Results, encoders: Sequence[str]) -> list[_Model]:
    """Combine the encoders with each backbone that was ranked on every dataset."""
    datasets = list(dict.fromkeys(pair.dataset for pair in results.pairs))
    models = []
    for encoder, backbone in product(encoders, results.plan.backbones):
        pairs = [Pair(dataset, backbone) for dataset in datasets]
        if all(pair in results.pairs for pair in pairs):
            mean_auc = fmean(valid_auc(run) or 0 for pair in pairs for run in results.runs(pair, encoder))
            latency = max(_latency(results, pair, encoder) for pair in pairs)
            models.append(_Model(encoder, backbone, pairs, mean_auc, latency))
    return models


def _latency(results: Results, pair: Pair, encoder: str) -> float:
    cost = results.costs[pair].get(encoder)
    return cost.inference_ms if cost else math.inf


def _best_model_of_each_encoder(models: Sequence[_Model]) -> dict[str, _Model]:
    """The encoder with the highest AUC comes first."""
    best: dict[str, _Model] = {}
    for model in sorted(models, key=lambda model: -model.mean_auc):
        best.setdefault(model.encoder, model)
    return best


def _describe_leads(leads: Mapping[str, Lead], level_with: Sequence[str], seeds: int) -> list[str]:
    runner_up = next(iter(leads))
    nearest = leads[runner_up]
    margin = f" ± {nearest.margin:.4f}" if math.isfinite(nearest.margin) else ""
    sentences = [f"Its validation AUC against the next, {runner_up}, is {nearest.value:+.4f}{margin}."]
    clearly_ahead = [rival for rival, lead in leads.items() if lead.value < -lead.margin]
    if clearly_ahead:
        sentences.append(f"It ranks first, but these have a clearly higher mean AUC: {listing(clearly_ahead)}.")
    if level_with:
        sentences.append(f"Its lead is within the noise against {listing(level_with)}.")
    if not clearly_ahead and not level_with:
        sentences.append("Every lead is beyond the noise.")
    if seeds == 1:
        sentences.append("With one seed, the noise between seeds is not counted.")
    return sentences


def _why_none(results: Results, models: Sequence[_Model]) -> str:
    if not models:
        return "Every encoder or every backbone has a failed run, so none is recommended."
    fastest = min(models, key=lambda model: model.latency_ms)
    if math.isinf(fastest.latency_ms):
        return "No model could be timed, so none is known to fit `compare.latency_ms`."
    settings = results.plan.settings
    return (
        f"No encoder scores {settings.latency_rows:,} rows within {settings.latency_ms:g} ms. "
        f"The fastest is {fastest.encoder} under {fastest.backbone}, at {fastest.latency_ms:.3g} ms."
    )


def _config_fragment(results: Results, model: _Model) -> str:
    """Write the YAML that makes a config train this model as it was ranked."""
    plan = results.plan
    first_pair = Pair(next(iter(plan.datasets)), model.backbone)
    cell = plan.first_cell(first_pair, model.encoder, results.winners)
    model_keys = {"encoder", "backbone"}
    if cell.scaling != DEFAULT_SCALING:
        model_keys.add("scaling")
    fragment = {"model": plan.model(cell).model_dump(mode="json", include=model_keys)}
    if rate := plan.options(cell).get(ENCODER_RATE):
        fragment["train"] = {ENCODER_RATE: rate}

    writer = YAML(typ="safe", pure=True)
    writer.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    text = io.StringIO()
    writer.dump(fragment, text)
    return text.getvalue()
