"""The keys by which stored work is recognised. A key follows from named values, never from how a class is written."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

VERSION = 2

_Class = TypeVar("_Class", bound=type)
_RECORDS: dict[type, tuple[str, list[str]]] = {}


def recorded(name: str, fields: str) -> Callable[[_Class], _Class]:
    """Lets a dataclass or a pydantic model be part of a key, under this name and with these fields.

    Stored keys hold both, so never change them. Leave a new field out: it then counts only where it differs from its
    default, and what was stored before it existed keeps its key.
    """

    def register(kind: _Class) -> _Class:
        _RECORDS[kind] = name, fields.split()
        return kind

    return register


def _declared(value: Any) -> tuple[str, list[str]] | None:
    return next((_RECORDS[kind] for kind in type(value).__mro__ if kind in _RECORDS), None)


def _fields(value: Any, listed: list[str]) -> dict[str, Any]:
    known = {one.name: one for one in dataclasses.fields(value)} if dataclasses.is_dataclass(value) else None
    later = [
        name
        for name, field in (known or type(value).model_fields).items()
        if name not in listed and getattr(value, name) != field.default
    ]
    return {name: getattr(value, name) for name in (*listed, *sorted(later))}


def record(value: Any, without: Collection[str] = ()) -> Any:
    """The value as JSON data. An identity stands for its key, and bytes for their hash."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [record(item) for item in value]
    if isinstance(value, Mapping):
        return {name: record(item) for name, item in value.items() if name not in without}
    if isinstance(value, bytes):
        return hashlib.sha256(value).hexdigest()
    if isinstance(value, Identity):
        return value.key
    if declared := _declared(value):
        return record(_fields(value, declared[1]), without)
    raise TypeError(f"A {type(value).__name__} can't be part of a key. Declare its class with `recorded`.")


def json_key(value: Any) -> str:
    return hashlib.sha256(json.dumps(record(value), sort_keys=True).encode()).hexdigest()


def first_spelling(value: Any, without: Collection[str] = ()) -> str:
    """The text that keys of version 1 were made of: Python's `repr`, with the names that `recorded` has fixed."""
    if declared := _declared(value):
        fields = {name: item for name, item in _fields(value, declared[1]).items() if name not in without}
        return f"{declared[0]}({', '.join(f'{name}={first_spelling(item)}' for name, item in fields.items())})"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name!r}: {first_spelling(item)}" for name, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        items = ", ".join(map(first_spelling, value))
        return f"[{items}]" if isinstance(value, list) else f"({items},)" if len(value) == 1 else f"({items})"
    return repr(value.first_key if isinstance(value, Identity) else value)


def first_key_of(*parts: Any) -> str:
    spelt = (part if isinstance(part, bytes) else first_spelling(part).encode() for part in parts)
    return hashlib.sha256(b"".join(spelt)).hexdigest()


class Identity:
    """All that a stored thing of some `kind` depends on, as named `parts`. The order of a mapping doesn't count.

    `first_key` makes the key that version 1 gave the same thing, where that wasn't `first_key_of` the parts.
    """

    def __init__(self, kind: str, parts: Mapping[str, Any], first_key: Callable[[], str] | None = None) -> None:
        self.key = json_key({"kind": kind, "version": VERSION, "parts": parts})
        self._first_key = first_key or (lambda: first_key_of(*parts.values()))

    @functools.cached_property
    def first_key(self) -> str:
        return self._first_key()

    def matches(self, stored: object) -> bool:
        """Whether a stored key of any version is this thing's."""
        return stored == self.key or stored == self.first_key
