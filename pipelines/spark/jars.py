"""Java, and the jars for Delta and S3. Each jar is fetched once, so that later jobs need no network."""

import logging
import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from fieldwise.errors import FieldwiseError, InputError

OLDEST_JAVA = 25

log = logging.getLogger(__name__)


def find_java() -> str:
    """Return the `java` program that Spark will run: the one in JAVA_HOME if that is set, or else on the PATH."""
    home = os.environ.get("JAVA_HOME")
    java = shutil.which(os.path.join(home, "bin", "java") if home else "java")
    if java is None:
        searched = f"in JAVA_HOME ({home})" if home else "on the PATH"
        raise InputError(
            f"Spark needs Java {OLDEST_JAVA} or later, and there is none {searched}. "
            "Install it, or train from ready shards with `fieldwise train --shards`."
        )
    return java


@dataclass(frozen=True)
class Jar:
    """A jar, by its coordinates on Maven Central."""

    group: str
    artifact: str
    release: str

    @property
    def path(self) -> Path:
        return jar_folder() / f"{self.artifact}-{self.release}.jar"

    def fetched(self) -> str:
        """Return the jar's path, after fetching it if it is not there yet."""
        if not self.path.exists():
            _fetch(self)
        return str(self.path)


# These match the Hadoop release that this Spark ships, and the AWS libraries that Hadoop was built against.
S3_JARS = (
    Jar("org.apache.hadoop", "hadoop-aws", "3.5.0"),
    Jar("software.amazon.awssdk", "bundle", "2.35.4"),
    Jar("software.amazon.s3.analyticsaccelerator", "analyticsaccelerator-s3", "1.3.1"),
)


def jar_folder() -> Path:
    """Return the folder that keeps the fetched jars."""
    return Path(os.environ.get("FIELDWISE_JARS") or Path.home() / ".cache" / "fieldwise" / "jars")


def delta_artifacts() -> list[Jar]:
    """Return the jars of Delta that match the installed Python packages."""
    delta_release = version("delta-spark")
    spark_major, spark_minor = version("pyspark").split(".")[:2]
    return [
        Jar("io.delta", f"delta-spark_{spark_major}.{spark_minor}_2.13", delta_release),
        Jar("io.delta", "delta-storage", delta_release),
    ]


def delta_jars() -> list[str]:
    """Return the paths of Delta's jars, fetching any that is missing."""
    return [jar.fetched() for jar in delta_artifacts()]


def s3_jars() -> list[str]:
    """Return the paths of the jars that Spark needs for S3, fetching any that is missing."""
    return [jar.fetched() for jar in S3_JARS]


def _fetch(jar: Jar) -> None:
    """Download one jar with the Ivy that Spark ships.

    Spark's own resolver would also query a third-party repository, on every start, for thirty jars that it has already.
    """
    import pyspark

    target = jar.path
    log.info("Fetching %s from Maven Central", target.name)
    ivy = next((Path(pyspark.__file__).parent / "jars").glob("ivy-*.jar"))
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        command = [find_java(), "-jar", str(ivy), "-cache", scratch, "-notransitive", "-confs", "master"]
        command += ["-retrieve", f"{scratch}/[artifact]-[revision].[ext]"]
        command += ["-dependency", jar.group, jar.artifact, jar.release]
        subprocess.run(command, capture_output=True)
        download = Path(scratch) / target.name
        if not download.is_file():
            raise FieldwiseError(
                f"Could not fetch {jar.group}:{jar.artifact}:{jar.release} from Maven Central. "
                f"Put {target.name} in {target.parent}, or in a folder that FIELDWISE_JARS names."
            )
        download.replace(target)


if __name__ == "__main__":
    delta_jars()
