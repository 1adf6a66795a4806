"""What a model predicts. All the releases of one `output` predict the same."""

from dataclasses import dataclass
from typing import Self

from fieldwise.data.label import USUAL, Label
from fieldwise.errors import ForbiddenError, InputError, listing
from fieldwise.stats.statistics import Statistics
from fieldwise.store.releases import Release
from fieldwise.store.stages import resolve


@dataclass(frozen=True)
class Target:
    label: str
    positive: tuple[str, ...] = ()  # none for the usual values, however the config spells them

    @classmethod
    def of_label(cls, label: Label) -> Self:
        positive = sorted(value for value, number in label.choices.items() if number)
        is_usual = all(USUAL.get(value) for value in positive)
        return cls(label.name, () if is_usual else tuple(positive))

    @classmethod
    def of_statistics(cls, stats: Statistics) -> Self | None:
        """None if no job fitted them."""
        if "label" not in stats.origin:
            return None
        return cls.of_label(Label(stats.origin["label"], tuple(stats.origin.get("positive") or ())))

    def __str__(self) -> str:
        return f"{self.label!r} being {listing(self.positive)}" if self.positive else repr(self.label)


def check_same_target(output: str, release: Release, wanted: Target) -> None:
    """A service that follows `output` would otherwise get scores of another meaning, without a word."""
    published = _target_of(output, release)
    if published and published != wanted:
        raise InputError(
            f"The releases in {output} predict {published}, but this model would predict {wanted}. "
            "Choose another `output` for it, or correct `label` and `positive`."
        )


def _target_of(output: str, release: Release) -> Target | None:
    """A release of format 1 tells it only through its statistics. If both copies are lost, a new model may follow."""
    if release.label is not None:
        return Target(release.label, tuple(release.positive))
    for folder in (release.bundle, release.model):
        try:
            return Target.of_statistics(Statistics.load(resolve(output, folder)))
        except ForbiddenError:
            raise
        except InputError:
            continue
    return None
