"""One rank's step as one of many, and the bytes that it would send: the inputs to the estimate in docs/sizing.md.

There are no other ranks, and nothing is exchanged. Their lookups are made up once, of ids drawn at random.
"""

from collections.abc import Mapping
from functools import partial

import torch
from torch import Tensor

from benchmarks.steps import ID_FIELDS, milliseconds
from benchmarks.synthetic import click_log
from benchmarks.timing import print_lines, size_arguments
from fieldwise import Statistics
from fieldwise.config.settings import ModelSettings, TrainSettings
from fieldwise.data.tasks import BinaryTask
from fieldwise.shards.packing import Packer
from training.engines.base import Engine, Wait
from training.loop.learner import Learner
from training.model.click_model import ClickModel

BUCKETS = 400_000


class OneOfMany(Engine):
    def __init__(self, size: int, device: str) -> None:
        self.rank, self.size, self.local_size, self.device = 0, size, 1, torch.device(device)
        self.sent_bytes = {"gradient": 0, "lookups": 0}

    def start_sum(self, name: str, values: Tensor) -> Wait:
        self.sent_bytes[name] = values.nbytes
        return lambda: None

    def start_gather(self, name: str, rows: Tensor, gathered: Tensor) -> Wait:
        if not self.sent_bytes[name]:
            gathered.copy_(rows.repeat(self.size, 1))
            gathered[:, 0].random_(ID_FIELDS * BUCKETS)
        self.sent_bytes[name] = rows.nbytes
        return lambda: None

    def broadcast(self, tensors: Mapping[str, Tensor]) -> None:
        pass

    def gather(self, rows: Tensor) -> Tensor:
        return rows

    def close(self) -> None:
        pass


def main() -> None:
    parser = size_arguments(__doc__, rows=4096, fields=512, rounds=9)
    parser.add_argument("--device", default="cuda", choices=["cpu", "cuda"])
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 8, 64])
    arguments = parser.parse_args()
    rows = click_log(arguments.rows, arguments.fields, ID_FIELDS)
    stats = Statistics.fit(rows, ["n*"], ["c[0-9]*"], "clicked", hash={"*": BUCKETS})
    packer, lines = Packer(stats.rules, BinaryTask("clicked")), []
    words = torch.from_numpy(packer.pack(rows)).to(arguments.device)
    train = TrainSettings(device=arguments.device, compile=arguments.device == "cuda")
    for ranks in arguments.ranks:
        engine = OneOfMany(ranks, arguments.device)
        learner = Learner(ClickModel(stats, ModelSettings()), train, engine, packer.layout, len(rows), average=0.99)
        step = milliseconds(partial(learner.step, words, len(rows) * ranks), arguments.device, arguments.rounds)
        lines.append([str(ranks), f"{step:.2f}", *(f"{sent / 1e6:.2f}" for sent in engine.sent_bytes.values())])
    title = f"The default model, {len(rows):,} rows by {stats.width} fields and {ID_FIELDS} of {BUCKETS:,} ids"
    print_lines(title, ["Ranks", "Own work in a step, ms", "Gradient, MB", "Lookups, MB"], lines)


if __name__ == "__main__":
    main()
