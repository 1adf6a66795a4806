"""The base of every section of a config, and how a mistake in one is reported."""

from types import NoneType
from typing import Any, get_args

from pydantic import AliasChoices, BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails

from fieldwise.errors import InputError, did_you_mean

_LONGEST_VALUE = 60


class Section(BaseModel):
    """A frozen group of settings that refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        """Name an unknown key. A key that is left empty takes its default, unless null is one of its values."""
        if not isinstance(given, dict) or cls.model_config["extra"] != "forbid":
            return given
        known_keys = cls._known_keys()
        for key in given:
            if key not in known_keys:
                raise ValueError(f"unknown key {key!r}. {did_you_mean(str(key), cls.model_fields)}")
        nullable_keys = {key for key, field in cls.model_fields.items() if NoneType in get_args(field.annotation)}
        return {key: value for key, value in given.items() if value is not None or key in nullable_keys}

    @classmethod
    def _known_keys(cls) -> set[str]:
        keys = set(cls.model_fields)
        for field in cls.model_fields.values():
            if isinstance(field.validation_alias, AliasChoices):
                keys.update(str(alias) for alias in field.validation_alias.choices)
        return keys


def validated[S: BaseModel](section: type[S], given: Any, key: str = "") -> S:
    """Validate `given` as a section, or raise an InputError for its first mistake. `key` is the section's own."""
    try:
        return section.model_validate(given)
    except ValidationError as error:
        raise InputError(_describe_mistake(error.errors()[0], key)) from None


def _describe_mistake(mistake: ErrorDetails, section_key: str) -> str:
    # Within a union, pydantic adds the member's type to the location, as in "list[str]".
    keys = [str(part) for part in mistake["loc"] if "[" not in str(part)]
    dotted_key = ".".join([section_key, *keys]).strip(".")
    given = repr(mistake["input"])[:_LONGEST_VALUE]
    match mistake["type"]:
        case "missing":
            return f"The config lacks `{dotted_key}`. Add it."
        case "value_error":
            problem = mistake["msg"].removeprefix("Value error, ")
        case "model_type":
            problem = f"found {given}, but expected keys and values."
        case _:
            problem = f"found {given}. {mistake['msg']}."
    return f"In `{dotted_key}`: {problem}" if dotted_key else f"In the settings: {problem}"
