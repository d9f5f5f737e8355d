"""Checks arguments, task files and study files against their schemas, and words what is wrong in the user's terms."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import pydantic

from coat_jax.data.readers.files import read_yaml
from coat_jax.errors import CoatError, did_you_mean
from coat_jax.settings import Fields, resolved, short_names
from coat_jax.storage.formats import Format

_Schema = TypeVar("_Schema", bound=pydantic.BaseModel)
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
# Names a setting by its path through the schema.
_Naming = Callable[[Sequence[Any]], str]
_FORMAT = Format(version_field="version")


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


def validated(schema: type[_Schema], values: Any, source: object = None, naming: _Naming = _dotted) -> _Schema:
    """The values as a `schema`, or else one error that names their `source` and each wrong setting."""
    try:
        return schema.model_validate(values)
    except pydantic.ValidationError as error:
        # A list whose only item is wrong is also reported as too short.
        errors = [each for each in error.errors() if each["type"] != "too_short"] or error.errors()
        problems = " ".join(dict.fromkeys(_explain(each, schema, naming) for each in errors))
        raise CoatError(f"{source}: {problems}" if source else problems) from error


def signature_with(own: inspect.Signature, fields: Fields) -> inspect.Signature:
    """With a typed keyword for each setting that it lacks, before its last parameter, which takes them."""
    *first, last = own.parameters.values()
    described = {name: (one.default, one.type) for name, one in fields.items()}
    described |= dict.fromkeys(short_names(fields), (None, Any))
    keywords = [
        inspect.Parameter(name, last.KEYWORD_ONLY, default=None if default is MISSING else default, annotation=kind)
        for name, (default, kind) in described.items()
        if name not in own.parameters
    ]
    return own.replace(parameters=[*first, *keywords, last])


def taking_settings(fields: Fields) -> Callable[[Callable[_Arguments, _Result]], Callable[_Arguments, _Result]]:
    """For a function with `**settings`. They get their full names and a place in its signature and its docstring.

    Any argument that is missing, unknown or not of its type becomes a `CoatError` that names it.
    """

    def decorated(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
        signature = inspect.signature(function)
        own: Any = {name: (one.annotation, None) for name, one in list(signature.parameters.items())[:-1]}

        @functools.wraps(function)
        def checked(*given: _Arguments.args, **named: _Arguments.kwargs) -> _Result:
            try:
                arguments = signature.bind(*given, **named).arguments
            except TypeError as error:
                raise CoatError(f"{function.__name__}: {error}.") from error
            settings = resolved(arguments.pop("settings", {}), fields)
            config = pydantic.ConfigDict(arbitrary_types_allowed=True, protected_namespaces=())
            schema = pydantic.create_model(function.__name__, __config__=config, **own)
            values = validated(schema, arguments, function.__name__, lambda path: str(path[0]))
            return function(**{name: getattr(values, name) for name in arguments}, **settings)  # type: ignore[call-arg]

        vars(checked)["__signature__"] = signature_with(signature, fields)
        meanings = "".join(f"        {name}: {field.metadata['meaning']}\n" for name, field in fields.items())
        checked.__doc__ = (function.__doc__ or "").replace("\n\n    >>>", f"\n{meanings}\n    >>>", 1)
        return checked

    return decorated


class Section(pydantic.BaseModel):
    """A part of such a file. It refuses keys that it doesn't know."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True)


# Lets a single value stand for a list of one.
ONE_OR_MORE = pydantic.BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])


def from_settings(schema: type[_Schema], settings: Mapping[str, Any], source: object) -> _Schema:
    """A file's settings as a `schema`. Those without a `version` are of the first."""
    return validated(schema, _FORMAT.migrated({"version": 1, **settings}, source), source)


def read_settings(path: Path, kind: str, examples: str) -> dict[str, Any]:
    raw = read_yaml(path)
    if not isinstance(raw, dict):
        raise CoatError(f"{path} isn't a {kind} file: it must hold settings such as {examples}.")
    return raw
