"""The two things that a comparison asks of a worker: to train a cell, or to time some models.

A request holds its runs as JSON, and imports the training code only when it is carried out. A Spark task can
therefore pass it on to a worker without loading torch.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from jobs.launch.run_encoding import decode_run, encode_run

if TYPE_CHECKING:
    from training.runs import Run


@dataclass(frozen=True)
class TrainingRequest:
    run_json: str

    def carry_out(self) -> None:
        from training.comparison.cell import train_cell

        train_cell(decode_run(self.run_json))


@dataclass(frozen=True)
class TimingRequest:
    run_json_by_label: Mapping[str, str]
    rows: int

    def carry_out(self) -> None:
        from training.comparison.costs import measure_costs

        runs = {label: decode_run(run_json) for label, run_json in self.run_json_by_label.items()}
        measure_costs(runs, self.rows)


CellRequest = TrainingRequest | TimingRequest


def training_request(run: "Run") -> CellRequest:
    """Ask for one cell to be trained and its figures to be stored."""
    return TrainingRequest(encode_run(run))


def timing_request(runs: Mapping[str, "Run"], rows: int) -> CellRequest:
    """Ask for the costs of these models to be measured and stored. Latency is measured on `rows` rows."""
    return TimingRequest({label: encode_run(run) for label, run in runs.items()}, rows)
