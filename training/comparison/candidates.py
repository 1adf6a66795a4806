"""What tuning tries for each encoder. The lists are fixed before any run, and all are equally long."""

from collections.abc import Sequence

from encoders import ENCODERS
from fieldwise.config.settings import Candidate, EncoderSettings
from fieldwise.errors import InputError
from training.comparison.options import ENCODER_RATE, Options

# Multiples of the given learning rate. Every encoder has one, so each can fill its list with these.
RATE_FACTORS = (3.0, 10.0, 0.3, 30.0, 0.1, 2.0, 5.0)
MAX_BUILT_IN_TRIALS = 1 + len(RATE_FACTORS)


def candidates_for(
    encoder: EncoderSettings, declared: Sequence[Candidate] | None, trials: int, given_rate: float
) -> list[Options]:
    """Return `trials` sets of options: those that the config has `declared`, or else the built-in ones."""
    if declared is not None:
        if len(declared) != trials:
            raise InputError(
                f"`compare.candidates` lists {len(declared)} for {encoder.name!r}, but `compare.trials` is {trials}. "
                "Every encoder gets the same budget, so make them equal."
            )
        return [candidate.model_dump(exclude_unset=True) for candidate in declared]
    if trials > MAX_BUILT_IN_TRIALS:
        raise InputError(
            f"`compare.trials` is {trials}, but the built-in lists hold {MAX_BUILT_IN_TRIALS}. "
            f"Lower it, or list what to try for {encoder.name!r} under `compare.candidates`."
        )
    return _built_in_candidates(encoder, given_rate)[:trials]


def _built_in_candidates(encoder: EncoderSettings, given_rate: float) -> list[Options]:
    """Try the encoder as given, then its most sensitive option unless the config sets it, then its learning rate."""
    candidates: list[Options] = [{}]
    tuning = ENCODERS[encoder.name].tuning if encoder.name in ENCODERS else None
    if tuning and tuning.option not in encoder.options:
        candidates.extend({tuning.option: value} for value in tuning.values)
    candidates.extend({ENCODER_RATE: factor * given_rate} for factor in RATE_FACTORS)
    return candidates
