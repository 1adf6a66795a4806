"""Java, and the jars for Delta and S3: fetched once, so that later jobs need no network."""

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
    home = os.environ.get("JAVA_HOME")
    if java := shutil.which(os.path.join(home, "bin", "java") if home else "java"):
        return java
    raise InputError(
        f"Spark needs Java {OLDEST_JAVA} or later, and there is none "
        f"{f'in JAVA_HOME ({home})' if home else 'on the PATH'}. "
        "Install it, or train from ready shards with `fieldwise train --shards`."
    )


@dataclass(frozen=True)
class Jar:
    group: str
    artifact: str
    release: str

    @property
    def path(self) -> Path:
        return jar_folder() / f"{self.artifact}-{self.release}.jar"

    def fetched(self) -> str:
        if not self.path.exists():
            _fetch(self.group, self.artifact, self.release, self.path)
        return str(self.path)


# The Hadoop of this Spark's line, with the AWS libraries that it was built against.
S3_JARS = (
    Jar("org.apache.hadoop", "hadoop-aws", "3.5.0"),
    Jar("software.amazon.awssdk", "bundle", "2.35.4"),
    Jar("software.amazon.s3.analyticsaccelerator", "analyticsaccelerator-s3", "1.3.1"),
)


def jar_folder() -> Path:
    return Path(os.environ.get("FIELDWISE_JARS") or Path.home() / ".cache" / "fieldwise" / "jars")


def delta_artifacts() -> list[Jar]:
    release, spark_release = version("delta-spark"), ".".join(version("pyspark").split(".")[:2])
    return [Jar("io.delta", name, release) for name in (f"delta-spark_{spark_release}_2.13", "delta-storage")]


def delta_jars() -> list[str]:
    return [jar.fetched() for jar in delta_artifacts()]


def s3_jars() -> list[str]:
    return [jar.fetched() for jar in S3_JARS]


def _fetch(group: str, artifact: str, release: str, jar: Path) -> None:
    import pyspark

    # Spark's own resolver would also query a third-party repository, on every start, for thirty jars it has already.
    log.info("Fetching %s from Maven Central", jar.name)
    ivy = next((Path(pyspark.__file__).parent / "jars").glob("ivy-*.jar"))
    jar.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=jar.parent) as scratch:
        fetched = Path(scratch) / jar.name
        options = [
            "-cache",
            scratch,
            "-notransitive",
            "-confs",
            "master",
            "-retrieve",
            f"{scratch}/[artifact]-[revision].[ext]",
        ]
        subprocess.run(
            [find_java(), "-jar", ivy, *options, "-dependency", group, artifact, release], capture_output=True
        )
        if not fetched.is_file():
            raise FieldwiseError(
                f"Could not fetch {group}:{artifact}:{release} from Maven Central. "
                f"Put {jar.name} in {jar.parent}, or in a folder that FIELDWISE_JARS names."
            )
        fetched.replace(jar)


if __name__ == "__main__":
    delta_jars()
