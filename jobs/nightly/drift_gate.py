"""The gate `drift`: whether a new day's fields still look like the rows that the current model was trained on."""

import logging
from datetime import date

from fieldwise.data.field_plan import FieldPlan
from fieldwise.gates.names import Gate
from fieldwise.stats.statistics import Statistics
from fieldwise.store import layout
from fieldwise.store.stages import Stage
from fieldwise.store.verdicts import read_verdict
from jobs.audits.drift import check_drift
from jobs.gates.incumbent import Incumbent
from jobs.gates.verdicts import GateResult
from jobs.nightly.days import SourceDays
from jobs.workspace import Workspace

log = logging.getLogger(__name__)


def judge_drift(
    workspace: Workspace, source: SourceDays, day: date, incumbent: Incumbent, fields: FieldPlan | Statistics
) -> list[GateResult]:
    """Compare one day with the incumbent's statistics. There is no verdict if no field can be compared."""
    config = workspace.config
    bundle = incumbent.bundle
    if bundle is None:
        return []
    names = _shared_fields(bundle.statistics, fields)
    if not names:
        return []
    inputs = (bundle.id, source.fingerprint([day]), names, config.drift.model_dump(exclude_unset=True))
    stage = Stage(config.output, layout.DRIFT, *inputs)
    folder = stage.first_finished()
    if folder is None:
        log.info("Checking %s for drift", day)
        rows = source.rows_of([day])
        folder = check_drift(rows, workspace.snapshot, bundle, incumbent.samples, names, config.drift, stage)
    return [GateResult.of(Gate.DRIFT, read_verdict(folder)).about(str(day))]


def _shared_fields(old: Statistics, new: FieldPlan | Statistics) -> list[str]:
    """Return the fields that both models have. One that is retired, or that changes its kind, may drift freely."""
    names = []
    for kind in old.kinds:
        new_fields = new.of_kind(kind)
        names += [name for name in old.of_kind(kind) if name in new_fields]
    return names
