"""Tell a failure of the storage, which a retry may cure, from a wrong location and from a bad file."""

import errno
import gzip
import io
from collections.abc import Iterator
from contextlib import contextmanager

from fieldwise.errors import FieldwiseError, ForbiddenError, InputError, StorageError

# The only errors that mean that nothing is there.
ABSENT = (FileNotFoundError, NotADirectoryError)

_WRONG_LOCATION = (*ABSENT, IsADirectoryError, FileExistsError)
_WRONG_LOCATION_NUMBERS = (errno.ELOOP, errno.ENAMETOOLONG)
_CLIENT_LIBRARIES = {"botocore", "aiobotocore", "aiohttp", "s3fs", "fsspec"}
# s3fs also raises PermissionError for an expired token, and for a bare 403, which may be one. A retry may cure those.
_S3_REFUSALS = {"AccessDenied", "AllAccessDisabled", "InvalidAccessKeyId", "SignatureDoesNotMatch"}
_WRONG_SETTINGS = {"NoCredentialsError", "PartialCredentialsError", "ProfileNotFound", "ParamValidationError"}


@contextmanager
def accessing(location: str, action: str = "read") -> Iterator[None]:
    """Turn a storage call's failure into an error with its cause and its exit code. A parser's errors pass through."""
    try:
        yield
    except Exception as error:
        if not _is_from_storage(error):
            raise
        raise _error_type(error)(f"Cannot {action} {location}: {_cause(error)}.") from error


def _is_from_storage(error: Exception) -> bool:
    package = type(error).__module__.partition(".")[0]
    if package in _CLIENT_LIBRARIES:
        return True
    if type(error) is OSError:
        return error.errno is not None  # Arrow raises one without a number for a bad file
    return isinstance(error, OSError) and not isinstance(error, gzip.BadGzipFile | io.UnsupportedOperation)


def _error_type(error: Exception) -> type[FieldwiseError]:
    if _is_refusal(error):
        return ForbiddenError
    if _is_wrong_location(error) or type(error).__name__ in _WRONG_SETTINGS:
        return InputError
    return StorageError


def _is_refusal(error: Exception) -> bool:
    if code := _s3_code(error):
        return code in _S3_REFUSALS
    return isinstance(error, PermissionError) or getattr(error, "errno", None) == errno.EROFS


def _is_wrong_location(error: Exception) -> bool:
    if _s3_code(error) == "NoSuchUpload":  # s3fs calls this "not found", but it is the server that lost an upload
        return False
    return isinstance(error, _WRONG_LOCATION) or getattr(error, "errno", None) in _WRONG_LOCATION_NUMBERS


def _cause(error: Exception) -> str:
    """Describe the error on one line, without a full stop."""
    code = _s3_code(error)
    if isinstance(error, FileNotFoundError) and not code:
        return "No such file or directory"  # some libraries give only the path
    message = str(getattr(error, "strerror", None) or error)
    text = " ".join(message.split()).rstrip(".") or type(error).__name__
    return f"{text} ({code})" if code else text


def _s3_code(error: Exception) -> str | None:
    """Return the code that S3 answered with, such as SlowDown, if the error is from S3."""
    for candidate in (error, error.__cause__):  # s3fs keeps botocore's error as the cause of the one it raises
        response = getattr(candidate, "response", None)
        if isinstance(response, dict):
            return str(response.get("Error", {}).get("Code"))
    return None
