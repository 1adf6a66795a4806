"""Train the cells of a comparison that are not stored yet."""

import logging
from collections.abc import Mapping, Sequence

from fieldwise.shards.table import Shards
from fieldwise.store import layout
from fieldwise.store.manifests import read_manifest
from fieldwise.store.stages import finished_stages
from jobs.comparison.text import last_line
from jobs.launch.cell_requests import training_request
from jobs.launch.cells import CellRunner
from training.comparison.outcomes import CellFailure, CellFigures, Outcome
from training.comparison.plan import Cell, Plan
from training.runs import Run

_NOT_SHARED = "The run ended, but its result is not under `output`. Executors must share that location with the driver."

log = logging.getLogger(__name__)


class CellTrainer:
    """Cells with equal settings have the same stage key, and are trained once. So a winning trial counts as a cell."""

    def __init__(self, plan: Plan, output: str, shards: Mapping[str, Shards], runner: CellRunner) -> None:
        self._plan = plan
        self._output = output
        self._shards = shards  # by dataset
        self._runner = runner
        self._stored_at_start = set(finished_stages(output, layout.CELLS))
        self._keys: dict[Cell, str] = {}
        self._outcomes: dict[str, Outcome] = {}  # by key

    def run_of(self, cell: Cell) -> Run:
        plan = self._plan
        tasks = plan.datasets[cell.dataset].tasks
        return Run(self._output, self._shards[cell.dataset], plan.model(cell), plan.train(cell), tasks=tasks)

    def train(self, cells: Sequence[Cell], noun: str) -> dict[Cell, Outcome]:
        """Return the outcome of every cell. `noun` is what the log calls one of them."""
        untrained: dict[str, Cell] = {}
        for cell in cells:
            key = self.run_of(cell).stage(layout.CELLS).key
            self._keys[cell] = key
            if key not in self._stored_at_start and key not in self._outcomes:
                untrained[key] = cell
        if untrained:
            log.info("%ss to train: %d of %d", noun, len(untrained), len(cells))
            self._launch(list(untrained.values()), noun)
        self._read_stored(cells)
        return {cell: self._outcomes[self._keys[cell]] for cell in cells}

    def was_reused(self, cell: Cell) -> bool:
        """Tell whether an earlier command had already trained a cell that `train` has returned."""
        return self._keys[cell] in self._stored_at_start

    def _launch(self, cells: Sequence[Cell], noun: str) -> None:
        results = self._runner([training_request(self.run_of(cell)) for cell in cells])
        for ended, result in enumerate(results, start=1):
            cell = cells[result.request_index]
            state = "done"
            if result.error:
                self._outcomes[self._keys[cell]] = CellFailure(result.error)
                state = f"FAILED: {last_line(result.error)}"
            name = f"{cell.dataset}, {cell.encoder}, {cell.backbone}, {cell.scaling}, {cell.seed}"
            log.info("%s %d of %d (%s): %s", noun, ended, len(cells), name, state)

    def _read_stored(self, cells: Sequence[Cell]) -> None:
        folders = finished_stages(self._output, layout.CELLS)
        for cell in cells:
            key = self._keys[cell]
            if key in self._outcomes:
                continue
            if key in folders:
                self._outcomes[key] = read_manifest(folders[key], CellFigures)
            else:
                self._outcomes[key] = CellFailure(_NOT_SHARED)
