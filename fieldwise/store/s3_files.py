"""s3fs, set up to hide no error, to fetch only what is read, and to work under a policy that allows one prefix."""

from typing import Any

from s3fs import S3FileSystem

from fieldwise.store.storage_errors import accessing


class StrictS3FileSystem(S3FileSystem):
    """Reports a key as absent only if S3 has said so."""

    async def _info(self, path: str, *arguments: Any, **options: Any) -> dict[str, Any]:
        try:
            return dict(await super()._info(path, *arguments, **options))
        except PermissionError:
            # Unless the whole bucket may be listed, S3 answers 403 for a key that is absent. A listing tells which.
            bucket, key, _ = self.split_path(path)
            name = f"{bucket}/{key}".rstrip("/")
            folder_prefix = f"{key.rstrip('/')}/" if key else ""
            if await self._first_object(bucket, folder_prefix):
                return {"name": name, "type": "directory", "size": 0}
            first = await self._first_object(bucket, key)
            if first and first["Key"] == key:
                return first | {"name": name, "type": "file", "size": first["Size"]}
            raise FileNotFoundError(path) from None

    async def _first_object(self, bucket: str, prefix: str) -> dict[str, Any] | None:
        listed = await self._call_s3("list_objects_v2", Bucket=bucket, Prefix=prefix, MaxKeys=1)
        return next(iter(listed.get("Contents", [])), None)

    async def _isfile(self, path: str) -> bool:
        """Let errors through. Arrow asks this before it opens a file, and fsspec would answer no on any error."""
        try:
            return bool((await self._info(path))["type"] == "file")
        except FileNotFoundError:
            return False


def open_s3(location: str) -> tuple[S3FileSystem, str]:
    """Return the file system, and the path within it."""
    fs = StrictS3FileSystem(
        use_listings_cache=False,  # other processes write here too
        default_cache_type="none",  # reading ahead would fetch all of a Parquet file for one column
        max_concurrency=1,  # or every read begins with a request for the size
    )
    return fs, location.partition("://")[2].rstrip("/")


def bucket_region(location: str) -> str | None:
    """Return the bucket's region. S3 names it even when it refuses the request, but other servers may name none."""
    fs, path = open_s3(location)
    with accessing(location):
        try:
            response = fs.call_s3("head_bucket", Bucket=path.partition("/")[0])
        except PermissionError as refusal:
            response = getattr(refusal.__cause__, "response", {})
    region: str | None = response.get("ResponseMetadata", {}).get("HTTPHeaders", {}).get("x-amz-bucket-region")
    return region
