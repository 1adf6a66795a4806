"""PLE-B forward and backward, beside rtdl-num-embeddings, on synthetic fields. On a GPU, also its compiled form."""

from functools import partial
from statistics import median

import torch
from torch import Tensor, nn

from benchmarks.rtdl_peer import COMPLETE_KINDS, rtdl_encoder, shaken_model
from benchmarks.synthetic import click_log
from benchmarks.timing import print_figure, print_table, race, size_arguments
from fieldwise import Statistics

PEER, COMPILED_PEER = "rtdl-num-embeddings", "rtdl under `torch.compile`"
TARGETS = {PEER: "15x", COMPILED_PEER: "6x"}


def passes(encoder: nn.Module, x: Tensor, upstream: Tensor, repeats: int) -> None:
    for _ in range(repeats):
        encoder.zero_grad()
        encoder(x).backward(upstream)
    if x.is_cuda:
        torch.cuda.synchronize()


def main() -> None:
    parser = size_arguments(__doc__, rows=4096, rounds=15)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--kinds", nargs="+", default=COMPLETE_KINDS, choices=COMPLETE_KINDS)
    arguments = parser.parse_args()
    device, repeats = arguments.device, 20 if arguments.device == "cuda" else 1
    rows = click_log(arguments.rows, arguments.fields, kinds=arguments.kinds)
    stats = Statistics.fit(rows, ["n*"])
    ours = shaken_model(stats, {"dim": 16}).encoder
    peer, ours = rtdl_encoder(ours).to(device), ours.to(device)
    x, z = (torch.from_numpy(form(rows)).to(device) for form in (stats.transform, stats.standardize))
    upstream = torch.randn(*x.shape, 16, device=device)

    encoders = {PEER: (peer, z), "Fieldwise": (ours, x)}
    if device == "cuda":
        encoders[COMPILED_PEER] = (torch.compile(peer), z)
    contenders = {name: partial(passes, *pair, upstream, repeats) for name, pair in encoders.items()}
    seconds = {name: [own / repeats for own in times] for name, times in race(contenders, arguments.rounds)[0].items()}

    torch.testing.assert_close(ours(x), peer(z), atol=1e-3, rtol=1e-4)
    torch.testing.assert_close(ours.steps.grad[:, 0], peer.linear.weight.grad[:, 0], atol=0.05, rtol=1e-3)
    title = f"PLE-B, {arguments.rows:,} rows by {arguments.fields} fields ({', '.join(arguments.kinds)}), 64 bins"
    print_table(title, seconds, [PEER], arguments.rows)
    for name in (name for name in TARGETS if name in seconds):
        ratio = median(seconds[name]) / median(seconds["Fieldwise"])
        print_figure(f"{title}, against {name}", f"{ratio:.1f}x", TARGETS[name])
    if device == "cuda":
        for name, run in contenders.items():
            torch.cuda.reset_peak_memory_stats()
            held = torch.cuda.memory_allocated()
            run()
            print(f"{name}: a peak of {(torch.cuda.max_memory_allocated() - held) >> 20:,} MiB")


if __name__ == "__main__":
    main()
