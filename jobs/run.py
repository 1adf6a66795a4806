"""`fieldwise run`"""

from typing import Any

from fieldwise.stages import publish
from jobs import audit, export, train
from jobs.workspace import Workspace


def run(workspace: Workspace, shards: str | None = None) -> dict[str, Any] | None:
    if not (model := train.ensure_model(workspace, shards)):
        return None
    output, bundle = workspace.config.output, export.ensure_bundle(model, workspace.config.export)
    verdict = audit.audit_bundle(output, bundle, reuse=True, shards=model.shards)
    if verdict["passed"]:
        publish(output, bundle.folder, verdict["report"])
    return train.summarise(model) | verdict | {"bundle": bundle.folder}


def describe(result: dict[str, Any]) -> str:
    state = "published" if result["passed"] else "not published"
    return "\n".join([train.describe(result), audit.describe(result), f"{export.describe(result)} ({state})"])
