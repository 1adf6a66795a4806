"""PLE-B forward and backward, beside rtdl-num-embeddings, on synthetic fields. On a GPU, also their compiled forms."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from statistics import median

import torch
from torch import Tensor, nn

from benchmarks.rtdl_peer import COMPLETE_KINDS, rtdl_encoder, shaken_model
from benchmarks.synthetic import click_log
from benchmarks.timing import print_figure, print_table, race, size_arguments
from fieldwise import Statistics
from training.loop.graphs import Replayed

PEER, COMPILED_PEER = "rtdl-num-embeddings", "rtdl under `torch.compile`"
OURS, REPLAYED, COMPILED = "Fieldwise", "Fieldwise, replayed", "Fieldwise, compiled and replayed"
TARGETS = {PEER: "15x", COMPILED_PEER: "6x"}


def both_passes(encoder: nn.Module, x: Tensor, upstream: Tensor) -> None:
    encoder.zero_grad()
    encoder(x).backward(upstream)


def repeat(work: Callable[[], None], times: int, device: torch.device) -> None:
    for _ in range(times):
        work()
    if device.type == "cuda":
        torch.cuda.synchronize()


def print_peak_memory(name: str, work: Callable[[], None]) -> None:
    torch.cuda.reset_peak_memory_stats()
    held = torch.cuda.memory_allocated()
    work()
    print(f"{name}: a peak of {(torch.cuda.max_memory_allocated() - held) >> 20:,} MiB")


def main() -> None:
    parser = size_arguments(__doc__, rows=4096, rounds=15)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--kinds", nargs="+", default=COMPLETE_KINDS, choices=COMPLETE_KINDS)
    arguments = parser.parse_args()
    device = torch.device(arguments.device)
    repeats = 20 if device.type == "cuda" else 1
    rows = click_log(arguments.rows, arguments.fields, kinds=arguments.kinds)
    stats = Statistics.fit(rows, ["n*"])
    ours = shaken_model(stats, {"dim": 16}).encoder
    peer = rtdl_encoder(ours).to(device)
    ours = ours.to(device)
    x = torch.from_numpy(stats.transform(rows)).to(device)
    z = torch.from_numpy(stats.standardize(rows)).to(device)
    upstream = torch.randn(*x.shape, 16, device=device)

    passes = {PEER: partial(both_passes, peer, z, upstream), OURS: partial(both_passes, ours, x, upstream)}
    copies = [deepcopy(ours), deepcopy(ours)] if device.type == "cuda" else []
    if copies:
        # Training replays its step. The peer's kernels outlast their launches, so it would gain nothing by that.
        passes[COMPILED_PEER] = partial(both_passes, torch.compile(peer), z, upstream)
        passes[REPLAYED] = Replayed(partial(both_passes, copies[0], x, upstream), device)
        passes[COMPILED] = Replayed(partial(both_passes, torch.compile(copies[1]), x, upstream), device)
    contenders = {name: partial(repeat, work, repeats, device) for name, work in passes.items()}
    totals, _ = race(contenders, arguments.rounds)
    seconds = {name: [total / repeats for total in rounds] for name, rounds in totals.items()}

    title = f"PLE-B, {arguments.rows:,} rows by {arguments.fields} fields ({', '.join(arguments.kinds)}), 64 bins"
    print_table(title, seconds, [PEER], arguments.rows)
    medians = {name: median(times) for name, times in seconds.items()}
    for rival in (name for name in TARGETS if name in medians):
        ratios = [f"{medians[rival] / time:.1f}x ({name})" for name, time in medians.items() if name not in TARGETS]
        print_figure(f"{title}, against {rival}", "; ".join(ratios), TARGETS[rival])
    if device.type == "cuda":
        for name in (PEER, COMPILED_PEER, OURS):
            print_peak_memory(name, passes[name])

    torch.testing.assert_close(ours(x), peer(z), atol=1e-3, rtol=1e-4)
    # In a narrow bin, the peer's float32 z-scores are off by up to 1% of its width, alike for all tied rows.
    tolerance = 0.01 * arguments.rows**0.5
    torch.testing.assert_close(ours.steps.grad[:, 0], peer.linear.weight.grad[:, 0], atol=tolerance, rtol=0)
    for copy in copies:
        torch.testing.assert_close(copy.steps.grad, ours.steps.grad, atol=0.05, rtol=1e-3)


if __name__ == "__main__":
    main()
