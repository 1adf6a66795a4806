"""The parity audit as a stage: compare a bundle with the model that it came from, and write the run's report."""

import logging

from fieldwise.errors import InputError
from fieldwise.serving.bundle import Bundle
from fieldwise.shards.table import Shards
from fieldwise.store import layout, storage
from fieldwise.store.manifests import is_finished
from fieldwise.store.stages import Stage
from fieldwise.store.verdicts import Verdict, read_verdict, store_verdict

REPORT = "report.html"

log = logging.getLogger(__name__)


class ParityAudit(Verdict):
    """The verdict on a bundle, and where the run's report is."""

    report: str


def ensure_parity_audit(output: str, bundle: Bundle, shards: Shards | None = None) -> ParityAudit:
    """Reuse the bundle's stored audit. If there is none, or any stored one failed, audit it again.

    Give `shards` if they may have moved since the model was trained on them.
    """
    earlier = [_read_audit(folder) for folder in _stage(output, bundle).finished()]
    if earlier and all(audit.passed for audit in earlier):
        return earlier[0]
    return run_parity_audit(output, bundle, shards)


def run_parity_audit(output: str, bundle: Bundle, shards: Shards | None = None) -> ParityAudit:
    """Audit the bundle whatever earlier audits found, and store the verdict beside the run's report."""
    # These load torch, Great Expectations and plotly, which a reused audit does not need.
    from expectations.parity import judge_parity
    from fieldwise.serving.scorer import Scorer
    from jobs.report.run import render_run
    from training.export.audit import compare_bundle
    from training.export.tabulation import tabulate
    from training.stored_model import StoredModel

    stored = StoredModel(output, layout.resolve(output, bundle.trained), shards)
    if not is_finished(stored.folder):
        raise InputError(f"{bundle.folder} came from the model {stored.folder}, which is not there. Check `output`.")
    log.info("Auditing the bundle")
    scorer = Scorer(bundle)
    with _stage(output, bundle).attempt() as folder:
        model = stored.load()
        reference = model
        if tabulation := bundle.manifest.tabulation:
            # The export has already measured the tables against the exact model.
            reference = tabulate(model, bundle.statistics, tabulation.points)
        comparisons = compare_bundle(scorer, reference, stored.shards)
        verdict = judge_parity(comparisons, len(scorer.fields) + 1, folder)
        storage.write_bytes(f"{folder}/{REPORT}", render_run(stored, model, bundle, verdict).encode())
        store_verdict(folder, verdict)
    return _read_audit(folder)


def _stage(output: str, bundle: Bundle) -> Stage:
    return Stage(output, layout.AUDITS, bundle.id)


def _read_audit(folder: str) -> ParityAudit:
    return ParityAudit(**dict(read_verdict(folder)), report=f"{folder}/{REPORT}")
