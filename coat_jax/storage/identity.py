"""The keys by which stored work is recognised. A key follows from named values, never from how a class is written."""

import dataclasses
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


def declared(value: Any) -> tuple[str, dict[str, Any]] | None:
    """The name and the fields that count of a value whose class is `recorded`."""
    if not (found := next((_RECORDS[kind] for kind in type(value).__mro__ if kind in _RECORDS), None)):
        return None
    title, listed = found
    known = {one.name: one for one in dataclasses.fields(value)} if dataclasses.is_dataclass(value) else None
    later = [
        name
        for name, field in (known or type(value).model_fields).items()
        if name not in listed and getattr(value, name) != field.default
    ]
    return title, {name: getattr(value, name) for name in (*listed, *sorted(later))}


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
    if found := declared(value):
        return record(found[1], without)
    raise TypeError(f"A {type(value).__name__} can't be part of a key. Declare its class with `recorded`.")


def json_key(value: Any) -> str:
    return hashlib.sha256(json.dumps(record(value), sort_keys=True).encode()).hexdigest()


class Identity:
    """All that a stored thing of some `kind` depends on, as named `parts`. The order of a mapping doesn't count.

    `of` is the thing itself, where `migrations` needs more than the parts to know its key of version 1.
    """

    def __init__(self, kind: str, parts: Mapping[str, Any], of: Any = None) -> None:
        self.kind, self.parts, self.of = kind, parts, of
        self.key = json_key({"kind": kind, "version": VERSION, "parts": parts})
