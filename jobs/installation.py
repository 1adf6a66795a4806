"""The checks behind `fieldwise doctor`.

Each `check_` function returns a line on what it found, or raises an `InputError` with the remedy. Each imports what
it checks, so that one missing library fails only one check.
"""

import os
import re
import subprocess
from importlib import import_module
from importlib.metadata import version

from fieldwise.config.settings import TrainSettings
from fieldwise.errors import InputError
from fieldwise.store import s3

_JAVA_VERSION = re.compile(r'version "(?P<full>(?P<major>\d+)[^"]*)"')


def check_package(name: str, extra: str, module: str | None = None) -> str:
    """Import a package that comes with one of Fieldwise's extras. `module` is its import name, if that differs."""
    try:
        import_module(module or name)
    except ImportError as error:
        raise InputError(f"{name} does not import ({error}). Install Fieldwise with its `{extra}` extra.") from None
    return version(name)


def check_java() -> str:
    from pipelines.spark.jars import OLDEST_JAVA, find_java

    java = find_java()
    banner = subprocess.run([java, "-version"], capture_output=True, text=True).stderr
    match = _JAVA_VERSION.search(banner)
    remedy = f"Install Java {OLDEST_JAVA} or later, and name its folder in JAVA_HOME."
    if match is None:
        raise InputError(f"{java} is not working. {remedy}")
    if int(match["major"]) < OLDEST_JAVA:
        raise InputError(f"{java} is version {match['full']}. {remedy}")
    return f"{match['full']}, at {java}"


def check_jars(uses_s3: bool, fetch: bool) -> str:
    from pipelines.spark.jars import S3_JARS, delta_artifacts, jar_folder

    jars = list(delta_artifacts())
    if uses_s3:
        jars += S3_JARS
    if fetch:
        for jar in jars:
            jar.fetched()
    missing = [jar.path.name for jar in jars if not jar.path.is_file()]
    if missing:
        raise InputError(
            f"{jar_folder()} lacks {', '.join(missing)}. The first Spark job fetches them, as does --fetch. Where "
            "nothing can be downloaded, copy that folder from another machine, or name it in FIELDWISE_JARS."
        )
    names = ", ".join(jar.path.name for jar in jars)
    return f"{names}, in {jar_folder()}"


def check_caches() -> str:
    from encoders.ops.kernels.caches import prepare_caches

    prepare_caches()
    return "writable"


def trains_on_local_gpu(train: TrainSettings | None) -> bool:
    """Return whether training would take a GPU of this machine. `device: auto` takes one if there is one."""
    if train is not None and train.launcher != "local":
        return False
    device = train.device if train else "auto"
    if device == "cuda":
        return True
    try:
        from training.engines.devices import count_gpus
    except ImportError:  # the check of PyTorch reports that
        return False
    return count_gpus(device) > 0


def check_gpus() -> str:
    import torch

    from jobs.launch.probe import probe_this_host
    from training.engines.devices import count_gpus

    count = count_gpus("auto")
    if count == 0:
        hint = "Check the driver with nvidia-smi" if torch.version.cuda else "This PyTorch was built without CUDA"
        if "CUDA_VISIBLE_DEVICES" in os.environ:
            hint += ", and CUDA_VISIBLE_DEVICES"
        raise InputError(f"None was found, so training uses the CPU. {hint}.")
    probe_this_host("cuda", count)
    return f"{count} x {torch.cuda.get_device_name()}, CUDA {torch.version.cuda}"


def check_horovod(train: TrainSettings | None) -> str:
    """Check the build for the config's ranks, or else for a rank on each GPU."""
    from training.engines.devices import count_gpus
    from training.engines.horovod import check_build, describe_build

    if train is None:
        check_build(gpu_ranks=count_gpus("auto"))
    else:
        check_build(gpu_ranks=train.workers if count_gpus(train.device) else 0)
    return describe_build()


def check_petastorm() -> str:
    from training.data.readers import load_reader

    load_reader("petastorm")
    return version("petastorm")


def check_s3() -> str:
    s3.find_credentials()
    return f"s3fs {check_package('s3fs', extra='s3')}, with credentials"
