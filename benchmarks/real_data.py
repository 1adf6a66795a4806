"""The real tables that accuracy is measured on. They are not ours to ship; FIELDWISE_DATA names their folder."""

import os
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
from pyarrow import csv


@dataclass(frozen=True)
class Dataset:
    name: str
    label: str
    numeric: tuple[str, ...]
    categorical: tuple[str, ...] = ()
    key: tuple[str, ...] = ()

    @property
    def path(self) -> Path:
        return Path(os.environ["FIELDWISE_DATA"]).absolute() / f"{self.name}.csv.gz"

    def config(self, output: str) -> dict[str, object]:
        roles = {"label": self.label, "key": self.key, "numeric": self.numeric, "categorical": self.categorical}
        return {"source": {"path": str(self.path)}, "split": {"column": "split"}, "output": output, **roles}

    def read(self) -> tuple[pa.Table, list[str], list[str]]:
        """The rows, and the names of their numeric and categorical fields."""
        from fieldwise.config.run_config import Config

        fields = Config.model_validate(self.config("")).plan_fields(csv.open_csv(self.path).schema.names)
        types = dict.fromkeys(fields.numeric, pa.float64()) | dict.fromkeys(fields.categorical, pa.string())
        rows = csv.read_csv(self.path, convert_options=csv.ConvertOptions(column_types=types))
        return rows, list(fields.numeric), list(fields.categorical)


DATASETS = {
    "adult": Dataset("adult", "label", ("age", "fnlwgt", "education_num", "capital_*", "hours_per_week"), ("*",)),
    "criteo": Dataset("criteo", "label", ("I*",), ("C*",)),
    "santander": Dataset("santander", "TARGET", ("*",), key=("ID",)),
}
