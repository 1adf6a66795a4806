"""The numeric transform and the vocabularies as ONNX nodes. The audit holds the two forms together."""

import re
from collections.abc import Callable
from itertools import count
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from fieldwise.data.columns import BOOLEANS, WHOLE_NUMBER
from fieldwise.stats.statistics import Statistics
from fieldwise.stats.transform import INPUT_LIMIT
from fieldwise.stats.vocabulary import FIRST_ID, HASH_SEED, MISSING_ID, PADDED_NUMBER, UNSEEN_ID, Vocabulary

DOMAINS = {"ai.onnx.ml": 2, "com.microsoft": 1}
_SPELT_OTHERWISE_BY_JAVA = re.compile("[\0\U00010000-\U0010ffff]")


def _as_java_passes(token: str) -> bytes:
    """ONNX Runtime for Java hands text over in Java's own UTF-8, which spells an emoji as two surrogates."""
    units = "".join(map(chr, np.frombuffer(token.encode("utf-16-le"), "<u2").tolist()))
    return units.encode(errors="surrogatepass").replace(b"\0", b"\xc0\x80")


class Preprocessing:
    """Nodes from `numeric` to `inputs`, and from `categorical` to `ids`."""

    def __init__(self, stats: Statistics) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self.inputs, self._numbers = [], count()
        if stats.numeric:
            self.inputs.append(helper.make_tensor_value_info("numeric", TensorProto.DOUBLE, ["rows", stats.width]))
            self._add_numeric(stats)
        if stats.categorical:
            shape: list[str | int] = ["rows", len(stats.categorical)]
            self.inputs.append(helper.make_tensor_value_info("categorical", TensorProto.STRING, shape))
            tokens = self._tokens("categorical")
            ids = [self._ids(tokens, place, field) for place, field in enumerate(stats.categorical.values())]
            self._node("Concat", *ids, axis=1, output="ids")
        # The network takes both. With no field of one kind, its empty input is made from the other.
        if not stats.numeric:
            self._add_empty("inputs", TensorProto.FLOAT, like="ids")
        if not stats.categorical:
            self._add_empty("ids", TensorProto.INT64, like="inputs")

    def _add_empty(self, name: str, kind: int, like: str) -> None:
        no_columns = self._node("Gather", like, self._constant(np.empty(0, np.int64)), axis=1)
        self._node("Cast", no_columns, to=kind, output=name)

    def _add_numeric(self, stats: Statistics) -> None:
        rules, raw = stats.rules.numeric, "numeric"
        markers = [rule.missing.markers() for rule in rules]
        for nth in range(max(map(len, markers))):
            values = self._constant([own[nth] if nth < len(own) else np.nan for own in markers])
            raw = self._node("Where", self._node("Equal", raw, values), self._constant(np.nan), raw)
        if any(rule.missing.fill is not None for rule in rules):
            fills = self._constant([np.nan if rule.missing.fill is None else rule.missing.fill for rule in rules])
            raw = self._node("Where", self._node("IsNaN", self._node("Sub", raw, raw)), fills, raw)
        centred = self._node("Sub", raw, self._constant([rule.center for rule in rules]))
        clipped = self._node("Clip", centred, self._constant(-INPUT_LIMIT), self._constant(INPUT_LIMIT))
        # x - x is NaN unless x is finite. That marks what is missing, whatever a runtime's Clip makes of NaN.
        marked = self._node("Add", clipped, self._node("Sub", raw, raw))
        self._node("Cast", marked, to=TensorProto.FLOAT, output="inputs")

    def _tokens(self, text: str) -> str:
        """Respelling takes a dozen passes over the text, and most requests need none of them."""
        is_odd = self._node(
            "RegexFullMatch", text, pattern="|".join(["(?s: .*|.* )", WHOLE_NUMBER, *BOOLEANS.values()])
        )
        any_odd = self._node("ReduceMax", self._node("Cast", is_odd, to=TensorProto.INT32), keepdims=0)
        respelt, as_given = (
            self._branch(lambda: self._respell(text)),
            self._branch(lambda: self._node("Identity", text)),
        )
        condition = self._node("Cast", any_odd, to=TensorProto.BOOL)
        return self._node("If", condition, then_branch=respelt, else_branch=as_given)

    def _branch(self, build: Callable[[], str]) -> GraphProto:
        outer, self.nodes = self.nodes, []
        output = helper.make_tensor_value_info(build(), TensorProto.STRING, None)
        inner, self.nodes = self.nodes, outer
        return helper.make_graph(inner, output.name, [], [output])

    def _respell(self, text: str) -> str:
        # Splitting at no blank at all trims the text. Blank text would give no part, so it goes round the split.
        is_blank, nothing = self._node("RegexFullMatch", text, pattern=" *"), self._constant("")
        text = self._node(
            "Where",
            is_blank,
            nothing,
            self._first_part(self._node("Where", is_blank, self._constant("-"), text), maxsplit=0),
        )
        whole = self._first_part(self._node("StringConcat", text, self._constant(".0")), delimiter=".", maxsplit=1)
        text = self._node("Where", self._node("RegexFullMatch", text, pattern=WHOLE_NUMBER), whole, text)
        for token, spellings in BOOLEANS.items():
            text = self._node(
                "Where", self._node("RegexFullMatch", text, pattern=spellings), self._constant(token), text
            )
        return text

    def _first_part(self, text: str, **split: Any) -> str:
        parts = self._node("StringSplit", text, further_outputs=1, **split)
        return self._node("Gather", parts, self._constant(0), axis=2)

    def _ids(self, tokens: str, place: int, field: Vocabulary) -> str:
        column = self._node("Gather", tokens, self._constant([place]), axis=1)
        id_of = {token: own for own, token in enumerate(field.tokens, FIRST_ID)}
        id_of |= dict.fromkeys(("", *field.markers), MISSING_ID)
        aliases = {_as_java_passes(token): id for token, id in id_of.items() if _SPELT_OTHERWISE_BY_JAVA.search(token)}
        ids = self._node(
            "LabelEncoder",
            column,
            domain="ai.onnx.ml",
            keys_strings=[*id_of, *aliases],
            values_int64s=[*id_of.values(), *aliases.values()],
            default_int64=UNSEEN_ID,
        )
        if not field.buckets:
            return ids
        is_padded = self._node("RegexFullMatch", column, pattern=PADDED_NUMBER)
        number = self._node("Cast", self._node("Where", is_padded, column, self._constant("0")), to=TensorProto.INT64)
        unpadded = self._node("Where", is_padded, self._node("Cast", number, to=TensorProto.STRING), column)
        hashes = self._node("MurmurHash3", unpadded, domain="com.microsoft", seed=HASH_SEED, positive=1)
        bucket = self._node("Mod", self._node("Cast", hashes, to=TensorProto.INT64), self._constant(field.buckets))
        is_missing = self._node("Equal", ids, self._constant(MISSING_ID))
        return self._node("Where", is_missing, ids, self._node("Add", bucket, self._constant(FIRST_ID)))

    def _node(self, kind: str, *inputs: str, output: str = "", further_outputs: int = 0, **attributes: Any) -> str:
        output = output or f"preprocessing/{next(self._numbers)}"
        unused = [f"{output}/{number}" for number in range(further_outputs)]
        self.nodes.append(helper.make_node(kind, inputs, [output, *unused], name=f"{output}/{kind}", **attributes))
        return output

    def _constant(self, values: Any) -> str:
        """Python floats stay float64, and integers become int64."""
        array = np.array(values, dtype=object if isinstance(values, str) else None)
        self.constants.append(numpy_helper.from_array(array, f"preprocessing/constant/{len(self.constants)}"))
        return self.constants[-1].name
