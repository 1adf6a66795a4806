"""The runs of a comparison: trials to tune each encoder, then the matrix."""

import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

from encoders import ENCODERS
from fieldwise.config.loading import Config
from fieldwise.config.settings import Component, EncoderSettings, ModelSettings, TrainSettings
from fieldwise.errors import InputError, did_you_mean
from training.comparison.candidates import candidates_for
from training.model.click_model import resolve_settings

DEFAULT_SCALING = "default"
DEFAULT_ENCODERS = ("knots", "field", "quantile", "ple_b", "deer", "plr", "autodis")
MAX_RUNS = 100_000


class Cell(NamedTuple):
    dataset: str
    encoder: str
    backbone: str
    scaling: str
    seed: int
    candidate: int


class Plan:
    def __init__(self, config: Config) -> None:
        """Checks every name and option, so that a mistake costs no training."""
        settings = self.settings = config.compare
        given = settings.encoders or [EncoderSettings(name=name) for name in DEFAULT_ENCODERS]
        if given == [EncoderSettings(name="all")]:
            given = [EncoderSettings(name=name) for name in ENCODERS]
        self.datasets = {name: _cold(own) for name, own in config.datasets().items()}
        self.encoders = _labelled(given, "encoders")
        self.backbones = _labelled(settings.backbones or [config.model.backbone], "backbones")
        self.scalings, self.seeds = list(dict.fromkeys(settings.scalings)), list(dict.fromkeys(settings.seeds))
        self._axes: Sequence[Any] = (self.datasets, self.encoders, self.backbones, self.scalings, self.seeds)
        runs = math.prod(len(axis) for axis in self._axes) + settings.trials * len(self.datasets) * len(self.encoders)
        if runs > MAX_RUNS:
            raise InputError(f"`compare` asks for {runs:,} runs, past the limit of {MAX_RUNS:,}. Shorten its lists.")

        known = {*self.encoders, *(encoder.name for encoder in given)}
        for name in settings.candidates.keys() - known - ENCODERS.keys():
            raise InputError(f"`compare.candidates` has {name!r}, which is no encoder. {did_you_mean(name, known)}")
        declared, rate = settings.candidates, config.train.encoder_rate
        self.candidates = {
            label: candidates_for(encoder, declared.get(label, declared.get(encoder.name)), settings.trials, rate)
            for label, encoder in self.encoders.items()
        }
        first_seed = (cell for cell in self.matrix(dict.fromkeys(self.encoders, 0)) if cell.seed == self.seeds[0])
        for cell in (*self.trials(), *first_seed):
            resolve_settings(self.model(cell))

    def trials(self) -> list[Cell]:
        """Every candidate on every dataset, under the first backbone, scaling and seed."""
        first = (next(iter(self.backbones)), self.scalings[0], self.seeds[0])
        tried = product(self.datasets, self.encoders, range(self.settings.trials))
        return [Cell(dataset, encoder, *first, candidate) for dataset, encoder, candidate in tried]

    def matrix(self, winners: Mapping[str, int]) -> list[Cell]:
        return [Cell._make([*place, winners[place[1]]]) for place in product(*self._axes)]

    def model(self, cell: Cell) -> ModelSettings:
        options = {k: v for k, v in self.candidates[cell.encoder][cell.candidate].items() if k != "encoder_rate"}
        encoder = EncoderSettings.model_validate(self.encoders[cell.encoder].model_dump() | options)
        scaling = {} if cell.scaling == DEFAULT_SCALING else {"scaling": cell.scaling}
        parts = {"encoder": encoder, "backbone": self.backbones[cell.backbone]}
        return self.datasets[cell.dataset].model.model_copy(update=parts | scaling)

    def train(self, cell: Cell) -> TrainSettings:
        """One rank: cells run side by side instead."""
        own = self.datasets[cell.dataset].train
        rate = self.candidates[cell.encoder][cell.candidate].get("encoder_rate") or own.encoder_rate
        return own.model_copy(update={"seed": cell.seed, "encoder_rate": rate, "workers": 1, "engine": "ddp"})


def _cold(config: Config) -> Config:
    """Cells start from new weights, so they need the whole window, and statistics fitted on it."""
    window = config.window and config.window.model_copy(update={"start": "cold"})
    return config.model_copy(update={"window": window})


def _labelled[C: Component](components: Sequence[C], key: str) -> dict[str, C]:
    """By name, or by name and options where a name is listed more than once."""
    counts = Counter(component.name for component in components)
    labelled = {
        own.name if counts[own.name] == 1 else f"{own.name}({describe_options(own.options)})".removesuffix("()"): own
        for own in components
    }
    if len(labelled) < len(components):
        raise InputError(f"`compare.{key}` lists one of them twice. Take one out.")
    return labelled


def describe_options(options: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in options.items()
    )
