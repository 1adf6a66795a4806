"""Training PLE-B from shards, beside the same model with rtdl's encoder and its data already on the device."""

import math
import tempfile
from statistics import median

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.local_shards import write_local_shards
from benchmarks.rtdl_peer import COMPLETE_KINDS, with_rtdl_encoder
from benchmarks.steps import NETWORK
from benchmarks.synthetic import click_log
from benchmarks.timing import print_table, race, size_arguments
from fieldwise.settings import ModelSettings, TrainSettings
from training.engines import start_engine
from training.loop import Trainer
from training.readers import load_reader

BATCH = 8192
PEER = "rtdl's encoder, data on the device"


def peer_epoch(model: nn.Module, optimizer: torch.optim.Optimizer, scores: Tensor, labels: Tensor) -> float:
    losses = []
    for z, y in zip(*(own.chunk(math.ceil(len(labels) / BATCH)) for own in (scores, labels)), strict=True):
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, z.is_cuda):
            logits = model(z, z[:, :0])
        losses.append(nn.functional.binary_cross_entropy_with_logits(logits[:, 0], y))
        losses[-1].backward()
        optimizer.step()
    return torch.stack(losses).detach().mean().item()


def main() -> None:
    parser = size_arguments(__doc__, rows=2_000_000, fields=512)
    parser.add_argument("--device", default="cuda", choices=["cpu", "cuda"])
    parser.add_argument("--engine", default="ddp", choices=["ddp", "horovod"])
    arguments = parser.parse_args()
    device, rows = arguments.device, click_log(arguments.rows, arguments.fields, kinds=COMPLETE_KINDS)
    train = TrainSettings(batch_size=BATCH, device=device, engine=arguments.engine, compile=device == "cuda")
    with tempfile.TemporaryDirectory() as folder:
        shards = write_local_shards(folder, {"train": rows, "valid": rows[:1000]}, "clicked", ["n*"])
        trainer, waited = Trainer(shards, train, start_engine(train), load_reader(train.reader)), []
        learner = trainer.start(ModelSettings.model_validate(NETWORK | {"encoder": {"name": "ple_b", "bins": 64}}))
        peer = with_rtdl_encoder(learner.model).to(device)
        optimizer = torch.optim.AdamW(peer.parameters(), train.learning_rate, weight_decay=0, fused=True)
        columns = (shards.statistics.standardize(rows), rows["clicked"].to_numpy().astype(np.float32))
        scores, labels = (torch.from_numpy(own).to(device) for own in columns)

        def ours() -> float:
            loss = trainer.train_epoch(learner, learner.steps)
            waited.append(trainer.waited)
            return loss

        contenders = {PEER: lambda: peer_epoch(peer, optimizer, scores, labels), "Fieldwise, from shards": ours}
        seconds, losses = race(contenders, arguments.rounds)

    title = f"An epoch of {arguments.rows:,} synthetic rows by {arguments.fields} fields, in batches of {BATCH:,}"
    print_table(title, seconds, [PEER], arguments.rows)
    share = median(np.divide(waited[1:], seconds["Fieldwise, from shards"]))
    print(f"Waiting for data: {share:.1%}. The last epoch's losses: {losses}")
    np.testing.assert_allclose(*losses.values(), rtol=0.25)  # the same start, but other batches


if __name__ == "__main__":
    main()
