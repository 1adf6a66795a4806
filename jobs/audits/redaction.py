"""Keep the values of rows out of error messages, for users who set `audit.examples: 0`.

An error in a Spark task reaches the driver only as text. So the text is cut down to a beginning that is known to hold
no value, and a message that is not recognised is dropped whole.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from fieldwise.config.settings import AuditSettings
from fieldwise.errors import InputError
from pipelines.spark.errors import spark_errors

_QUOTED_NAME = r"""('([^'\\]|\\.)*'|"[^"]*")"""  # as `repr` writes it
_COUNT_OF_BAD_VALUES = re.compile(rf"Column {_QUOTED_NAME} has [\d,]+ of [\d,]+ values read that .*?(?=, such as )")
_COLUMN = re.compile(rf"Column {_QUOTED_NAME}")
_COLUMN_IN_FILE = re.compile(r"In (?P<file>.+?): (?P<message>Column .*)")
_UNREADABLE_FILE = re.compile(r"Cannot read .*?(?=: )|A line of JSON is malformed or cut short")


@contextmanager
def hiding_values(settings: AuditSettings) -> Iterator[None]:
    """Remove the values from any InputError of the block, unless the settings allow examples."""
    if settings.examples:
        yield
        return
    try:
        with spark_errors():
            yield
    except InputError as error:
        raise InputError(
            f"{without_values(str(error))}. Correct that, or set `audit.examples` above 0 for the whole message."
        ) from None


def without_values(message: str) -> str:
    if match := _COUNT_OF_BAD_VALUES.match(message):
        return match[0]
    if match := _COLUMN.match(message):
        return f"{match[0]} holds values that cannot be read"
    if match := _COLUMN_IN_FILE.match(message):
        return f"In {match['file']}: {without_values(match['message'])}"
    if match := _UNREADABLE_FILE.match(message):
        return match[0]
    return "The log or the source cannot be read"
