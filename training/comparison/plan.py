"""The runs of a comparison: the trials that tune each encoder, and then the matrix of cells."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

from encoders import ENCODERS
from fieldwise.config.run_config import Config
from fieldwise.config.settings import CompareSettings, Component, EncoderSettings, ModelSettings, TrainSettings
from fieldwise.errors import InputError, did_you_mean
from training.comparison.candidates import candidates_for
from training.comparison.options import ENCODER_RATE, Options, describe_options
from training.comparison.summary import PlannedRun, RunListing
from training.model.parts import resolve_model

DEFAULT_SCALING = "default"
DEFAULT_ENCODERS = ("knots", "field", "quantile", "ple_b", "deer", "plr", "autodis")
MAX_RUNS = 100_000

Winners = Mapping[str, int]  # for each encoder, the index of its best candidate


class Pair(NamedTuple):
    dataset: str
    backbone: str


class Cell(NamedTuple):
    """One training run. The names are keys of the plan's mappings."""

    dataset: str
    encoder: str
    backbone: str
    scaling: str
    seed: int
    candidate: int  # an index into the encoder's candidates


class Plan:
    """Everything that a config's `compare` asks for. Building it checks every name and option before any training."""

    def __init__(self, config: Config) -> None:
        self.settings = config.compare
        encoders = _requested_encoders(self.settings)
        self.datasets = {name: _starting_cold(dataset) for name, dataset in config.datasets().items()}
        self.encoders = _by_label(encoders, "encoders")
        self.backbones = _by_label(self.settings.backbones or [config.model.backbone], "backbones")
        self.scalings = list(dict.fromkeys(self.settings.scalings))
        self.seeds = list(dict.fromkeys(self.settings.seeds))
        self._check_size()
        self.candidates = self._list_candidates(config.train.encoder_rate)
        self._check_models()

    def trials(self) -> list[Cell]:
        """List every candidate on every dataset, under the first backbone, scaling and seed."""
        backbone = next(iter(self.backbones))
        return [
            Cell(dataset, encoder, backbone, self.scalings[0], self.seeds[0], candidate)
            for dataset, encoder, candidate in product(self.datasets, self.encoders, range(self.settings.trials))
        ]

    def matrix(self, winners: Winners | None = None) -> list[Cell]:
        """List every cell, with each encoder's winning candidate. Before tuning, the first candidate stands in."""
        winners = winners or dict.fromkeys(self.encoders, 0)
        combinations = product(self.datasets, self.encoders, self.backbones, self.scalings, self.seeds)
        return [
            Cell(dataset, encoder, backbone, scaling, seed, winners[encoder])
            for dataset, encoder, backbone, scaling, seed in combinations
        ]

    def listing(self) -> RunListing:
        """List the runs as a dry run prints them."""
        trials = [_planned_run(cell, self.options(cell)) for cell in self.trials()]
        cells = [_planned_run(cell, candidate=None) for cell in self.matrix()]
        return RunListing(runs=len(cells), tuning_runs=len(trials), cells=cells, trials=trials)

    def first_cell(self, pair: Pair, encoder: str, winners: Winners) -> Cell:
        """Return the encoder's cell in this pair that has the first scaling and the first seed."""
        return Cell(pair.dataset, encoder, pair.backbone, self.scalings[0], self.seeds[0], winners[encoder])

    def options(self, cell: Cell) -> Options:
        """Return the options of the cell's candidate."""
        return self.candidates[cell.encoder][cell.candidate]

    def model(self, cell: Cell) -> ModelSettings:
        options = {key: value for key, value in self.options(cell).items() if key != ENCODER_RATE}
        changes: dict[str, Any] = {
            "encoder": EncoderSettings.model_validate(self.encoders[cell.encoder].model_dump() | options),
            "backbone": self.backbones[cell.backbone],
        }
        if cell.scaling != DEFAULT_SCALING:
            changes["scaling"] = cell.scaling
        return self.datasets[cell.dataset].model.model_copy(update=changes)

    def train(self, cell: Cell) -> TrainSettings:
        """Return the cell's training settings. It has one rank, because cells run in parallel instead."""
        settings = self.datasets[cell.dataset].train
        rate = self.options(cell).get(ENCODER_RATE) or settings.encoder_rate
        return settings.model_copy(update={"seed": cell.seed, "encoder_rate": rate, "workers": 1, "engine": "ddp"})

    def _check_size(self) -> None:
        axes = (self.datasets, self.encoders, self.backbones, self.scalings, self.seeds)
        cells = math.prod(len(axis) for axis in axes)
        trials = self.settings.trials * len(self.datasets) * len(self.encoders)
        runs = cells + trials
        if runs > MAX_RUNS:
            raise InputError(f"`compare` asks for {runs:,} runs, past the limit of {MAX_RUNS:,}. Shorten its lists.")

    def _list_candidates(self, given_rate: float) -> dict[str, list[Options]]:
        """`compare.candidates` may name an encoder by its label or by its plain name."""
        declared = self.settings.candidates
        compared = {*self.encoders, *(encoder.name for encoder in self.encoders.values())}
        for name in declared:
            if name not in compared and name not in ENCODERS:
                raise InputError(
                    f"`compare.candidates` has {name!r}, which is no encoder. {did_you_mean(name, compared)}"
                )
        candidates = {}
        for label, encoder in self.encoders.items():
            listed = declared.get(label, declared.get(encoder.name))
            candidates[label] = candidates_for(encoder, listed, self.settings.trials, given_rate)
        return candidates

    def _check_models(self) -> None:
        cells_of_first_seed = [cell for cell in self.matrix() if cell.seed == self.seeds[0]]
        for cell in [*self.trials(), *cells_of_first_seed]:
            resolve_model(self.model(cell))


def _planned_run(cell: Cell, candidate: Options | None) -> PlannedRun:
    return PlannedRun(
        dataset=cell.dataset,
        encoder=cell.encoder,
        backbone=cell.backbone,
        scaling=cell.scaling,
        seed=cell.seed,
        candidate=candidate,
    )


def _requested_encoders(settings: CompareSettings) -> Sequence[EncoderSettings]:
    if not settings.encoders:
        return [EncoderSettings(name=name) for name in DEFAULT_ENCODERS]
    if settings.encoders == [EncoderSettings(name="all")]:
        return [EncoderSettings(name=name) for name in ENCODERS]
    return settings.encoders


def _starting_cold(config: Config) -> Config:
    """Cells start from new weights, so they need the whole window, and statistics that are fitted on it."""
    window = config.window and config.window.model_copy(update={"start": "cold"})
    return config.model_copy(update={"window": window})


def _by_label[C: Component](components: Sequence[C], config_key: str) -> dict[str, C]:
    """Label each by its name. Where a name is listed more than once, the options are added, as in "deer(bins=8)"."""
    name_counts = Counter(component.name for component in components)
    labelled = {}
    for component in components:
        label = component.name
        if name_counts[component.name] > 1 and component.options:
            label += f"({describe_options(component.options)})"
        if label in labelled:
            raise InputError(f"`compare.{config_key}` lists one of them twice. Take one out.")
        labelled[label] = component
    return labelled
