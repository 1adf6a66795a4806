"""The records of a comparison's result, as it is stored, printed and drawn. Importing them does not load torch.

An AUC is that of the validation rows unless its name says otherwise. A mean is None if a run or a timing that belongs
in it has failed.
"""

from fieldwise.store.manifests import Manifest
from fieldwise.store.records import Record
from training.comparison.options import Options


class RunName(Record):
    """Which trial or cell is meant."""

    dataset: str
    encoder: str
    backbone: str
    scaling: str
    seed: int

    def __str__(self) -> str:
        return f"{self.dataset}, {self.encoder}, {self.backbone}, {self.scaling} scaling, seed {self.seed}"


class PlannedRun(RunName):
    candidate: Options | None  # None for a cell, whose candidate the trials have yet to choose


class RunListing(Record):
    """What a comparison would train."""

    runs: int
    tuning_runs: int
    cells: list[PlannedRun]
    trials: list[PlannedRun]


class FailedRun(RunName):
    candidate: int  # an index into the encoder's candidates
    error: str


class FailedTiming(Record):
    dataset: str
    encoder: str
    backbone: str
    error: str


class RankedEncoder(Record):
    """One encoder's results under the first scaling. Its lists have a value for each ranked pair."""

    encoder: str
    mean_rank: float
    wins: float
    mean_auc: float | None
    mean_test_auc: float | None
    std_auc: float | None  # between seeds
    epochs: float | None  # up to the best validation
    failed: int  # runs
    aucs: list[float | None]
    test_aucs: list[float | None]
    ranks: list[float]
    tuned: Options  # the winning candidate
    parameters: float | None
    train_time: float | None  # as a multiple of the reference encoder's
    inference_time: float | None  # likewise
    inference_ms: float | None


class Recommendation(Record):
    encoder: str
    backbone: str
    latency_ms: float | None  # on the slowest dataset
    within_noise: bool
    level_with: list[str]  # the encoders against which its lead is within the noise
    summary: str
    config: str  # a fragment of YAML


class NoRecommendation(Record):
    """No model both finished and fits the latency budget. `summary` says which is the reason."""

    encoder: None = None
    config: None = None
    summary: str


class RankedPair(Record):
    dataset: str
    backbone: str


class LatencyBudget(Record):
    rows: int
    budget_ms: float | None


class DatasetSummary(Record):
    stats_id: str
    rows: dict[str, int]  # by split


class FriedmanTest(Record):
    statistic: float
    p: float


class WilcoxonTest(Record):
    """Whether two encoders differ."""

    first: str
    second: str
    p: float
    p_holm: float  # corrected for the number of such tests


class SliceResult(Record):
    """The validation rows of one dataset in which a slice column has one value."""

    dataset: str
    column: str
    value: str
    rows: int
    auc: dict[str, float | None]  # by encoder; the mean over backbones and seeds


class ScalingResult(Record):
    """How the encoders do under one scaling, against the first."""

    scaling: str
    winners: list[str]  # the best encoder of each ranked pair
    winners_changed: int
    rank_correlation: float | None
    collapsed_runs: int
    collapsed: dict[str, int]  # by encoder, for those that have any
    mean_auc: dict[str, float | None]  # by encoder


class TrialResult(Record):
    dataset: str
    encoder: str
    auc: float | None
    options: Options


class ComparisonSummary(Manifest):
    """The manifest of a comparison."""

    ranking: list[RankedEncoder]  # the best first
    recommendation: Recommendation | NoRecommendation
    runs: int
    tuning_runs: int
    failed: list[FailedRun]
    untimed: list[FailedTiming]
    pairs: list[RankedPair]
    seeds: list[int]
    latency: LatencyBudget
    datasets: dict[str, DatasetSummary]
    friedman: FriedmanTest | None
    wilcoxon: list[WilcoxonTest]
    critical_difference: float | None
    slices: list[SliceResult]
    scalings: list[ScalingResult]
    tuning: list[TrialResult]


class ComparisonResult(ComparisonSummary):
    """What `fieldwise compare` prints."""

    runs_reused: int
    table: str  # the location of a Delta table of all runs
    report: str
