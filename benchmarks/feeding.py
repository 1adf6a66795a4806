"""Training PLE-B from shards, beside the same model with rtdl's encoder and its data already on the device."""

import math
import tempfile
from dataclasses import replace
from statistics import median

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.local_shards import write_local_shards
from benchmarks.rtdl_peer import COMPLETE_KINDS, with_rtdl_encoder
from benchmarks.steps import NETWORK
from benchmarks.synthetic import click_log
from benchmarks.timing import print_figure, print_table, race, size_arguments
from fieldwise.config.settings import ModelSettings, TrainSettings
from training.data.readers import load_reader
from training.engines import start_engine
from training.loop.fit import Trainer

BATCH = 8192
PEER, OURS = "rtdl's encoder with its data on the device", "Fieldwise, from shards"


def peer_epoch(model: nn.Module, optimizer: torch.optim.Optimizer, scores: Tensor, labels: Tensor) -> float:
    losses = []
    steps = math.ceil(len(labels) / BATCH)
    for z, y in zip(scores.chunk(steps), labels.chunk(steps), strict=True):
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, z.is_cuda):
            logits = model({"inputs": z, "ids": z[:, :0]}).logits[0]
        losses.append(nn.functional.binary_cross_entropy_with_logits(logits[:, 0], y))
        losses[-1].backward()
        optimizer.step()
    return torch.stack(losses).detach().mean().item()


def main() -> None:
    parser = size_arguments(__doc__, rows=500_000, fields=512)
    parser.add_argument("--repeats", type=int, default=8, help="how often an epoch reads those rows")
    parser.add_argument("--device", default="cuda", choices=["cpu", "cuda"])
    parser.add_argument("--engine", default="ddp", choices=["ddp", "horovod"])
    arguments = parser.parse_args()
    device, rows = arguments.device, click_log(arguments.rows, arguments.fields, kinds=COMPLETE_KINDS)
    train = TrainSettings(batch_size=BATCH, device=device, engine=arguments.engine, compile=device == "cuda")
    with tempfile.TemporaryDirectory() as folder:
        shards = write_local_shards(folder, {"train": rows, "valid": rows[:1000]}, "clicked", ["n*"])
        shards = replace(shards, files=[*shards.files] * arguments.repeats)
        trainer, wait_shares = Trainer(shards, train, start_engine(train), load_reader(train.reader)), []
        learner = trainer.build_learner(
            ModelSettings.model_validate(NETWORK | {"encoder": {"name": "ple_b", "bins": 64}})
        )
        peer = with_rtdl_encoder(learner.model).to(device)
        optimizer = torch.optim.AdamW(peer.parameters(), train.learning_rate, weight_decay=0, fused=True)
        columns = (shards.statistics.standardize(rows), rows["clicked"].to_numpy().astype(np.float32))
        scores, labels = (torch.from_numpy(column).to(device) for column in columns)

        def ours() -> float:
            (stretch,) = trainer.train_epoch(learner, len(wait_shares) + 1)
            wait_shares.append(stretch.speed.throughput().data_wait_share)
            return stretch.loss / stretch.speed.rows

        def theirs() -> float:
            return np.mean([peer_epoch(peer, optimizer, scores, labels) for _ in range(arguments.repeats)])

        contenders = {PEER: theirs, OURS: ours}
        first_losses = [epoch() for epoch in contenders.values()]  # later, both have learnt these rows by heart
        seconds, _ = race(contenders, arguments.rounds)

    epoch_rows = shards.rows["train"]
    title = f"An epoch of {epoch_rows:,} synthetic rows by {arguments.fields} fields, in batches of {BATCH:,}"
    print_table(title, seconds, [PEER], epoch_rows)
    rate, ratio = epoch_rows / median(seconds[OURS]), median(seconds[PEER]) / median(seconds[OURS])
    print_figure(title, f"{rate:,.0f} rows a second, {ratio:.1f}x {PEER}", "6,000,000 rows a second")
    print_figure("Its time waiting for data", f"{median(wait_shares[-arguments.rounds :]):.1%}", "under 10%")
    np.testing.assert_allclose(*first_losses, rtol=0.25)  # the same start, but other batches


if __name__ == "__main__":
    main()
