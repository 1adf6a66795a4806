"""`fieldwise doctor`: check that this machine has what a job needs."""

import platform
from collections.abc import Callable

from fieldwise.config.loading import load_config
from fieldwise.config.run_config import Config
from fieldwise.errors import FieldwiseError, InputError
from fieldwise.store.records import Record, omitted_if_none
from jobs import installation


class Check(Record):
    name: str
    needed: bool  # false if the job can do without it
    ok: bool
    found: str | None  # what is installed, if the check passed
    remedy: str | None  # what to do, if it failed


class DoctorResult(Record):
    ready: bool
    checks: list[Check]
    exit_code: int | None = omitted_if_none()  # only a config that cannot run makes the command fail


def run(config: str | None = None, overrides: list[str] | None = None, fetch: bool = False) -> DoctorResult:
    """Check for the needs of `config`, or for the default ones. With `fetch`, download Spark's missing jars."""
    loaded = load_config(config, overrides or ()) if config else None
    checks = _run_checks(loaded, fetch)
    ready = all(check.ok for check in checks if check.needed)
    if loaded is not None and not ready:
        return DoctorResult(ready=ready, checks=checks, exit_code=InputError.exit_code)
    return DoctorResult(ready=ready, checks=checks)


def _run_checks(config: Config | None, fetch: bool) -> list[Check]:
    train = config.train if config else None
    uses_s3 = config is not None and config.uses_s3
    uses_horovod = train is not None and train.engine == "horovod"
    uses_petastorm = train is not None and train.reader == "petastorm"
    checks = [
        _check("Python", platform.python_version),
        _check("Java", installation.check_java),
        _check("Spark", lambda: installation.check_package("pyspark", extra="spark")),
        _check("Delta", lambda: installation.check_package("delta-spark", extra="spark", module="delta")),
        _check("Jars", lambda: installation.check_jars(uses_s3, fetch)),
        _check("PyTorch", lambda: installation.check_package("torch", extra="train")),
        _check("Caches", installation.check_caches),
        _check("Export", lambda: installation.check_package("onnxscript", extra="train")),
        _check("Audit", lambda: installation.check_package("great-expectations", "spark", "great_expectations")),
        _check("Reports", lambda: installation.check_package("plotly", extra="spark")),
        _check("GPU", installation.check_gpus, needed=installation.trains_on_local_gpu(train)),
        _check("Horovod", lambda: installation.check_horovod(train), needed=uses_horovod),
        _check("Petastorm", installation.check_petastorm, needed=uses_petastorm),
    ]
    if uses_s3:
        checks.append(_check("S3", installation.check_s3))
    return checks


def _check(name: str, probe: Callable[[], str], needed: bool = True) -> Check:
    try:
        return Check(name=name, needed=needed, ok=True, found=probe(), remedy=None)
    except FieldwiseError as error:
        remedy = str(error)
    except Exception as error:  # a broken install can raise anything
        remedy = f"{error}. Install Fieldwise with its `all` extra."
    return Check(name=name, needed=needed, ok=False, found=None, remedy=remedy)


def describe(result: DoctorResult) -> str:
    lines = [f"{check.name:11}{_status(check):10}{check.found or check.remedy}" for check in result.checks]
    lines.append("Ready." if result.ready else "Not ready.")
    return "\n".join(lines)


def _status(check: Check) -> str:
    if check.ok:
        return "ok"
    return "MISSING" if check.needed else "optional"
