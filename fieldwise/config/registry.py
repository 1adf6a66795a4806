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

Factory = Callable[..., Any]  # a class, or a function that builds a module


class _Options(Section):
    model_config = ConfigDict(arbitrary_types_allowed=True)


def configure(
    kind: str, registry: Mapping[str, Factory], name: str, options: Mapping[str, Any], given: int
) -> partial[Any]:
    """Return the named factory with all its options bound, each checked against its annotation.

    `kind` is "encoder" or "backbone", for messages. The factory's first `given` parameters are not options, because
    Fieldwise passes those itself.
    """
    factory = _find_factory(kind, registry, name)
    parameters = list(inspect.signature(factory).parameters.values())
    schema = _options_schema(name, factory, parameters[given:])
    to_check = dict(options)
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        # What goes to **options has no annotation to be checked against.
        to_check = {option: value for option, value in options.items() if option in schema.model_fields}
    checked = validated(schema, to_check, f"{kind} {name}")
    return partial(factory, **{**options, **dict(checked)})


def _find_factory(kind: str, registry: Mapping[str, Factory], name: str) -> Factory:
    if name in registry:
        return registry[name]
    is_import_path = "." in name or ":" in name
    if not is_import_path:
        raise InputError(f"There is no {kind} {name!r}. {did_you_mean(name, registry)}")
    try:
        factory = resolve_name(name)
        if not callable(factory):
            raise ValueError("it is no class or function")
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise InputError(
            f"Cannot import the {kind} {name!r}: {error}. Write it as package.module:Class, "
            "and install the package or put it beside the config."
        ) from None
    return factory


def _options_schema(name: str, factory: Factory, parameters: list[inspect.Parameter]) -> type[_Options]:
    """Build a section that has a key for each named parameter, with its type and its default."""
    fields: dict[str, Any] = {}
    for parameter in parameters:
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        default = ... if parameter.default is parameter.empty else parameter.default  # to pydantic, ... is "required"
        fields[parameter.name] = (_type_of(factory, parameter), default)
    return create_model(name, __base__=_Options, **fields)


def _type_of(factory: Factory, parameter: inspect.Parameter) -> Any:
    """Evaluate one parameter's annotation, which may be a string. Each is done alone, since another may fail."""
    annotation = Any if parameter.annotation is parameter.empty else parameter.annotation
    holder = SimpleNamespace(__annotations__={"hint": annotation})
    try:
        hint = get_type_hints(holder, vars(sys.modules[factory.__module__]), include_extras=True)["hint"]
    except NameError:  # the type is imported only for type checkers
        return Any
    return hint | None if parameter.default is None else hint
