"""`fieldwise audit`: check a bundle against the trained model, or a serving log against the bundle."""

from fieldwise.audit.log_results import LogAudit
from jobs.audits.parity import ParityAudit, run_parity_audit
from jobs.gates.verdicts import describe_verdict
from jobs.workspace import Workspace

PRINTED_EXAMPLES = 3


def run(workspace: Workspace, bundle: str | None = None, serving_log: str | None = None) -> ParityAudit | LogAudit:
    audited = workspace.bundle(bundle)
    if serving_log is None:
        return run_parity_audit(workspace.config.output, audited)
    from jobs.audits.serving_log import audit_serving_log  # loads PySpark, which the parity audit does not need

    return audit_serving_log(workspace, audited, serving_log)


def describe(audit: ParityAudit | LogAudit) -> str:
    lines = describe_verdict("Audit", audit)
    if isinstance(audit, ParityAudit):
        lines.append(f"Report: {audit.report}")
    else:
        lines += _describe_log_details(audit)
    return "\n".join(lines)


def _describe_log_details(audit: LogAudit) -> list[str]:
    lines = [
        f"        such as {finding.field}: {finding.examples[0].to_document()}"
        for finding in audit.findings[:PRINTED_EXAMPLES]
        if finding.examples
    ]
    checked = ", ".join(f"{view} {count:,}" for view, count in audit.checked.items())
    lines.append(f"Columns checked: {checked or 'none'}")
    lines.append(f"Docs:   {audit.data_docs}")
    return lines
