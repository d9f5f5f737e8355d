"""How a setting is declared, so that its flag, its gin macro and its Python argument all follow from that one line.

Settings are the fields of frozen dataclasses, which may be nested. Names are unique in a tree, so users give them
flat.
"""

import contextlib
import dataclasses
import math
import numbers
import operator
import os
import types
import typing
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, TypeVar

from coat_jax.errors import CoatError, check_text, did_you_mean

Fields = Mapping[str, dataclasses.Field[Any]]
_Group = TypeVar("_Group", bound="SettingsGroup")
_BOUNDS = {
    "least": ("at least", operator.ge),
    "above": ("greater than", operator.gt),
    "below": ("less than", operator.lt),
    "most": ("at most", operator.le),
}


class WrongSetting(CoatError):
    """Its message begins with the setting's name."""


@contextlib.contextmanager
def named_in_capitals() -> Iterator[None]:
    """A message then names a wrong setting as gin does."""
    try:
        yield
    except WrongSetting as error:
        name, _, problem = str(error).partition(" ")
        raise CoatError(f"{name.upper()} {problem}") from error


def setting(default: Any, meaning: str, **details: Any) -> Any:
    """A field of a `SettingsGroup`.

    Args:
        default: Its value where none is given.
        meaning: A phrase for `--help`.
        details: `short` is a second name, which stands for a range if two fields have it. `common` puts it first in
            `--help`, `metavar` names its value there, and with `repeats` its flag may be given several times. `parse`
            reads a value as users type it. `choices`, `least`, `above`, `below` and `most` bound it.
    """
    if isinstance(default, list | dict):
        return dataclasses.field(default_factory=default.copy, metadata={"meaning": meaning, **details})
    return dataclasses.field(default=default, metadata={"meaning": meaning, **details})


def _problem(field: dataclasses.Field[Any], value: Any) -> str | None:
    options = typing.get_args(field.type) if isinstance(field.type, types.UnionType) else [field.type]
    wider: dict[Any, type] = {int: numbers.Integral, float: numbers.Real}
    kinds: Any = tuple(wider.get(one) or typing.get_origin(one) or one for one in options)
    if not isinstance(value, kinds):
        return f"its type must be {field.type.__name__ if isinstance(field.type, type) else field.type}"
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]:
        if item is not None and item not in field.metadata.get("choices", [item]):
            return f"it must be one of {', '.join(field.metadata['choices'])}"
        for bound, (words, holds) in _BOUNDS.items():
            limit: Any = field.metadata.get(bound)
            if None not in (limit, item) and not (isinstance(item, numbers.Real) and holds(item, limit)):
                return f"it must be {words} {limit}"
        if item == math.inf:
            return "it must be finite"
    return None


@dataclasses.dataclass(frozen=True)
class SettingsGroup:
    """Checks each field's type and bounds. The self-test runs without pydantic, so this can't be left to it."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if problem := _problem(field, value := getattr(self, field.name)):
                raise WrongSetting(f"{field.name} can't be {value!r:.80}: {problem}.")
            if isinstance(value, str) and field.metadata.get("metavar") not in ("FILE", "DIR", "MODEL"):
                check_text(value, field.name)


def _is_group(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, SettingsGroup)


def _leaves(kind: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], dataclasses.Field[Any]]]:
    for field in dataclasses.fields(kind):
        yield from _leaves(field.type, (*path, field.name)) if _is_group(field.type) else [((*path, field.name), field)]


def fields_of(kind: type[SettingsGroup], only: str = "", without: str = "") -> dict[str, dataclasses.Field[Any]]:
    """The tree's settings by name. `only` and `without` list settings and whole groups, with spaces between."""
    return {
        field.name: field
        for path, field in _leaves(kind)
        if (not only or {*only.split()} & {*path}) and {*without.split()}.isdisjoint(path)
    }


def short_names(fields: Fields) -> dict[str, list[str]]:
    """With the setting that each stands for, or the two ends of a range."""
    names: dict[str, list[str]] = {}
    for name, field in fields.items():
        if short := field.metadata.get("short"):
            names.setdefault(short, []).append(name)
    return names


def _ends(name: str, given: Any) -> list[Any]:
    """
    >>> _ends("k", 3), _ends("k", "2-8"), _ends("k", (2, 8))
    (['3', '3'], ['2', '8'], [2, 8])
    """
    ends = list(given) if isinstance(given, list | tuple) else str(given).replace("..", "-").split("-")
    if len(ends) not in (1, 2) or not all(str(end).isdecimal() for end in ends):
        raise WrongSetting(f"{name} can't be {given!r:.80}: it takes a number such as 3 or a range such as 2-8.")
    return [ends[0], ends[-1]]


def _converted(field: dataclasses.Field[Any], given: Any) -> Any:
    import pydantic

    parse: Callable[[Any], Any] = field.metadata.get("parse", lambda value: value)
    value = parse(os.fspath(given) if isinstance(given, os.PathLike) else given)
    try:
        return pydantic.TypeAdapter(typing.cast(Any, field.type)).validate_python(value)
    except pydantic.ValidationError as error:
        problem = error.errors()[0]["msg"]
        hint = f" It is {field.metadata['meaning']}." if "parse" in field.metadata else ""
        problem = f"{problem[0].lower()}{problem[1:]}.{hint}"
        raise WrongSetting(f"{field.name} can't be {given!r:.80}: {problem}") from error


def resolved(given: Mapping[str, Any], fields: Fields) -> dict[str, Any]:
    """What a user gave, under the settings' full names and in their types."""
    values, shorts = dict[str, Any](), short_names(fields)
    for name, value in given.items():
        if not (meant := [name] if name in fields else shorts.get(name)):
            raise CoatError(f"There is no setting {name!r}.{did_you_mean(name, [*fields, *shorts])}")
        for full, part in zip(meant, _ends(name, value) if len(meant) == 2 else [value], strict=True):
            if values.setdefault(full, new := _converted(fields[full], part)) != new:
                raise WrongSetting(f"{full} is given twice, as {values[full]!r} and {new!r}.")
    return values


def changes_to(tree: Any, values: Mapping[str, Any]) -> dict[str, Any]:
    """The top-level fields that are new, once those of the flat `values` that belong to the tree are put in."""
    changes = {field.name: values[field.name] for field in dataclasses.fields(tree) if field.name in values}
    for field in dataclasses.fields(tree):
        if _is_group(field.type):
            group = changes.get(field.name) or getattr(tree, field.name)
            changes[field.name] = dataclasses.replace(group, **changes_to(group, values))
    return changes


def built(kind: type[_Group], values: Mapping[str, Any]) -> _Group:
    """The group with those of the flat `values` that are its own."""
    return kind(**changes_to(kind, values))


def flattened(tree: SettingsGroup) -> dict[str, Any]:
    return {field.name: operator.attrgetter(".".join(path))(tree) for path, field in _leaves(tree)}


def picked(values: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name in names}


def as_pairs(given: Any) -> Any:
    """
    >>> as_pairs("fresh=3,real")
    {'fresh': '3', 'real': '1'}
    """
    if not isinstance(given, str):
        return given
    parts = [part.partition("=") for part in given.split(",")]
    return {name.strip(): number if has_number else "1" for name, has_number, number in parts}


def as_list(given: Any) -> Any:
    return given.split(",") if isinstance(given, str) else given
