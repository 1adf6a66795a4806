"""The best-ranked encoder that fits the latency budget, and whether its lead means anything."""

import io
import math
from statistics import fmean
from typing import Any

from ruamel.yaml import YAML

from fieldwise.errors import listing
from training.comparison.plan import DEFAULT_SCALING, Cell
from training.comparison.results import Results, auc


def recommend(results: Results) -> dict[str, Any]:
    settings, plan = results.plan.settings, results.plan
    sound = [line["encoder"] for line in results.ranking if not line["failed"]]
    fitting = {
        encoder: [own for own in plan.backbones if _latency(results, encoder, own) <= (settings.latency_ms or math.inf)]
        for encoder in sound
    }
    if not (eligible := [encoder for encoder in sound if fitting[encoder]]):
        return {"encoder": None, "config": None, "summary": _why_none(results, sound)}

    encoder, *rivals = eligible
    backbone = max(
        fitting[encoder],
        key=lambda own: fmean(auc(run) or 0 for name in plan.datasets for run in results.runs((name, own), encoder)),
    )
    leads = {rival: results.lead(encoder, rival, list(plan.backbones)) for rival in rivals}
    level = [rival for rival, (lead, margin) in leads.items() if lead <= margin]

    sentences = [f"Use {encoder} under {backbone}."]
    if faster_than := sound[: sound.index(encoder)]:
        sentences.append(f"These rank higher, but take over {settings.latency_ms:g} ms: {listing(faster_than)}.")
    if rivals:
        lead, margin = leads[rivals[0]]
        noise = f" ± {margin:.4f}" if math.isfinite(margin) else ""
        sentences.append(f"Its validation AUC against the next, {rivals[0]}, is {lead:+.4f}{noise}.")
        sentences.append(
            f"Its lead is within the noise against {listing(level)}." if level else "Every lead is beyond the noise."
        )
        if len(plan.seeds) == 1:
            sentences.append("With one seed, the noise between seeds is not counted.")
    latency = _latency(results, encoder, backbone)
    return {
        "encoder": encoder,
        "backbone": backbone,
        "latency_ms": latency if math.isfinite(latency) else None,
        "within_noise": bool(level),
        "level_with": level,
        "summary": " ".join(sentences),
        "config": _fragment(results, encoder, backbone),
    }


def _latency(results: Results, encoder: str, backbone: str) -> float:
    """On the slowest dataset. A model that could not be timed fits no budget."""
    timed = (results.costs[dataset, backbone].get(encoder, {}) for dataset in results.plan.datasets)
    return max(costs.get("inference_ms", math.inf) for costs in timed)


def _why_none(results: Results, sound: list[str]) -> str:
    if not sound:
        return "Every encoder has a failed run, so none is recommended."
    settings = results.plan.settings
    least, encoder, backbone = min((_latency(results, e, b), e, b) for e in sound for b in results.plan.backbones)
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
