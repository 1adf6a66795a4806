"""`fieldwise audit`"""

import logging
from typing import Any

from fieldwise.errors import InputError
from fieldwise.serving.bundle import Bundle
from fieldwise.shards.table import Shards
from fieldwise.store import storage
from fieldwise.store.stages import MANIFEST, Stage, read_manifest, resolve
from jobs.gates.verdicts import describe_verdict, read_verdict, store_verdict
from jobs.workspace import Workspace

FORMAT_VERSION = 1
REPORT = "report.html"

log = logging.getLogger(__name__)


def audit_bundle(output: str, bundle: Bundle, reuse: bool, shards: Shards | None = None) -> dict[str, Any]:
    """The verdict and the report's path. With `reuse`, a bundle that passed every audit is not tried again."""
    stage = Stage(output, "audits", FORMAT_VERSION, bundle.id)
    earlier = stage.finished()
    folder = (
        earlier[0]
        if reuse and earlier and all(read_manifest(f)["passed"] for f in earlier)
        else _audit(stage, output, bundle, shards)
    )
    return read_verdict(folder) | {"report": f"{folder}/{REPORT}"}


def _audit(stage: Stage, output: str, bundle: Bundle, shards: Shards | None) -> str:
    from expectations.parity import judge_parity
    from fieldwise.serving.scorer import Scorer
    from jobs.report.run import render_run
    from training.export.audit import compare_bundle
    from training.export.tabulation import tabulate
    from training.runs import StoredModel

    model = StoredModel(output, resolve(output, bundle.description["trained"]), shards)
    if not storage.exists(f"{model.folder}/{MANIFEST}"):
        raise InputError(f"{bundle.folder} came from the model {model.folder}, which is not there. Check `output`.")
    log.info("Auditing the bundle")
    scorer = Scorer(bundle)
    with stage.attempt() as folder:
        trained = as_trained = model.load()
        if tabulation := bundle.description["tabulation"]:  # export has measured the tables against the model
            trained = tabulate(trained, bundle.statistics, tabulation["points"])
        lines = compare_bundle(scorer, trained, model.shards)
        verdict = judge_parity(lines, len(scorer.fields) + 1, folder)
        storage.write_bytes(f"{folder}/{REPORT}", render_run(model, as_trained, bundle, verdict).encode())
        store_verdict(folder, verdict)
    return folder


def run(workspace: Workspace, bundle: str | None = None, serving_log: str | None = None) -> dict[str, Any]:
    model = workspace.bundle(bundle)
    if serving_log is None:
        return audit_bundle(workspace.config.output, model, reuse=False)
    from jobs.audits.serving_log import audit_serving_log

    return audit_serving_log(workspace, model, serving_log)


def describe(result: dict[str, Any]) -> str:
    lines = describe_verdict("Audit", result)
    if "report" in result:
        return "\n".join([*lines, f"Report: {result['report']}"])
    for finding in result["findings"][:3]:
        lines += [f"        such as {finding['field']}: {example}" for example in finding["examples"][:1]]
    checked = ", ".join(f"{view} {count:,}" for view, count in result["checked"].items())
    return "\n".join([*lines, f"Columns checked: {checked or 'none'}", f"Docs:   {result['data_docs']}"])
