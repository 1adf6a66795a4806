"""Guess a text file's encoding, and decode its first lines."""

import codecs
import io
import re
from typing import NamedTuple

import chardet

from fieldwise.errors import InputError
from jobs.infer_config.guesses import Guess
from pipelines.sources.compression import open_decompressed
from pipelines.sources.csv_reader import HEADER_BYTES

# The encodings that Windows saves in. If chardet may choose among all that it knows, it takes German for Icelandic.
_WINDOWS_CODE_PAGES = (*range(1250, 1259), 874, 932, 949)
_ENCODINGS = [
    *(f"cp{page}" for page in _WINDOWS_CODE_PAGES),
    *("gb18030", "big5", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
]
# The first bytes of a zip file such as .xlsx, of an .xls file, of gzip, and of Parquet.
_BINARY_SIGNATURES = (b"PK\3\4", b"\xd0\xcf", b"\x1f\x8b", b"PAR1")
_WORD_BYTES = re.compile(rb"[@-\xff]+")
_EXAMPLE_WORDS = 5
_EXAMPLE_WORD_LENGTH = 20


class DecodedStart(NamedTuple):
    """The first lines of a file, and its encoding unless that is UTF-8."""

    lines: list[str]
    encoding: Guess[str] | None


def decode_start(location: str) -> DecodedStart:
    """Read the whole lines within the first `HEADER_BYTES` of a file."""
    try:
        with open_decompressed(location) as stream:
            start = stream.read(HEADER_BYTES)
    except OSError as error:
        raise InputError(f"Cannot read {location}: {error}. Check that it is whole, and named as what it is.") from None
    if not start.strip():
        raise InputError(f"{location} is empty.")
    encoding = _detect_encoding(start, location)
    text = start.decode(encoding, errors="replace").removeprefix("\ufeff").replace("\0", "")
    lines = io.StringIO(text, newline=None).readlines()
    if len(start) >= HEADER_BYTES:
        lines = lines[:-1]  # the last one is probably cut short
    if encoding == "utf-8":
        return DecodedStart(lines, None)
    return DecodedStart(lines, Guess(encoding, _ask_to_check(text)))


def _detect_encoding(start: bytes, location: str) -> str:
    # In UTF-16 and UTF-32, every ASCII character has a zero byte.
    is_wide = start.count(0) > len(start) / 10 or start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if is_wide:
        evidence = start
    elif _is_utf8(start):
        return "utf-8"
    else:
        # Numbers would drown the few words that tell the encoding.
        evidence = b" ".join(word for word in _WORD_BYTES.findall(start) if not word.isascii())
    encoding = chardet.detect(evidence, include_encodings=_ENCODINGS)["encoding"]
    if start.startswith(_BINARY_SIGNATURES) or not encoding:
        raise InputError(f"{location} is no text file. Save it as CSV or Parquet, and name it as what it is.")
    return codecs.lookup(encoding).name


def _is_utf8(start: bytes) -> bool:
    """Whether these bytes are UTF-8, allowing for a last character that is cut short."""
    try:
        codecs.getincrementaldecoder("utf-8")().decode(start, final=False)
    except UnicodeDecodeError:
        return False
    return True


def _ask_to_check(text: str) -> str:
    """Return a comment that shows some words which a wrong encoding would garble."""
    words = [word[:_EXAMPLE_WORD_LENGTH] for word in re.findall(r"\w+", text) if not word.isascii()]
    if not words:
        return ""
    examples = list(dict.fromkeys(words))[:_EXAMPLE_WORDS]
    return f"a guess; check that these look right: {' '.join(examples)}"
