"""S3 has three clients here: fsspec, `deltalake` and Hadoop. All follow the usual AWS settings."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fieldwise.errors import InputError
from fieldwise.store.storage_errors import accessing

NO_METADATA = "AWS_EC2_METADATA_DISABLED"


def is_s3(location: str | None) -> bool:
    return bool(location and location.startswith(("s3://", "s3a://")))


@contextmanager
def without_instance_metadata() -> Iterator[None]:
    """For this process and the children that it starts meanwhile. To use an instance's role, set this to false."""
    was_set = NO_METADATA in os.environ
    os.environ.setdefault(NO_METADATA, "true")
    try:
        yield
    finally:
        if not was_set:
            del os.environ[NO_METADATA]


def _session() -> Any:
    try:
        from botocore.session import Session
    except ImportError:
        raise InputError("S3 needs s3fs. Install Fieldwise with its `s3` extra.") from None
    return Session()


def _endpoint() -> str | None:
    return os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")


def _region() -> str:
    return os.environ.get("AWS_REGION") or _session().get_config_variable("region") or "us-east-1"


def find_credentials() -> Any:
    with accessing("the credentials for S3"):
        if credentials := _session().get_credentials():
            return credentials.get_frozen_credentials()
    raise InputError(
        "There are no credentials for S3. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or use an instance's "
        "role by setting AWS_EC2_METADATA_DISABLED=false."
    )


def delta_options(location: str) -> dict[str, str] | None:
    """Given all of these, `deltalake` looks nothing up by itself."""
    if not is_s3(location):
        return None
    from fieldwise.store.s3_files import bucket_region

    region = bucket_region(location) or _region()  # it follows no redirect to another region
    key, secret, token = find_credentials()[:3]
    options = {"access_key_id": key, "secret_access_key": secret, "session_token": token, "region": region}
    if endpoint := _endpoint():
        options |= {"endpoint_url": endpoint, "allow_http": str(endpoint.startswith("http:")).lower()}
    return {f"aws_{name}": value for name, value in options.items() if value}


def spark_conf() -> dict[str, str]:
    """No credential: Spark shows its settings, and executors have their own."""
    if not (endpoint := _endpoint()):
        return {}
    hadoop = {"endpoint": endpoint, "endpoint.region": _region(), "path.style.access": "true"}
    return {f"spark.hadoop.fs.s3a.{name}": value for name, value in hadoop.items()}
