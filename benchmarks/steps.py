"""The time of a whole training step and of inference, by encoder and by the size of the id table. Synthetic rows."""

from collections.abc import Callable
from functools import partial
from statistics import median

import torch

from benchmarks.synthetic import click_log
from benchmarks.timing import print_lines, race, size_arguments
from encoders import ENCODERS
from fieldwise import Statistics
from fieldwise.label import Label
from fieldwise.packing import Packer
from fieldwise.settings import ModelSettings, TrainSettings
from training.engines import start_engine
from training.learner import Learner
from training.model import ClickModel
from training.transfer import Batch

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


def prepare(stats: Statistics, rows: object, encoder: str, train: TrainSettings) -> tuple[Learner, Batch]:
    torch.compiler.reset()
    engine, packer = start_engine(train), Packer(stats.rules, Label("clicked"))
    model = ClickModel(stats, ModelSettings.model_validate(NETWORK | {"encoder": encoder}))
    return Learner(model, train, engine, 0.99), Batch.unpack(
        torch.from_numpy(packer.pack(rows)).to(engine.device), packer.layout
    )


@torch.no_grad()
def infer(model: Callable, batch: Batch) -> None:
    with torch.autocast("cuda", torch.bfloat16, batch.inputs.is_cuda):
        model(batch.inputs, batch.ids)


def by_encoder(rows: object, names: list[str], device: str, rounds: int) -> None:
    """On a GPU each is timed compiled, as long runs are, and eagerly."""
    stats, times = Statistics.fit(rows, ["n*"], label="clicked"), {}
    for name in dict.fromkeys(["field", *names]):
        times[name] = []
        for compiled in (True, False) if device == "cuda" else (False,):
            learner, batch = prepare(stats, rows, name, TrainSettings(device=device, compile=compiled))
            step = milliseconds(partial(learner.step, batch, len(rows)), device, rounds)
            model = torch.compile(learner.model.eval(), dynamic=False, disable=not compiled)
            times[name].append((step, milliseconds(partial(infer, model, batch), device, rounds)))
    lines = [
        [
            f"`{name}`",
            *(f"{own:.2f} ({own / base:.2f}x)" for own, base in zip(found[0], times["field"][0], strict=True)),
            *(
                f"{own:.2f} ({own / best:.2f}x)"
                for eager in found[1:]
                for own, best in zip(eager, found[0], strict=True)
            ),
        ]
        for name, found in times.items()
    ]
    heads = ["Encoder", "Step, ms (of `field`)", "Inference", "Eager step (of compiled)", "Eager inference"]
    print_lines(f"{len(rows):,} rows by {stats.width} fields under a 3 x 400 DNN", heads[: len(lines[0])], lines)


def by_table_size(size: int, device: str, rounds: int) -> None:
    rows, lines = click_log(size, 13, ID_FIELDS), []
    for buckets in (400, 40_000, 400_000):
        stats = Statistics.fit(rows, ["n*"], ["c[0-9]*"], "clicked", hash={"*": buckets})
        learner, batch = prepare(stats, rows, "knots", TrainSettings(device=device))
        lines.append(
            [f"{ID_FIELDS * buckets:,}", f"{milliseconds(partial(learner.step, batch, size), device, rounds):.1f}"]
        )
    print_lines(f"A step of {size:,} rows with {ID_FIELDS} categorical fields", ["Ids", "Milliseconds"], lines)


def main() -> None:
    parser = size_arguments(__doc__, rows=4096, rounds=9)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--encoders", nargs="*", default=list(ENCODERS), choices=list(ENCODERS))
    arguments = parser.parse_args()
    if arguments.encoders:
        by_encoder(click_log(arguments.rows, arguments.fields), arguments.encoders, arguments.device, arguments.rounds)
    by_table_size(arguments.rows, arguments.device, arguments.rounds)


if __name__ == "__main__":
    main()
