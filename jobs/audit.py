"""`fieldwise audit`"""

import logging
from dataclasses import asdict
from typing import Any

from fieldwise import storage
from fieldwise.bundle import Bundle
from fieldwise.errors import InputError
from fieldwise.shards import Shards
from fieldwise.stages import MANIFEST, Stage, current_bundle, read_manifest, relative, resolve, write_manifest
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
    verdict = {key: value for key, value in read_manifest(folder).items() if key != "format_version"}
    return verdict | {"data_docs": resolve(output, verdict["data_docs"]), "report": f"{folder}/{REPORT}"}


def _audit(stage: Stage, output: str, bundle: Bundle, shards: Shards | None) -> str:
    from expectations.parity import judge_parity
    from fieldwise.scorer import Scorer
    from jobs.report import render_run
    from training.audit import compare_bundle
    from training.runs import StoredModel

    model = StoredModel(output, resolve(output, bundle.description["trained"]), shards)
    if not storage.exists(f"{model.folder}/{MANIFEST}"):
        raise InputError(f"{bundle.folder} came from the model {model.folder}, which is not there. Check `output`.")
    log.info("Auditing the bundle")
    scorer = Scorer(bundle)
    with stage.attempt() as folder:
        lines = compare_bundle(scorer, model.load(), model.shards)
        verdict = judge_parity(lines, len(scorer.fields) + 1, folder)
        storage.write_bytes(f"{folder}/{REPORT}", render_run(model, bundle, verdict).encode())
        write_manifest(folder, asdict(verdict) | {"data_docs": relative(output, verdict.data_docs)})
    return folder


def run(workspace: Workspace, bundle: str | None = None) -> dict[str, Any]:
    output = workspace.config.output
    return audit_bundle(output, Bundle.read(bundle or current_bundle(output)), reuse=False)


def describe(result: dict[str, Any]) -> str:
    verdict = f"Audit:  {'passed' if result['passed'] else 'FAILED'} on {result['rows_checked']:,} rows"
    causes = [f"        {name}: {cause}" for name, cause in list(result["causes"].items())[:20]]
    return "\n".join([verdict, *causes, f"Report: {result['report']}"])
