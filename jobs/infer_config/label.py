"""Guess which of the label's two values is the positive one."""

from collections import Counter

from fieldwise.data.tasks import BinaryTask, Task
from fieldwise.data.tasks.binary import NEGATIVE, POSITIVE, USUAL_VALUES
from fieldwise.errors import InputError, listing
from jobs.infer_config.guesses import Guess, LabelGuesses
from jobs.infer_config.sample import Sample


def guess_label(sample: Sample) -> LabelGuesses:
    """Usual values such as 0 and 1, or no and yes, need no setting. Of any other two, the rarer is positive."""
    name = sample.label
    counts = _ignoring_case(sample.label_counts)
    if "" in counts:
        raise InputError(
            f"{counts['']:,} of {sample.rows_read:,} rows have no value for the label {name!r}. Remove them, or write "
            "the config by hand and leave them out with `source.where`."
        )
    usual_meanings = {USUAL_VALUES.get(value.lower()) for value in counts}
    if usual_meanings == {NEGATIVE, POSITIVE}:
        return LabelGuesses(Guess(name))
    if len(counts) != 2:
        values = f"only {next(iter(counts))!r}" if len(counts) == 1 else f"{len(counts):,} or more: {listing(counts)}"
        raise InputError(f"A label has two values, but {name!r} has {values}. Choose another --label, or recode it.")
    if set(counts) == {"0,0", "1,0"}:  # 0 and 1 with a decimal comma
        return LabelGuesses(Guess(name), positive=Guess("1,0"), negative=Guess("0,0"))
    commoner, rarer = sorted(counts, key=lambda value: (-counts[value], value))
    reason = f"the rarer value, in {counts[rarer] / sample.rows_read:.1%} of the rows; swap them if wrong"
    return LabelGuesses(Guess(name), positive=Guess(rarer, reason), negative=Guess(commoner))


def task_of(guesses: LabelGuesses) -> Task:
    """Return the task that a config with these settings has."""
    if guesses.positive is None or guesses.negative is None:
        return BinaryTask(guesses.label.value)
    return BinaryTask(guesses.label.value, positive=(guesses.positive.value,), negative=(guesses.negative.value,))


def _ignoring_case(counts: Counter[str]) -> Counter[str]:
    """Count values that differ only in case under the first of their spellings."""
    first_spellings: dict[str, str] = {}
    merged = Counter[str]()
    for value, count in counts.items():
        spelling = first_spellings.setdefault(value.lower(), value)
        merged[spelling] += count
    return merged
