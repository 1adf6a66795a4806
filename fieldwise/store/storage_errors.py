"""Tell a failure of the storage, which a retry may cure, from a wrong location and from a bad file."""

import errno
import gzip
import io
from collections.abc import Iterator
from contextlib import contextmanager

from fieldwise.errors import FieldwiseError, ForbiddenError, InputError, StorageError

_WRONG_LOCATION = (FileNotFoundError, NotADirectoryError, IsADirectoryError, FileExistsError)
_CLIENT_LIBRARIES = {"botocore", "aiobotocore", "aiohttp", "s3fs", "fsspec"}
# s3fs also raises PermissionError for an expired token, and for a bare 403, which may be one.
_S3_REFUSALS = {"AccessDenied", "AllAccessDisabled", "InvalidAccessKeyId", "SignatureDoesNotMatch"}
_WRONG_SETTINGS = {"NoCredentialsError", "PartialCredentialsError", "ProfileNotFound", "ParamValidationError"}


@contextmanager
def accessing(location: str, action: str = "read") -> Iterator[None]:
    """Give a storage call's failure its exit code and its cause. A parser's errors pass through."""
    try:
        yield
    except Exception as error:
        if not _is_from_storage(error):
            raise
        raise _explained(error, f"Cannot {action} {location}") from error


def _is_from_storage(error: Exception) -> bool:
    if type(error).__module__.partition(".")[0] in _CLIENT_LIBRARIES:
        return True
    if type(error) is OSError:
        return error.errno is not None  # Arrow raises one without a number for a bad file
    return isinstance(error, OSError) and not isinstance(error, gzip.BadGzipFile | io.UnsupportedOperation)


def _explained(error: Exception, failure: str) -> FieldwiseError:
    code = _s3_code(error)
    number = getattr(error, "errno", None)
    text = " ".join(str(getattr(error, "strerror", None) or error).split()).rstrip(".") or type(error).__name__
    if isinstance(error, FileNotFoundError) and not code:
        text = "No such file or directory"  # some libraries give only the path
    message = f"{failure}: {text} ({code})." if code else f"{failure}: {text}."
    if code in _S3_REFUSALS or (not code and (isinstance(error, PermissionError) or number == errno.EROFS)):
        return ForbiddenError(message)
    is_wrong_location = isinstance(error, _WRONG_LOCATION) or number in (errno.ELOOP, errno.ENAMETOOLONG)
    if (is_wrong_location and code != "NoSuchUpload") or type(error).__name__ in _WRONG_SETTINGS:
        return InputError(message)
    return StorageError(message)


def _s3_code(error: Exception) -> str | None:
    """Such as SlowDown. s3fs keeps botocore's error as the cause of its own."""
    for candidate in (error, error.__cause__):
        if isinstance(response := getattr(candidate, "response", None), dict):
            return str(response.get("Error", {}).get("Code"))
    return None
