"""Look up an encoder or a backbone by name or import path, and check the options given for it."""

import inspect
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pkgutil import resolve_name
from types import SimpleNamespace
from typing import Any, get_type_hints

from pydantic import ConfigDict, create_model

from fieldwise.config.settings import Section, validated
from fieldwise.errors import InputError, did_you_mean

Factory = Callable[..., Any]


class _Options(Section):
    model_config = ConfigDict(arbitrary_types_allowed=True)


def _find(kind: str, registry: Mapping[str, Factory], name: str) -> Factory:
    if name in registry:
        return registry[name]
    if "." not in name and ":" not in name:
        raise InputError(f"There is no {kind} {name!r}. {did_you_mean(name, registry)}")
    try:
        found = resolve_name(name)
        if not callable(found):
            raise ValueError("it is no class or function")
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise InputError(
            f"Cannot import the {kind} {name!r}: {error}. Write it as package.module:Class, "
            "and install the package or put it beside the config."
        ) from None
    return found


def _annotation(factory: Factory, option: inspect.Parameter) -> Any:
    hint = Any if option.annotation is option.empty else option.annotation
    try:
        holder = SimpleNamespace(__annotations__={"hint": hint})
        hint = get_type_hints(holder, vars(sys.modules[factory.__module__]), include_extras=True)["hint"]
    except NameError:  # imported only for type checkers
        return Any
    return hint | None if option.default is None else hint


def configure(
    kind: str, registry: Mapping[str, Factory], name: str, options: Mapping[str, Any], given: int
) -> partial[Any]:
    """The named factory with all its options bound, each checked against its annotation.

    Its first `given` parameters are no options: Fieldwise passes those itself.
    """
    factory = _find(kind, registry, name)
    parameters = inspect.signature(factory).parameters.values()
    fields: dict[str, Any] = {
        option.name: (_annotation(factory, option), ... if option.default is option.empty else option.default)
        for option in list(parameters)[given:]
        if option.kind not in (option.VAR_POSITIONAL, option.VAR_KEYWORD)
    }
    takes_any = any(option.kind is option.VAR_KEYWORD for option in parameters)
    checked = {option: value for option, value in options.items() if option in fields or not takes_any}
    section = validated(create_model(name, __base__=_Options, **fields), checked, f"{kind} {name}")
    return partial(factory, **{**options, **dict(section)})
