"""One epoch of shuffled batches as torch tensors, beside Petastorm's own loader. Synthetic data, in the page cache."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from benchmarks.synthetic import write_click_log
from benchmarks.timing import print_table, race, size_arguments
from fieldwise.config.run_config import Config
from fieldwise.shards.files import read_row_group
from fieldwise.shards.table import Shards
from jobs.stages.shards import ensure_shard_table
from jobs.stages.source import open_data_plan
from jobs.stages.stats import ensure_statistics
from jobs.workspace import Workspace
from training.data.batches import Epoch
from training.data.readers import load_reader
from training.data.readers.petastorm import petastorm

BATCH = 4096

Batches = Iterator[tuple[torch.Tensor, torch.Tensor]]


def write_for_petastorm(shards: Shards, folder: Path) -> dict[str, list[str]]:
    """The same rows in the same row groups, uncompressed too, in the two layouts that its loader takes."""
    layout, files = shards.layout, {"one list column": [], "a column a field": []}
    for number, group in enumerate(shards.row_groups("train")):
        floats = read_row_group(group).view(np.float32)
        inputs = floats[:, layout.spans["inputs"]]
        as_list = {"x": pa.ListArray.from_arrays(np.arange(0, inputs.size + 1, inputs.shape[1]), inputs.ravel())}
        as_columns = {f"x{index}": column for index, column in enumerate(inputs.T)}
        for (name, urls), columns in zip(files.items(), (as_list, as_columns), strict=True):
            path = folder / f"{len(name)}-{number}.parquet"
            table = pa.table(columns | {"y": floats[:, layout.LABEL]})
            pq.write_table(table, path, compression="none", use_dictionary=False)
            urls.append(f"file://{path}")
    return files


def petastorm_loader(files: list[str], queue: int) -> Batches:
    from petastorm.pytorch import BatchedDataLoader

    local = fsspec.filesystem("file")
    reader = petastorm.make_batch_reader(files, filesystem=local, workers_count=2, shuffle_rows=not queue, seed=1)
    for batch in BatchedDataLoader(reader, BATCH, shuffling_queue_capacity=queue):
        labels = batch.pop("y")
        yield batch["x"] if "x" in batch else torch.stack(list(batch.values()), dim=1), labels
    reader.stop()
    reader.join()


def fieldwise(shards: Shards, reader: str) -> Batches:
    for packed in Epoch.plan(shards, "train", BATCH, 0, 1, [0, 1]).batches(load_reader(reader)):
        floats = torch.from_numpy(packed).view(torch.float32)
        yield floats[:, shards.layout.spans["inputs"]], floats[:, shards.layout.LABEL]


def consume(batches: partial[Batches]) -> tuple[int, int, int]:
    """Rows, values and positives, to show that all contenders delivered the same."""
    return tuple(map(sum, zip(*((len(x), x.numel(), int(y.numpy().sum())) for x, y in batches()), strict=True)))


def main() -> None:
    arguments = size_arguments(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        write_click_log(Path(scratch, "log"), arguments.rows, arguments.fields)
        roles = {"label": "clicked", "key": ["request_id"], "numeric": ["n*"], "split": {"valid": 0, "test": 0}}
        with Workspace(
            Config.model_validate({"source": {"path": f"{scratch}/log"}, "output": scratch} | roles)
        ) as workspace:
            data = open_data_plan(workspace)
            shards = ensure_shard_table(data, ensure_statistics(data))
        peers = {
            f"Petastorm's `BatchedDataLoader`, {layout}, {mixing}": partial(petastorm_loader, files, queue)
            for layout, files in write_for_petastorm(shards, Path(scratch)).items()
            for mixing, queue in (("shuffling queue", 4 * BATCH), ("shuffled within row groups", 0))
        }
        ours = {
            f"Fieldwise, `{reader}` reader": partial(fieldwise, shards, reader) for reader in ("petastorm", "arrow")
        }
        seconds, results = race(
            {name: partial(consume, read) for name, read in (peers | ours).items()}, arguments.rounds
        )

    assert set(results.values()) == {
        (arguments.rows, arguments.rows * arguments.fields, shards.positive_weight("train"))
    }
    title = f"Shuffled batches of {BATCH:,} from {arguments.rows:,} synthetic rows by {arguments.fields} fields"
    print_table(title, seconds, list(peers), arguments.rows)


if __name__ == "__main__":
    main()
