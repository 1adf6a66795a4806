"""A request's categorical columns as the graph's input."""

from collections.abc import Mapping
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fieldwise.data.columns import Rows, take_columns
from fieldwise.data.kinds.categorical.vocabulary import Vocabulary
from fieldwise.data.kinds.requests import Names, select_columns
from fieldwise.serving.spellings import VocabularySpellings

FEW_ROWS = 64  # from here on, it is quicker to read each of a column's distinct values once

Text = NDArray[np.object_]  # (rows, fields)


class CategoricalFeeder:
    def __init__(self, fields: Mapping[str, Vocabulary]) -> None:
        self._names = tuple(fields)
        self._vocabularies = list(fields.values())
        # By index, the fields in which text may stand for a token that is spelt in another way, such as a time.
        self._respelt: dict[int, VocabularySpellings] = {}
        for index, vocabulary in enumerate(self._vocabularies):
            spellings = vocabulary.spellings
            if isinstance(spellings, VocabularySpellings) and spellings.respells_text:
                self._respelt[index] = spellings

    def __call__(self, rows: Rows) -> Text:
        text = _convert_together(rows, self._names)
        if text is None:
            columns = take_columns(rows, self._names)
            return np.array([vocabulary.texts(columns[vocabulary.name]) for vocabulary in self._vocabularies]).T
        for index, spellings in self._respelt.items():
            if not spellings.knows(text[:, index]):
                text[:, index] = self._vocabularies[index].texts(pa.array(text[:, index], pa.string()))
        return text


def _convert_together(rows: Rows, names: Names) -> Text | None:
    """Return None unless there are a few rows of nothing but text and nulls. The graph trims such text itself."""
    selected = select_columns(rows, names)
    if selected is None:
        return None
    row_count = len(selected[0]) if isinstance(selected, list) else len(selected)
    if row_count >= FEW_ROWS:
        return None
    columns = _as_lists(selected)
    if not _is_plain_text(columns):
        return None
    return np.array([[value or "" for value in column] for column in columns], object).T


def _as_lists(selected: Any) -> list[Any]:
    if isinstance(selected, list):
        return selected
    if isinstance(selected, pa.Table | pa.RecordBatch):
        return [column.to_pylist() for column in selected.columns]
    return selected.to_numpy(object).T.tolist()


def _is_plain_text(columns: list[Any]) -> bool:
    types = set(map(type, chain(*columns)))
    if not types <= {str, type(None)}:
        return False
    try:
        "".join(filter(None, chain(*columns))).encode()
    except UnicodeEncodeError:
        return False  # `take_columns` refuses it, and names the column
    return True
