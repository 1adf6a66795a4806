"""Carry out a comparison's plan: tune, fill the matrix, and time the winners, reusing whatever is stored."""

import json
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from fieldwise.config.settings import EncoderSettings
from fieldwise.errors import FieldwiseError
from fieldwise.shards.table import Shards
from fieldwise.store import storage
from fieldwise.store.stages import finished_stages, read_manifest
from jobs.launch.cells import Answers, Request
from training.comparison.cell import KIND
from training.comparison.costs import cost_stage
from training.comparison.plan import Cell, Plan
from training.comparison.recommendation import recommend
from training.comparison.results import REFERENCE, Outcome, Pair, Results, auc, choose_winners
from training.runs import Run

_TABLE = pa.schema(
    [(name, pa.string()) for name in ("phase", "dataset", "encoder", "backbone", "scaling", "options")]
    + [("seed", pa.int64()), ("status", pa.string()), ("error", pa.string()), ("epochs", pa.int64())]
    + [(f"{split}_{name}", pa.float64()) for split in ("valid", "test") for name in ("auc", "logloss")]
    + [("seconds", pa.float64()), ("slices", pa.string()), ("stats_id", pa.string())]
)

log = logging.getLogger(__name__)


class Matrix:
    results: Results

    def __init__(
        self, plan: Plan, output: str, shards: Mapping[str, Shards], launch: Callable[[Sequence[Request]], Answers]
    ) -> None:
        self.plan, self.output, self.shards, self.launch = plan, output, shards, launch
        self._earlier = finished_stages(output, KIND)
        self._keys: dict[Cell, str] = {}
        self._outcomes: dict[str, Outcome] = {}  # by key, which cells that would train alike share
        self._untimed: list[dict[str, str]] = []

    def run(self) -> None:
        self.trials = self._fill(self.plan.trials(), "Trial")
        winners = choose_winners(self.plan, self.trials)
        self.results = Results(self.plan, winners, self._fill(self.plan.matrix(winners), "Cell"), {})
        if all("error" in outcome for outcome in self.results.outcomes.values()):
            raise FieldwiseError(f"Every run failed. The first: {next(iter(self.results.outcomes.values()))['error']}")
        self.results = replace(self.results, costs={pair: self._time(pair) for pair in self.results.pairs})

    def reused(self) -> int:
        return sum(self._keys[cell] in self._earlier for cell in self.results.outcomes)

    def _run(self, cell: Cell) -> Run:
        return Run(self.output, self.shards[cell.dataset], self.plan.model(cell), self.plan.train(cell))

    def _fill(self, cells: Sequence[Cell], kind: str) -> dict[Cell, Outcome]:
        """A failure is not stored, so the next command tries that cell again."""
        self._keys |= {cell: self._run(cell).stage(KIND).key for cell in cells}
        known = self._earlier.keys() | self._outcomes.keys()
        wanted = list({self._keys[cell]: cell for cell in cells if self._keys[cell] not in known}.values())
        if wanted:
            log.info("%ss to train: %d of %d", kind, len(wanted), len(cells))
            answers = self.launch([{"train": self._run(cell).to_json()} for cell in wanted])
            for done, (place, error) in enumerate(answers, 1):
                cell = wanted[place]
                if error:
                    self._outcomes[self._keys[cell]] = {"error": error}
                state = f"FAILED: {error.splitlines()[-1]}" if error else "done"
                log.info("%s %d of %d (%s): %s", kind, done, len(wanted), ", ".join(map(str, cell[:5])), state)
        stored = finished_stages(self.output, KIND)
        for key in {self._keys[cell] for cell in cells} - self._outcomes.keys():
            self._outcomes[key] = read_manifest(stored[key]) if key in stored else {"error": _NOT_SHARED}
        return {cell: self._outcomes[self._keys[cell]] for cell in cells}

    def _time(self, pair: Pair) -> dict[str, Any]:
        """After all training has ended, and one pair at a time, so that nothing else of ours is running."""
        plan, (dataset, backbone), rows = self.plan, pair, self.plan.settings.latency_rows
        cells = [
            Cell(dataset, encoder, backbone, plan.scalings[0], plan.seeds[0], candidate)
            for encoder, candidate in self.results.winners.items()
        ]
        runs = {cell.encoder: self._run(cell) for cell in cells if "error" not in self.results.outcomes[cell]}
        if not runs:
            return {}
        any_run = next(iter(runs.values()))
        plain = any_run.model.model_copy(update={"encoder": EncoderSettings(name=REFERENCE)})
        runs.setdefault(REFERENCE, replace(any_run, model=plain))
        stage, error = cost_stage(runs, rows), None
        for folder in stage.finished():
            if read_manifest(folder)["errors"]:
                storage.remove(folder)  # like a failed cell, a failed timing is tried again
        if not stage.finished():
            log.info("Timing %d encoders: %s, %s", len(runs), dataset, backbone)
            ((_, error),) = self.launch([{"time": {label: run.to_json() for label, run in runs.items()}, "rows": rows}])
        timed: Any = (
            {"costs": {}, "errors": dict.fromkeys(runs, error)} if error else read_manifest(stage.finished()[0])
        )
        for encoder, cause in timed["errors"].items():
            log.warning("%s could not be timed on %s under %s: %s", encoder, dataset, backbone, cause)
            self._untimed.append({"dataset": dataset, "encoder": encoder, "backbone": backbone, "error": cause})
        return dict(timed["costs"])

    def summary(self) -> dict[str, Any]:
        plan, results = self.plan, self.results
        failed = [
            cell._asdict() | {"error": outcome["error"]}
            for cell, outcome in {**self.trials, **results.outcomes}.items()
            if "error" in outcome
        ]
        return {
            "ranking": results.ranking,
            "recommendation": recommend(results),
            "runs": len(results.outcomes),
            "tuning_runs": len(self.trials),
            "failed": failed,
            "untimed": self._untimed,
            "pairs": [{"dataset": dataset, "backbone": backbone} for dataset, backbone in results.pairs],
            "seeds": plan.seeds,
            "latency": {"rows": plan.settings.latency_rows, "budget_ms": plan.settings.latency_ms},
            "datasets": {name: {"stats_id": own.stats_id, "rows": own.rows} for name, own in self.shards.items()},
            **results.tests(),
            "slices": results.slices(),
            "scalings": results.scalings(),
            "tuning": [
                {"dataset": cell.dataset, "encoder": cell.encoder, "auc": auc(outcome)}
                | {"options": plan.candidates[cell.encoder][cell.candidate]}
                for cell, outcome in self.trials.items()
            ],
        }

    def table(self) -> pa.Table:
        """A row for each trial and each cell."""
        lines = []
        for phase, outcomes in (("tuning", self.trials), ("matrix", self.results.outcomes)):
            for cell, outcome in outcomes.items():
                metrics = outcome.get("metrics", {})
                slices = {split: own["slices"] for split, own in metrics.items() if "slices" in own}
                lines.append(
                    {"phase": phase, **cell._asdict(), **outcome, "status": "done" if metrics else "failed"}
                    | {f"{split}_{name}": value for split, own in metrics.items() for name, value in own.items()}
                    | {"options": json.dumps(self.plan.candidates[cell.encoder][cell.candidate])}
                    | {"slices": json.dumps(slices) if slices else None}
                    | {"stats_id": self.shards[cell.dataset].stats_id}
                )
        return pa.Table.from_pylist(lines, _TABLE)


_NOT_SHARED = "The run ended, but its result is not under `output`. Executors must share that location with the driver."
