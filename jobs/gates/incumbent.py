"""The published model that a new one is compared with."""

import logging
from dataclasses import dataclass
from functools import cached_property

from fieldwise.errors import ForbiddenError, InputError, NewerFormatError
from fieldwise.serving.bundle import Bundle
from fieldwise.shards.samples import Samples
from fieldwise.store.layout import resolve
from fieldwise.store.releases import Release

log = logging.getLogger(__name__)


class NotComparableError(Exception):
    """A candidate cannot be compared with the incumbent. The message is a clause that says why, for the user."""


@dataclass(frozen=True)
class Incumbent:
    """A release to compare with, and its stored files. It is the current one, or the one before a series of losses."""

    output: str
    release: Release

    @cached_property
    def bundle(self) -> Bundle | None:
        """Its bundle, or None if that is damaged. Damage must not keep a new model out."""
        try:
            return Bundle.read(resolve(self.output, self.release.bundle))
        except (ForbiddenError, NewerFormatError):
            raise
        except InputError as damage:
            log.warning("%s", damage)
            return None

    @cached_property
    def samples(self) -> Samples | None:
        """The samples of its shards' raw rows, or None if those are gone."""
        return Samples.of(self.output, self.bundle) if self.bundle else None
