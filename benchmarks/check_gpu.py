"""Check a GPU host within 8 minutes: the CUDA tests, a real training run with its export, and the benchmarks.

It needs no Java and no network. It imports only Python's own modules, since its first step installs the kit's wheels.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.timing import FIGURE, print_lines

ROOT = Path(__file__).parents[1]
WHEELS, SHARDS_ARCHIVE = "wheels", "santander.tar.gz"
# The small libraries that an image with PyTorch, ONNX and the scientific stack tends to lack.
LIBRARIES = (
    *("annotated-types", "pydantic", "pydantic-core", "typing-extensions", "typing-inspection"),
    *("execnet", "pytest-timeout", "pytest-xdist"),
    *("mmh3", "rtdl-num-embeddings", "ruamel.yaml", "safetensors", "tensorboardX", "xxhash"),
)
GPU_TESTS = ("tests/encoders/test_contract.py", "tests/encoders/test_kernels.py", "tests/training/test_on_device.py")
REHEARSAL_SLOWDOWN = 4  # compiling takes a CPU as long for few rows as for many


class Step(NamedTuple):
    name: str
    arguments: list[str]  # of `python -m`
    seconds: int  # time that a step leaves over goes to the next


def plan_steps(device: str, kit: Path, scratch: Path) -> list[Step]:
    install = ["pip", "install", "--quiet", "--disable-pip-version-check", "--no-index", "--no-deps", "--no-compile"]
    install += [f"--find-links={kit / WHEELS}", f"--target={scratch / 'site'}", *LIBRARIES]
    tests = ["pytest", "--quiet", "--tb=short", "-p", "no:cacheprovider", *GPU_TESTS]
    training = ["benchmarks.tuned_path", str(scratch / "shards"), f"--device={device}"]
    if device == "cuda":
        tests += ["-k", "cuda or triton", f"--numprocesses={min(os.cpu_count() or 1, 8)}"]
        training += ["--least-auc=0.83"]
        sizes = ["--device=cuda", "--rows=8192", "--fields=512"]
        feeding = ["--device=cuda", "--rows=262144", "--repeats=16"]
    else:
        tests += ["-k", "cuda or (learns_on and knots) or (triton and counting_edges)"]
        training += ["--epochs=1", "--least-auc=0.75"]
        sizes = ["--device=cpu", "--rows=256", "--fields=16", "--rounds=1"]
        feeding = ["--device=cpu", "--rows=8192", "--repeats=2", "--fields=8", "--rounds=1"]
    return [
        Step("Installing the kit", install, 15),
        Step("The CUDA tests", tests, 130),
        Step("Training and export", training, 95),
        Step("Training from shards", ["benchmarks.feeding", *feeding], 100),
        Step("PLE-B", ["benchmarks.encoder", *sizes], 40),
        Step("PLE-B on sparse fields", ["benchmarks.encoder", *sizes, "--kinds", "mostly_zero"], 30),
        Step("Steps", ["benchmarks.steps", *sizes, "--encoders", "knots", "deer", "autodis", "periodic"], 55),
    ]


def run_step(step: Step, seconds: float, scratch: Path) -> tuple[str, str]:
    """Its outcome, and what it printed."""
    environment = os.environ | {"PYTHONPATH": f"{ROOT}{os.pathsep}{scratch / 'site'}", "PYTHONUNBUFFERED": "1"}
    log = scratch / "step.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", *step.arguments],
            cwd=ROOT,
            env=environment,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,  # so that its workers can be ended with it
        )
        try:
            outcome = "FAILED" if process.wait(seconds) else "passed"
        except subprocess.TimeoutExpired:
            outcome = "OUT OF TIME"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
    return outcome, log.read_text(errors="replace")


def run_steps(steps: list[Step], scratch: Path, slowdown: int = 1) -> bool:
    """Runs every step, whatever became of the earlier ones, and says whether all passed."""
    deadline, outcomes, figures = time.monotonic(), [], []
    for step in steps:
        started = time.monotonic()
        deadline += step.seconds * slowdown
        print(f"\n== {step.name}", flush=True)
        outcome, output = run_step(step, deadline - started, scratch)
        print(output, flush=True)
        outcomes.append([step.name, outcome, f"{time.monotonic() - started:.0f}"])
        figures += [line.removeprefix(FIGURE).split(" | ") for line in output.splitlines() if line.startswith(FIGURE)]
    print_lines("The checks", ["Step", "Outcome", "Seconds"], outcomes)
    print_lines("For docs/performance.md", ["Work", "Measured", "Target on an H100", "Hardware"], figures)
    return all(outcome == "passed" for _, outcome, _ in outcomes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kit", type=Path)
    parser.add_argument("--device", default="cuda", choices=["cpu", "cuda"], help="a CPU rehearses at small sizes")
    arguments = parser.parse_args()
    kit = arguments.kit.absolute()
    if not (kit / SHARDS_ARCHIVE).is_file():
        raise SystemExit(f"{kit} holds no kit. Run `make gpu-kit` on a machine with a network, and copy it here.")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        shutil.unpack_archive(kit / SHARDS_ARCHIVE, scratch / "shards")
        slowdown = REHEARSAL_SLOWDOWN if arguments.device == "cpu" else 1
        sys.exit(not run_steps(plan_steps(arguments.device, kit, scratch), scratch, slowdown))


if __name__ == "__main__":
    main()
