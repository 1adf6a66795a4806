"""`fieldwise audit`"""

from typing import Any

from fieldwise.serving.bundle import Bundle
from fieldwise.shards.table import Shards
from jobs.audits.parity import ensure_parity_audit, run_parity_audit
from jobs.gates.verdicts import describe_verdict
from jobs.workspace import Workspace


def audit_bundle(output: str, bundle: Bundle, reuse: bool, shards: Shards | None = None) -> dict[str, Any]:
    # TRANSITIONAL
    return (ensure_parity_audit if reuse else run_parity_audit)(output, bundle, shards).to_document()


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
