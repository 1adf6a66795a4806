"""Look up an encoder or a backbone by name or import path, and check the options given for it."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from pkgutil import resolve_name
from typing import Any, get_type_hints

from pydantic import ConfigDict, create_model

from fieldwise.errors import InputError, did_you_mean
from fieldwise.settings import Section, validated

Factory = Callable[..., Any]


class _Options(Section):
    model_config = ConfigDict(arbitrary_types_allowed=True)


def _find(kind: str, registry: Mapping[str, Factory], name: str) -> Factory:
    if name in registry:
        return registry[name]
    if "." not in name and ":" not in name:
        raise InputError(f"There is no {kind} {name!r}. {did_you_mean(name, registry)}")
    try:
        return resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"Cannot import the {kind} {name!r}: {error}. Write it as package.module:Class, "
            "and install the package or put it on PYTHONPATH."
        ) from None


def _option_types(factory: Factory, given: int) -> dict[str, tuple[Any, Any]]:
    """The type and default of each parameter after the first `given`, which Fieldwise passes itself."""
    hints = get_type_hints(factory.__init__ if inspect.isclass(factory) else factory, include_extras=True)
    return {
        option.name: (hints.get(option.name, Any), ... if option.default is option.empty else option.default)
        for option in list(inspect.signature(factory).parameters.values())[given:]
        if option.kind not in (option.VAR_POSITIONAL, option.VAR_KEYWORD)
    }


def configure(
    kind: str, registry: Mapping[str, Factory], name: str, options: Mapping[str, Any], given: int
) -> partial[Any]:
    """The named factory with all its options bound, each checked against its annotation."""
    factory = _find(kind, registry, name)
    fields: dict[str, Any] = _option_types(factory, given)
    checked = validated(create_model(name, __base__=_Options, **fields), dict(options), f"{kind} {name}")
    return partial(factory, **{option: getattr(checked, option) for option in fields})
