"""Keep all the releases of one `output` predicting the same thing."""

from fieldwise.data.tasks import BinaryTask, Target
from fieldwise.errors import ForbiddenError, InputError
from fieldwise.stats.statistics import Statistics
from fieldwise.store.layout import resolve
from fieldwise.store.releases import Release


def check_same_target(output: str, release: Release, wanted: Target) -> None:
    """Refuse a target other than that of `release`.

    A service that follows `output` would otherwise get scores with another meaning, and no warning.
    """
    published = _target_of_release(output, release)
    if published is not None and published != wanted:
        raise InputError(
            f"The releases in {output} predict {published}, but this model would predict {wanted}. "
            "Choose another `output` for it, or correct `label` and `positive`."
        )


def target_of_statistics(stats: Statistics) -> Target | None:
    """Return the target that a job fitted these statistics for, or None if they were fitted in Python."""
    origin = stats.origin
    if origin.label is None:
        return None
    return BinaryTask(origin.label, tuple(origin.positive or ())).target


def _target_of_release(output: str, release: Release) -> Target | None:
    if release.label is not None:
        return Target(release.label, tuple(release.positive))

    # A release of format 1 records no label, but its statistics do. The bundle and the model each hold a copy.
    for folder in (release.bundle, release.model):
        try:
            return target_of_statistics(Statistics.load(resolve(output, folder)))
        except ForbiddenError:
            raise
        except InputError:
            continue
    return None  # both copies are lost, which must not block a new model
