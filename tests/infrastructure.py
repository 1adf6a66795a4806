"""Real servers for the tests: S3, and a standalone Spark cluster whose hosts lack the checkout."""

import os
import socket
import subprocess
import sys
import sysconfig
import time
import venv
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pyspark

from pipelines.spark.jars import delta_jars, s3_jars
from tests.helpers import QUICK_JAVA, ROOT

SPARK_BIN = Path(pyspark.__file__).parent / "bin"
LOOPBACK = "127.0.0.1"


def free_port():
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return probe.getsockname()[1]


def wait_for(condition, process, seconds=240):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process.poll() is None, "the process ended first"
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)


def kill_tree(process):
    with suppress(psutil.NoSuchProcess):
        for member in [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


@contextmanager
def running(arguments, log, **options):
    with log.open("w") as file:
        process = subprocess.Popen([str(own) for own in arguments], stdout=file, stderr=file, **options)
    try:
        yield process
    finally:
        kill_tree(process)


@contextmanager
def s3_server(folder):
    """Gives the environment that reaches it."""
    port, log = free_port(), folder / "s3.log"
    with running([sys.executable, "-m", "moto.server", "-H", LOOPBACK, "-p", port], log) as server:
        wait_for(lambda: "Running on" in log.read_text(), server)
        yield {
            "AWS_ENDPOINT_URL": f"http://{LOOPBACK}:{port}",
            "AWS_ACCESS_KEY_ID": "test-key-5c1d0e",
            "AWS_SECRET_ACCESS_KEY": "test-secret-9b7f3a",
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }


def build_wheel(folder):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT, check=True)
    return next(folder.glob("*.whl"))


def python_with_libraries(folder):
    """A path in a .pth file is not searched for further .pth files, such as the one that installs the checkout."""
    venv.create(folder, symlinks=True)
    libraries = Path(sysconfig.get_path("purelib"))
    distutils = (libraries / "distutils-precedence.pth").read_text()  # setuptools' own, which Horovod needs
    next(folder.glob("lib/*/site-packages")).joinpath("libraries.pth").write_text(f"{libraries}\n{distutils}")
    python = folder / "bin/python"
    assert subprocess.run([python, "-c", "import jobs"], cwd=folder, capture_output=True).returncode
    return python


class Cluster(ExitStack):
    """`hosts` are pairs of an address and the command that enters that host. The master and driver use the first."""

    def __init__(self, folder, hosts, cores, environment=()):
        super().__init__()
        self.folder, self.hosts, self.url = folder, hosts, f"spark://{hosts[0][0]}:{free_port()}"
        self.archive = build_wheel(folder).rename(folder / "fieldwise.zip")  # Spark imports from no other ending
        self.environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        self.environment |= dict(environment) | {"PYSPARK_PYTHON": str(python_with_libraries(folder / "python"))}
        self.environment |= {"SPARK_HOME": str(SPARK_BIN.parent), "SPARK_DAEMON_JAVA_OPTS": QUICK_JAVA}
        self.cores, self.workers = cores, []

    def __enter__(self):
        address, port = self.url.removeprefix("spark://").split(":")
        master = self._daemon("master", self.hosts[0], "master.Master", "--host", address, "--port", port)
        with ExitStack() as unless_started:
            unless_started.callback(self.close)
            wait_for(lambda: "ALIVE" in self.log("master"), master)
            for number, host in enumerate(self.hosts):
                options = ["--host", host[0], "--cores", self.cores, "--work-dir", self.folder / f"work{number}"]
                self.workers.append(self._daemon(f"worker{number}", host, "worker.Worker", *options, self.url))
            wait_for(lambda: self.log("master").count("Registering worker") == len(self.hosts), master)
            unless_started.pop_all()
        return self

    def _daemon(self, name, host, kind, *options):
        start = [SPARK_BIN / "spark-class", f"org.apache.spark.deploy.{kind}", "--webui-port", 0, *options]
        rest = {"SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false"}
        return self._start(name, host, start, rest)

    def _start(self, name, host, arguments, environment=()):
        address, enter = host
        own = self.environment | dict.fromkeys(("SPARK_LOCAL_IP", "SPARK_LOCAL_HOSTNAME"), address) | dict(environment)
        return self.enter_context(running([*enter, *arguments], self.folder / f"{name}.log", env=own, cwd=self.folder))

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def submit(self, script, *arguments, py_files=(), uses_s3=False):
        """The jars are on every host, as they would be in an image."""
        jars = os.pathsep.join([*delta_jars(), *(s3_jars() if uses_s3 else [])])
        conf = {"spark.ui.enabled": "false", "spark.sql.shuffle.partitions": 2, "spark.locality.wait": 0}
        conf |= {"spark.databricks.delta.snapshotPartitions": 1, "spark.scheduler.minRegisteredResourcesRatio": 1}
        conf |= {"spark.cores.max": self.cores * len(self.hosts)}
        for role in ("driver", "executor"):
            conf |= {f"spark.{role}.extraClassPath": jars, f"spark.{role}.extraJavaOptions": QUICK_JAVA}
        options = [word for key, value in conf.items() for word in ("--conf", f"{key}={value}")]
        files = ",".join(map(str, [self.archive, *py_files]))
        submit = [SPARK_BIN / "spark-submit", "--master", self.url, "--py-files", files, *options, script, *arguments]
        return self._start("driver", self.hosts[0], submit)


@contextmanager
def two_hosts():
    """Two network namespaces, joined to each other and to nothing else."""
    names = [f"fieldwise{os.getpid()}{side}" for side in "ab"]
    with ExitStack() as made:
        for name in names:
            subprocess.run(["ip", "netns", "add", name], check=True)
            made.callback(subprocess.run, ["ip", "netns", "delete", name])
        commands = [f"link add wire netns {names[0]} type veth peer name wire netns {names[1]}"]
        for number, name in enumerate(names, 1):
            commands += [f"-n {name} address add 192.0.2.{number}/24 dev wire"]
            commands += [f"-n {name} link set {device} up" for device in ("lo", "wire")]
        for words in commands:
            subprocess.run(["ip", *words.split()], check=True)
        # Horovod also listens on whatever the host's name resolves to.
        named = ["unshare", "--uts", "sh", "-c", 'hostname "$0" && exec "$@"']
        yield [(own := f"192.0.2.{n}", ["ip", "netns", "exec", name, *named, own]) for n, name in enumerate(names, 1)]
