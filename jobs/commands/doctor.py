"""`fieldwise doctor`"""

import os
import platform
import re
import subprocess
from collections.abc import Callable
from importlib import import_module
from importlib.metadata import version
from typing import Any

from fieldwise.config.loading import Config, load_config
from fieldwise.errors import FieldwiseError, InputError
from fieldwise.store import s3


def run(config: str | None = None, overrides: list[str] | None = None, fetch: bool = False) -> dict[str, Any]:
    settings = load_config(config, overrides or ()) if config else None
    uses_s3 = bool(settings and settings.uses_s3)
    probes: dict[str, Callable[[], str]] = {
        "Python": platform.python_version,
        "Java": _java,
        "Spark": lambda: _package("pyspark", "spark"),
        "Delta": lambda: _package("delta-spark", "spark", module="delta"),
        "Jars": lambda: _jars(uses_s3, fetch),
        "PyTorch": lambda: _package("torch", "train"),
        "Caches": _caches,
        "Export": lambda: _package("onnxscript", "train"),
        "Audit": lambda: _package("great-expectations", "spark", module="great_expectations"),
        "Reports": lambda: _package("plotly", "spark"),
        "GPU": _gpu,
        "Horovod": lambda: _horovod(settings),
        "Petastorm": _petastorm,
    } | ({"S3": _s3} if uses_s3 else {})
    optional = _optional(settings)
    checks = [{"name": name, "needed": name not in optional} | _outcome(probe) for name, probe in probes.items()]
    ready = all(check["ok"] or not check["needed"] for check in checks)
    return {"ready": ready, "checks": checks} | ({} if ready or not settings else {"exit_code": InputError.exit_code})


def _optional(config: Config | None) -> set[str]:
    train = config and config.train
    device = train.device if train else "auto"
    trains_here = not train or train.launcher == "local"
    needed = {
        "GPU": trains_here and (device == "cuda" or _has_gpu(device)),  # `auto` takes a GPU that is there
        "Horovod": train and train.engine == "horovod",
        "Petastorm": train and train.reader == "petastorm",
    }
    return {name for name, is_needed in needed.items() if not is_needed}


def _outcome(probe: Callable[[], str]) -> dict[str, Any]:
    try:
        return {"ok": True, "found": probe(), "remedy": None}
    except FieldwiseError as error:
        return {"ok": False, "found": None, "remedy": str(error)}
    except Exception as error:  # a broken install can raise anything
        return {"ok": False, "found": None, "remedy": f"{error}. Install Fieldwise with its `all` extra."}


def _package(name: str, extra: str, module: str | None = None) -> str:
    try:
        import_module(module or name)
    except ImportError as error:
        raise InputError(f"{name} does not import ({error}). Install Fieldwise with its `{extra}` extra.") from None
    return version(name)


def _java() -> str:
    from pipelines.spark.jars import OLDEST_JAVA, find_java

    java = find_java()
    found = re.search(
        r'version "((\d+)[^"]*)"', subprocess.run([java, "-version"], capture_output=True, text=True).stderr
    )
    if not found or int(found[2]) < OLDEST_JAVA:
        raise InputError(
            f"{java} is {f'version {found[1]}' if found else 'not working'}. Install Java {OLDEST_JAVA} or later, "
            "and name its folder in JAVA_HOME."
        )
    return f"{found[1]}, at {java}"


def _jars(uses_s3: bool, fetch: bool) -> str:
    from pipelines.spark.jars import S3_JARS, delta_artifacts, jar_folder

    jars = [*delta_artifacts(), *(S3_JARS if uses_s3 else ())]
    for jar in jars if fetch else ():
        jar.fetched()
    if absent := [jar.path.name for jar in jars if not jar.path.is_file()]:
        raise InputError(
            f"{jar_folder()} lacks {', '.join(absent)}. The first Spark job fetches them, as does --fetch. Where "
            "nothing can be downloaded, copy that folder from another machine, or name it in FIELDWISE_JARS."
        )
    return f"{', '.join(jar.path.name for jar in jars)}, in {jar_folder()}"


def _gpu() -> str:
    import torch

    from jobs.launch.probe import probe_this_host
    from training.engines.devices import count_gpus

    if not (count := count_gpus("auto")):
        cause = "Check the driver with nvidia-smi" if torch.version.cuda else "This PyTorch was built without CUDA"
        hidden = ", and CUDA_VISIBLE_DEVICES" if "CUDA_VISIBLE_DEVICES" in os.environ else ""
        raise InputError(f"None was found, so training uses the CPU. {cause}{hidden}.")
    probe_this_host("cuda", count)
    return f"{count} x {torch.cuda.get_device_name()}, CUDA {torch.version.cuda}"


def _horovod(config: Config | None) -> str:
    from training.engines.devices import count_gpus
    from training.engines.horovod import check_build, describe_build

    train = config.train if config else None
    gpus = count_gpus(train.device if train else "auto")
    check_build(gpu_ranks=train.workers if train and gpus else gpus)
    return describe_build()


def _caches() -> str:
    from encoders.ops.kernels.caches import prepare_caches

    prepare_caches()
    return "writable"


def _has_gpu(wanted: str) -> bool:
    try:
        from training.engines.devices import count_gpus
    except ImportError:  # the line on PyTorch says so
        return False
    return count_gpus(wanted) > 0


def _petastorm() -> str:
    from training.data.readers import load_reader

    load_reader("petastorm")
    return version("petastorm")


def _s3() -> str:
    s3.find_credentials()
    return f"s3fs {_package('s3fs', 's3')}, with credentials"


def describe(result: dict[str, Any]) -> str:
    lines = [
        f"{own['name']:11}{'ok' if own['ok'] else 'MISSING' if own['needed'] else 'optional':10}"
        f"{own['found'] or own['remedy']}"
        for own in result["checks"]
    ]
    return "\n".join([*lines, "Ready." if result["ready"] else "Not ready."])
