"""The time of a whole training step and of inference, by encoder and by the size of the id table. Synthetic rows."""

from collections.abc import Callable
from functools import partial
from statistics import median

import pyarrow as pa
import torch

from benchmarks.synthetic import click_log
from benchmarks.timing import print_figure, print_lines, race, size_arguments
from encoders import ENCODERS
from fieldwise import Statistics
from fieldwise.config.settings import ModelSettings, TrainSettings
from fieldwise.data.tasks import BinaryTask
from fieldwise.shards.packing import Packer
from training.data.padding import Batch
from training.engines import start_engine
from training.evaluation.evaluate import BatchScorer
from training.loop.learner import Learner
from training.model.click_model import ClickModel

NETWORK = {"backbone": {"name": "dnn", "hidden": [400] * 3}, "dim": 16}
ID_FIELDS = 26


def milliseconds(call: Callable[[], object], device: str, rounds: int) -> float:
    repeats = 10 if device == "cuda" else 1

    def run() -> None:
        for _ in range(repeats):
            call()
        if device == "cuda":
            torch.cuda.synchronize()

    return 1000 * median(race({"": run}, rounds)[0][""]) / repeats


def time_model(stats: Statistics, rows: pa.Table, encoder: str, train: TrainSettings, rounds: int) -> list[float]:
    """The milliseconds of a step, and of scoring a batch as validation does."""
    engine, packer = start_engine(train), Packer(stats.rules, BinaryTask("clicked"))
    model = ClickModel(stats, ModelSettings.model_validate(NETWORK | {"encoder": encoder}))
    learner = Learner(model, train, engine, packer.layout, len(rows), average=0.99)
    words = torch.from_numpy(packer.pack(rows)).to(engine.device)
    step = milliseconds(partial(learner.step, words, len(rows)), train.device, rounds)
    score = BatchScorer(model.eval(), Batch(len(rows), packer.layout, engine.device), learner.runtime.replayed)
    return [step, milliseconds(partial(score, words), train.device, rounds)]


def by_encoder(rows: pa.Table, names: list[str], train: TrainSettings, rounds: int) -> None:
    stats = Statistics.fit(rows, ["n*"], label="clicked")
    times = {name: time_model(stats, rows, name, train, rounds) for name in dict.fromkeys(["field", *names])}
    lines = [
        [f"`{name}`", *(f"{time:.2f} ({time / base:.2f}x)" for time, base in zip(found, times["field"], strict=True))]
        for name, found in times.items()
    ]
    title = f"{len(rows):,} rows by {stats.width} fields under a 3 x 400 DNN{', compiled' if train.compile else ''}"
    print_lines(title, ["Encoder", "Step, ms (of `field`)", "Scoring"], lines)
    for name, step, scoring in lines:
        print_figure(f"A step and scoring with {name}, ms (of `field`)", f"{step}; {scoring}")


def by_table_size(size: int, train: TrainSettings, rounds: int) -> None:
    rows, lines = click_log(size, 13, ID_FIELDS), []
    for buckets in (400, 40_000, 400_000):
        stats = Statistics.fit(rows, ["n*"], ["c[0-9]*"], "clicked", hash={"*": buckets})
        step, _ = time_model(stats, rows, "knots", train, rounds)
        lines.append([f"{ID_FIELDS * buckets:,}", f"{step:.1f}"])
    print_lines(f"A step of {size:,} rows with {ID_FIELDS} categorical fields", ["Ids", "Milliseconds"], lines)
    print_figure(
        f"A step with {ID_FIELDS} categorical fields, ms", "; ".join(f"{ms} at {ids} ids" for ids, ms in lines)
    )


def main() -> None:
    parser = size_arguments(__doc__, rows=4096, rounds=9)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--encoders", nargs="*", default=list(ENCODERS), choices=list(ENCODERS))
    parser.add_argument("--compile", action="store_const", const=True, help="a GPU replays the step in any case")
    arguments = parser.parse_args()
    train = TrainSettings(device=arguments.device, compile=arguments.compile)
    if arguments.encoders:
        by_encoder(click_log(arguments.rows, arguments.fields), arguments.encoders, train, arguments.rounds)
    by_table_size(arguments.rows, train, arguments.rounds)


if __name__ == "__main__":
    main()
