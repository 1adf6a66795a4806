"""The mapping of `vocabulary.py` as ONNX nodes. The parity audit checks that the two agree."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from fieldwise.data.categories import BOOLEANS, WHOLE_NUMBER
from fieldwise.data.kinds.categorical.vocabulary import (
    FIRST_ID,
    HASH_SEED,
    MISSING_ID,
    PADDED_NUMBER,
    UNSEEN_ID,
    Vocabulary,
)
from fieldwise.data.kinds.graph_builder import GraphBuilder

_HAS_OUTER_SPACES = "(?s: .*|.* )"
_ENCODED_OTHERWISE_BY_JAVA = re.compile("[\0\U00010000-\U0010ffff]")


def add_categorical_nodes(graph: GraphBuilder, vocabularies: Iterable[Vocabulary], raw: str, output: str) -> None:
    """Lead from the text matrix `raw` to the int64 matrix `output`. Both have a column for each vocabulary."""
    tokens = _to_tokens(graph, raw)
    id_columns = []
    for index, vocabulary in enumerate(vocabularies):
        column = graph.node("Gather", tokens, graph.constant([index]), axis=1)
        ids = _look_up(graph, vocabulary, column)
        if vocabulary.buckets:
            ids = _hash_unless_missing(graph, vocabulary.buckets, column, ids)
        id_columns.append(ids)
    graph.node("Concat", *id_columns, axis=1, output=output)


def _to_tokens(graph: GraphBuilder, text: str) -> str:
    """Respell the text as `to_tokens` does. That takes a dozen passes, so it is skipped if no value needs it."""
    needs_respelling = _matches(graph, text, "|".join([_HAS_OUTER_SPACES, WHOLE_NUMBER, *BOOLEANS.values()]))
    any_needs_it = graph.node("ReduceMax", graph.cast(needs_respelling, "int32"), keepdims=0)
    return graph.choose(
        graph.cast(any_needs_it, "bool"),
        then=lambda: _respell(graph, text),
        otherwise=lambda: graph.node("Identity", text),
        dtype="string",
    )


def _respell(graph: GraphBuilder, text: str) -> str:
    text = _trim(graph, text)

    # "7.00" becomes "7". The suffix gives every value a "." to be split at.
    with_suffix = graph.node("StringConcat", text, graph.constant(".0"))
    whole_part = _first_part(graph, with_suffix, delimiter=".", maxsplit=1)
    text = graph.node("Where", _matches(graph, text, WHOLE_NUMBER), whole_part, text)

    for token, spellings in BOOLEANS.items():
        text = graph.node("Where", _matches(graph, text, spellings), graph.constant(token), text)
    return text


def _trim(graph: GraphBuilder, text: str) -> str:
    """ONNX has no operator to trim text, but splitting it zero times has that effect."""
    is_blank = _matches(graph, text, " *")
    empty = graph.constant("")
    # Blank text would be split into no parts at all, so a placeholder is split instead.
    never_blank = graph.node("Where", is_blank, graph.constant("-"), text)
    return graph.node("Where", is_blank, empty, _first_part(graph, never_blank, maxsplit=0))


def _matches(graph: GraphBuilder, text: str, pattern: str) -> str:
    return graph.node("RegexFullMatch", text, pattern=pattern)


def _first_part(graph: GraphBuilder, text: str, **split_options: Any) -> str:
    parts = graph.node("StringSplit", text, unused_outputs=1, **split_options)
    return graph.node("Gather", parts, graph.constant(0), axis=2)


def _look_up(graph: GraphBuilder, vocabulary: Vocabulary, tokens: str) -> str:
    id_of = {token: token_id for token_id, token in enumerate(vocabulary.tokens, FIRST_ID)}
    for marker in ("", *vocabulary.markers):
        id_of[marker] = MISSING_ID
    java_id_of = {}
    for token, token_id in id_of.items():
        if _ENCODED_OTHERWISE_BY_JAVA.search(token):
            java_id_of[_in_javas_utf8(token)] = token_id
    return graph.node(
        "LabelEncoder",
        tokens,
        domain="ai.onnx.ml",
        keys_strings=[*id_of, *java_id_of],
        values_int64s=[*id_of.values(), *java_id_of.values()],
        default_int64=UNSEEN_ID,
    )


def _in_javas_utf8(token: str) -> bytes:
    """ONNX Runtime for Java passes text in Java's modified UTF-8: an emoji is two surrogates, and NUL two bytes."""
    utf16_units = np.frombuffer(token.encode("utf-16-le"), "<u2").tolist()
    with_surrogates = "".join(map(chr, utf16_units))
    return with_surrogates.encode(errors="surrogatepass").replace(b"\0", b"\xc0\x80")


def _hash_unless_missing(graph: GraphBuilder, buckets: int, tokens: str, looked_up: str) -> str:
    """A hashed field has no tokens to look up, so `looked_up` tells only which values are missing."""
    unpadded = _without_leading_zeros(graph, tokens)
    hashes = graph.node("MurmurHash3", unpadded, domain="com.microsoft", seed=HASH_SEED, positive=1)
    bucket = graph.node("Mod", graph.cast(hashes, "int64"), graph.constant(buckets))
    is_missing = graph.node("Equal", looked_up, graph.constant(MISSING_ID))
    return graph.node("Where", is_missing, looked_up, graph.node("Add", bucket, graph.constant(FIRST_ID)))


def _without_leading_zeros(graph: GraphBuilder, tokens: str) -> str:
    is_padded = _matches(graph, tokens, PADDED_NUMBER)
    digits = graph.node("Where", is_padded, tokens, graph.constant("0"))  # other text would fail the cast
    unpadded = graph.cast(graph.cast(digits, "int64"), "string")
    return graph.node("Where", is_padded, unpadded, tokens)
