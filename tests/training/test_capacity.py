"""Vocabularies count towards the size of a bundle."""

from dataclasses import replace

import pytest
import torch

from fieldwise import InputError, Statistics
from fieldwise.config.settings import ModelSettings
from training.export.preprocessing import Preprocessing
from training.model.capacity import bytes_in_graph, check_capacity


def with_tokens(tokens):
    stats = Statistics.fit({"shop": ["a"], "url": ["a"]}, categorical=["shop", "url"], min_count=1)
    url = replace(stats.categorical["url"], tokens=tuple(tokens), counts=(1,) * len(tokens))
    return stats.with_fields({"url": url})


def check(tokens):
    check_capacity(with_tokens(tokens), ModelSettings(), 64, torch.device("cpu"), 1)


def test_vocabularies_that_take_a_bundle_past_2_gib_are_refused():
    mebibyte = "x" * (1 << 20)
    check([mebibyte] * 2000)

    with pytest.raises(InputError, match=r"vocabularies take 2\.1 GiB .* largest is that of 'url'"):
        check([mebibyte] * 2150)


@pytest.mark.parametrize(
    ("ending", "slack"),
    [("x" * 200, 1.05), ("東京" * 20, 1.05), ("😀" * 20, 1.3), ("\0" * 20, 1.3)],
    ids=["ascii", "japanese", "emoji", "nul"],
)
def test_the_estimate_is_a_little_above_what_the_graph_takes(ending, slack):
    def graph_bytes(tokens):
        return sum(node.ByteSize() for node in Preprocessing(with_tokens(tokens)).nodes)

    tokens = [f"{number}{ending}" for number in range(1000)]

    taken = graph_bytes(tokens) - graph_bytes([])

    assert taken <= sum(map(bytes_in_graph, tokens)) <= slack * taken
