"""The best-ranked encoder that fits the latency budget, and whether its lead means anything."""

import io
import math
from collections.abc import Iterator, Mapping
from itertools import product
from statistics import fmean
from typing import Any

from ruamel.yaml import YAML

from fieldwise.errors import listing
from training.comparison.plan import DEFAULT_SCALING, Cell
from training.comparison.results import Pair, Results, auc


def recommend(results: Results) -> dict[str, Any]:
    plan, budget = results.plan, results.plan.settings.latency_ms or math.inf
    sound = [line["encoder"] for line in results.ranking if not line["failed"]]
    datasets = list(dict.fromkeys(dataset for dataset, _ in results.pairs))
    under = {backbone: [(name, backbone) for name in datasets] for backbone in plan.backbones}
    under = {backbone: pairs for backbone, pairs in under.items() if set(pairs) <= set(results.pairs)}
    latencies = {(own, backbone): _latency(results, own, under[backbone]) for own, backbone in product(sound, under)}
    aucs = {
        (own, backbone): fmean(auc(run) or 0 for pair in under[backbone] for run in results.runs(pair, own))
        for (own, backbone), latency in latencies.items()
        if latency <= budget
    }
    if not aucs:
        return {"encoder": None, "config": None, "summary": _why_none(results, latencies)}

    best: dict[str, str] = {}  # each encoder's backbone, the best encoder first
    for own, backbone in sorted(aucs, key=lambda model: -aucs[model]):
        best.setdefault(own, backbone)
    # Ranks count models that are too slow, so where the budget rules some out, only the others are compared.
    all_fit = len(aucs) == len(latencies)
    encoder, *rivals = sound if all_fit else best
    compared = {own: results.pairs if all_fit else under[backbone] for own, backbone in best.items()}
    leads = {rival: results.lead(encoder, rival, compared[encoder], compared[rival]) for rival in rivals}
    level = [rival for rival, (lead, margin) in leads.items() if abs(lead) <= margin]

    sentences = [f"Use {encoder} under {best[encoder]}."]
    if unfit := [own for own in sound[: sound.index(encoder)] if own not in best]:
        sentences.append(f"These rank higher, but were not timed within {budget:g} ms: {listing(unfit)}.")
    if rivals:
        sentences += _about_leads(leads, level, len(plan.seeds))
    latency = latencies[encoder, best[encoder]]
    return {
        "encoder": encoder,
        "backbone": best[encoder],
        "latency_ms": latency if math.isfinite(latency) else None,
        "within_noise": bool(level),
        "level_with": level,
        "summary": " ".join(sentences),
        "config": _fragment(results, encoder, best[encoder]),
    }


def _about_leads(leads: Mapping[str, tuple[float, float]], level: list[str], seeds: int) -> Iterator[str]:
    rival, (lead, margin) = next(iter(leads.items()))
    noise = f" ± {margin:.4f}" if math.isfinite(margin) else ""
    yield f"Its validation AUC against the next, {rival}, is {lead:+.4f}{noise}."
    if ahead := [own for own, (lead, margin) in leads.items() if lead < -margin]:
        yield f"It ranks first, but these have a clearly higher mean AUC: {listing(ahead)}."
    if level:
        yield f"Its lead is within the noise against {listing(level)}."
    elif not ahead:
        yield "Every lead is beyond the noise."
    if seeds == 1:
        yield "With one seed, the noise between seeds is not counted."


def _latency(results: Results, encoder: str, pairs: list[Pair]) -> float:
    """On the slowest dataset. A model that could not be timed fits no budget."""
    return max(results.costs[pair].get(encoder, {}).get("inference_ms", math.inf) for pair in pairs)


def _why_none(results: Results, latencies: Mapping[tuple[str, str], float]) -> str:
    if not latencies:
        return "Every encoder or every backbone has a failed run, so none is recommended."
    settings, ((encoder, backbone), least) = results.plan.settings, min(latencies.items(), key=lambda own: own[1])
    if math.isinf(least):
        return "No model could be timed, so none is known to fit `compare.latency_ms`."
    return (
        f"No encoder scores {settings.latency_rows:,} rows within {settings.latency_ms:g} ms. "
        f"The fastest is {encoder} under {backbone}, at {least:.3g} ms."
    )


def _fragment(results: Results, encoder: str, backbone: str) -> str:
    plan = results.plan
    cell = Cell(next(iter(plan.datasets)), encoder, backbone, plan.scalings[0], plan.seeds[0], results.winners[encoder])
    keys = {"encoder", "backbone"} | (set() if cell.scaling == DEFAULT_SCALING else {"scaling"})
    fragment = {"model": plan.model(cell).model_dump(mode="json", include=keys)}
    if rate := plan.candidates[encoder][cell.candidate].get("encoder_rate"):
        fragment["train"] = {"encoder_rate": rate}
    writer, text = YAML(typ="safe", pure=True), io.StringIO()
    writer.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    writer.dump(fragment, text)
    return text.getvalue()
