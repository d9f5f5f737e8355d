"""Checks settings against their schema, and words what is wrong in the user's own terms."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import pydantic

from coat_jax.errors import CoatError, did_you_mean

_Schema = TypeVar("_Schema", bound=pydantic.BaseModel)
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
# Names a setting by its path through the schema.
_Naming = Callable[[Sequence[Any]], str]


def _dotted(path: Sequence[Any]) -> str:
    return ".".join(map(str, path))


def _explain(error: Any, schema: type[pydantic.BaseModel], naming: _Naming) -> str:
    place, value = naming(error["loc"]) if error["loc"] else "", error["input"]
    message = error["msg"][0].lower() + error["msg"][1:]
    if error["type"] == "missing":
        return f"{place} must be set."
    if error["type"] == "extra_forbidden":
        described = schema.model_json_schema()
        known = [
            key for part in (described, *described.get("$defs", {}).values()) for key in part.get("properties", ())
        ]
        return f"{place} isn't a setting.{did_you_mean(str(error['loc'][-1]), known)}"
    if error["type"] == "value_error":
        own = error["ctx"]["error"]
        return str(own) if isinstance(own, CoatError) else ": ".join(filter(None, [place, f"{own}."]))
    if error["type"] == "string_pattern_mismatch":
        more = "dots, underscores and inner hyphens" if "-" in error["ctx"]["pattern"] else "dots and underscores"
        message = f"use only letters, digits, {more}"
    if not isinstance(value, dict | list) and place:
        return f"{place} can't be {value!r:.80}: {message}."
    if error["type"] == "string_type" and value:
        message = "this must be text; put it in quotes, or YAML takes its braces and colons for its own"
    return ": ".join(filter(None, [place, f"{message}."]))


def explained(
    error: pydantic.ValidationError, schema: type[pydantic.BaseModel], naming: _Naming, source: object = None
) -> CoatError:
    """One error that names the settings' `source` and each wrong one."""
    # These follow from another error: a list whose only item is wrong is also reported as too short.
    errors = [one for one in error.errors() if one["type"] not in ("too_short", "default_factory_not_called")]
    problems = " ".join(dict.fromkeys(_explain(one, schema, naming) for one in errors or error.errors()))
    return CoatError(f"{source}: {problems}" if source else problems)


def validated(schema: type[_Schema], values: Any, source: object = None, naming: _Naming = _dotted) -> _Schema:
    """The values as a `schema`, or else the error that `explained` makes."""
    try:
        return schema.model_validate(values)
    except pydantic.ValidationError as error:
        raise explained(error, schema, naming, source) from error


def with_checked_arguments(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Makes an argument that is missing, unknown or not of its annotated type a `CoatError` that names it."""
    signature = inspect.signature(function)
    fields: dict[str, Any] = {
        name: (one.annotation, None)
        for name, one in signature.parameters.items()
        if one.annotation is not one.empty and one.kind is not one.VAR_KEYWORD
    }
    config = pydantic.ConfigDict(arbitrary_types_allowed=True, protected_namespaces=())
    schema = pydantic.create_model(function.__name__, __config__=config, **fields)

    @functools.wraps(function)
    def checked(*given: _Arguments.args, **named: _Arguments.kwargs) -> _Result:
        try:
            bound = signature.bind(*given, **named)
        except TypeError as error:
            raise CoatError(f"{function.__name__}: {error}.") from error
        values = validated(schema, bound.arguments, function.__name__, lambda path: str(path[0]))
        bound.arguments.update({name: getattr(values, name) for name in bound.arguments.keys() & fields.keys()})
        return function(*bound.args, **bound.kwargs)

    return checked
