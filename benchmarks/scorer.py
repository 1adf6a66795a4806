"""`Scorer.predict` on raw values, beside the same model in eager torch with rtdl's encoder. One thread each."""

import tempfile
from collections.abc import Callable
from functools import partial
from itertools import cycle

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from benchmarks.rtdl_peer import COMPLETE_KINDS, RtdlScorer, shaken_model
from benchmarks.synthetic import click_log
from benchmarks.timing import print_lines, race, size_arguments
from fieldwise import Scorer, Statistics
from training.export import export_bundle

MODELS = {"default size": {}, "`dim` 16, `dnn`": {"dim": 16, "backbone": "dnn"}}
REQUESTS = 16


def forms(names: list[str]) -> dict[str, tuple[Callable, Callable]]:
    """How a request is made from a table, and the quickest way we know to a matrix from it, for the peer."""
    return {
        "dict of lists": (pa.Table.to_pydict, lambda rows: np.array([rows[name] for name in names], np.float64).T),
        "pandas": (pa.Table.to_pandas, lambda rows: pd.DataFrame.to_numpy(rows[names], np.float64)),
        "Arrow": (lambda rows: rows.to_batches()[0], lambda rows: rows.select(names).to_tensor().to_numpy()),
    }


def in_turn(predict: Callable, requests: list) -> Callable:
    stream = cycle(requests)
    return lambda: predict(next(stream))


def main() -> None:
    arguments = size_arguments(__doc__, rows=500, rounds=200).parse_args()
    torch.set_num_threads(1)
    rows = click_log(REQUESTS * max(arguments.rows, 1000), arguments.fields, kinds=COMPLETE_KINDS)
    stats = Statistics.fit(rows, ["n*"])
    lines = []
    for model_name, settings in MODELS.items():
        model = shaken_model(stats, settings)
        with tempfile.TemporaryDirectory() as folder:
            export_bundle(model, stats, folder)
            ours = Scorer.load(folder, threads=1)
        peer = RtdlScorer(model, stats)
        for size in (1, arguments.rows):
            for form, (make, to_matrix) in forms(list(stats.numeric)).items():
                requests = [make(rows.slice(number * size, size)) for number in range(REQUESTS)]
                predictors = {"peer": partial(peer.predict, to_matrix=to_matrix), "ours": ours.predict}
                rounds = arguments.rounds * (10 if size == 1 else 1)
                calls = {name: in_turn(predict, requests) for name, predict in predictors.items()}
                seconds, scores = race(calls, rounds)
                np.testing.assert_allclose(scores["ours"], scores["peer"], atol=1e-4)
                peer_ms = 1000 * np.percentile(seconds["peer"], [50, 99])
                our_ms = 1000 * np.percentile(seconds["ours"], [50, 99])
                figures = [f"{p50:.2f}, {p99:.2f}" for p50, p99 in (peer_ms, our_ms)]
                lines.append([model_name, f"{size:,}", form, *figures, f"{peer_ms[0] / our_ms[0]:.1f}x"])
    heads = ["Model", "Rows", "Request", "Peer, ms: p50, p99", "Fieldwise, ms: p50, p99", "At p50"]
    print_lines(f"PLE-B with 64 bins over {arguments.fields} synthetic fields", heads, lines)


if __name__ == "__main__":
    main()
