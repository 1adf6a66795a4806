"""What the tests of `run` share."""

from pathlib import Path

from jobs.commands.run import RunResult, describe
from training.model.tensors import load_tensors, save_tensors


def printed(result):
    """Return what `fieldwise run` prints for this result of `run_job`."""
    return describe(RunResult.model_validate(result))


def shift_stored_logits(model_folder, shift):
    """Change a stored model, so that it disagrees with the bundle that was exported from it."""
    (file,) = Path(model_folder).glob("weights.*")
    tensors = load_tensors(str(file))
    (prior,) = (name for name in tensors if name.rpartition(".")[2] == "prior")
    save_tensors(str(file), {**tensors, prior: tensors[prior] + shift})
