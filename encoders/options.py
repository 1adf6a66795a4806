"""The types of options that several encoders and backbones take. A config's values are checked against them."""

from typing import Annotated

from pydantic import Field

from fieldwise.stats.edges import MAX_BINS

Size = Annotated[int, Field(ge=1, le=MAX_BINS)]
Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(ge=0, lt=1)]

# These options may be a mapping from fields' names or patterns to values.
PER_FIELD_OPTIONS = ("scaling", "edges", "warm_start")
