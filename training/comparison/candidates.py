"""What tuning tries for each encoder. The lists are fixed before any run, and all are equally long."""

from collections.abc import Mapping, Sequence
from typing import Any

from fieldwise.config.settings import Candidate, EncoderSettings
from fieldwise.errors import InputError

# Each encoder's most sensitive option, and the values to try after its default.
_BINS = ("bins", (64, 8, 32))
SENSITIVE: Mapping[str, tuple[str, Sequence[float]]] = {
    **dict.fromkeys(("quantile", "ple_a", "ple_b", "ple_relu", "deer", "daes_gate", "daes_tran"), _BINS),
    "knots": ("bins", (32, 256, 64)),
    "bspline": ("bases", (128, 8, 64)),
    "autodis": ("temperature", (0.01, 0.25, 1.0)),
    "autodis_mlp": ("temperature", (0.3, 1.5, 0.7)),
    "dae": ("temperature", (0.2, 5.0, 0.05)),
    "periodic": ("sigma", (0.1, 1.0, 10.0)),
    "plr": ("sigma", (0.5, 5.0, 0.01)),
    "pbld": ("sigma", (1.0, 10.0, 0.01)),
    "narydis": ("digits", (8, 16, 10)),
    "narydis_lite": ("digits", (8, 12, 10)),
}
# Every encoder has a learning rate, so none needs to leave its budget unspent. These multiply the given one.
RATES = (3.0, 10.0, 0.3, 30.0, 0.1, 2.0, 5.0)


def candidates_for(
    encoder: EncoderSettings, declared: Sequence[Candidate] | None, trials: int, given_rate: float
) -> list[dict[str, Any]]:
    """`trials` sets of options. Unless they are `declared`, none changes an option that the encoder was given."""
    if declared is not None:
        if len(declared) != trials:
            raise InputError(
                f"`compare.candidates` lists {len(declared)} for {encoder.name!r}, but `compare.trials` is {trials}. "
                "Every encoder gets the same budget, so make them equal."
            )
        return [candidate.model_dump(exclude_unset=True) for candidate in declared]
    option, values = SENSITIVE.get(encoder.name, ("", ()))
    own = [{option: value} for value in values if option not in encoder.options]
    built_in = [{}, *own, *({"encoder_rate": rate * given_rate} for rate in RATES)]
    if trials > 1 + len(RATES):
        raise InputError(
            f"`compare.trials` is {trials}, but the built-in lists hold {1 + len(RATES)}. "
            f"Lower it, or list what to try for {encoder.name!r} under `compare.candidates`."
        )
    return built_in[:trials]
