"""Give the usual AWS settings to each of the three S3 clients: fsspec, `deltalake` and Hadoop."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fieldwise.errors import InputError
from fieldwise.host import environment_defaults
from fieldwise.store.storage_errors import accessing

NO_METADATA = "AWS_EC2_METADATA_DISABLED"
_DEFAULT_REGION = "us-east-1"


def is_s3(location: str | None) -> bool:
    return bool(location and location.startswith(("s3://", "s3a://")))


@contextmanager
def without_instance_metadata() -> Iterator[None]:
    """Keep this process, and the children that it starts meanwhile, from asking an EC2 instance for credentials.

    A user who wants the instance's role sets the variable to false, and that setting is left alone.
    """
    with environment_defaults({NO_METADATA: "true"}):
        yield


def _session() -> Any:
    try:
        from botocore.session import Session
    except ImportError:
        raise InputError("S3 needs s3fs. Install Fieldwise with its `s3` extra.") from None
    return Session()


def _endpoint() -> str | None:
    return os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")


def _region() -> str:
    return os.environ.get("AWS_REGION") or _session().get_config_variable("region") or _DEFAULT_REGION


def find_credentials() -> Any:
    """Return botocore's access key, secret key and token, or raise an InputError if there are none."""
    with accessing("the credentials for S3"):
        if credentials := _session().get_credentials():
            return credentials.get_frozen_credentials()
    raise InputError(
        "There are no credentials for S3. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or use an instance's "
        "role by setting AWS_EC2_METADATA_DISABLED=false."
    )


def delta_options(location: str) -> dict[str, str] | None:
    """Return the storage options of a table on S3. They are complete, so `deltalake` looks nothing up by itself."""
    if not is_s3(location):
        return None
    from fieldwise.store.s3_files import bucket_region

    region = bucket_region(location) or _region()  # `deltalake` follows no redirect to another region
    credentials = find_credentials()
    options = {
        "aws_access_key_id": credentials.access_key,
        "aws_secret_access_key": credentials.secret_key,
        "aws_session_token": credentials.token,
        "aws_region": region,
    }
    if endpoint := _endpoint():
        options["aws_endpoint_url"] = endpoint
        options["aws_allow_http"] = "true" if endpoint.startswith("http:") else "false"
    return {name: value for name, value in options.items() if value}


def spark_conf() -> dict[str, str]:
    """Return the Spark settings for a custom S3 endpoint, if one is set.

    They hold no credentials, because Spark shows its settings, and executors find their credentials themselves.
    """
    endpoint = _endpoint()
    if not endpoint:
        return {}
    return {
        "spark.hadoop.fs.s3a.endpoint": endpoint,
        "spark.hadoop.fs.s3a.endpoint.region": _region(),
        "spark.hadoop.fs.s3a.path.style.access": "true",
    }
