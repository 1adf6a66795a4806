"""The section that configures a Spark session that Fieldwise starts."""

import re
from typing import Self

from pydantic import StrictBool, model_validator

from fieldwise.config.settings.section import Section

_MASTER = re.compile(r"local(-cluster)?(\[.+\])?|yarn|(spark|k8s)://.+")
_MEMORY = re.compile(r"\d+[kmgt]?b?", re.IGNORECASE)


class SparkSettings(Section):
    """`spark`: the master, and any of Spark's own settings."""

    master: str | None = None
    conf: dict[str, StrictBool | str] = {}

    @model_validator(mode="after")
    def _check_launch_settings(self) -> Self:
        """Check the two settings that Java reads before Fieldwise can catch an error, and answers with a trace."""
        master = str(self.master or self.conf.get("spark.master", "local"))
        if not _MASTER.fullmatch(master):
            raise ValueError(f"`master` is {master!r}. Use local[*], yarn, spark://host:port or k8s://url.")
        memory = str(self.conf.get("spark.driver.memory", "4g"))
        if not _MEMORY.fullmatch(memory):
            raise ValueError(f"spark.driver.memory is {memory!r}. Write a whole number and a unit, such as 4g.")
        return self
