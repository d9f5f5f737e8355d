"""Users' own Python functions, by name and back. Only Python, a flag, gin or a study can name one; no data file can."""

import functools
import importlib
import inspect
import runpy
from collections.abc import Callable
from pathlib import Path
from typing import Any

from coat_jax.errors import CoatError, did_you_mean

OWN_FUNCTION = "python:"


def import_function(name: str) -> Callable[..., Any]:
    """`name` is `file.py:function` or `package.module:function`."""
    from coat_jax.data.readers.files import require_file  # The self-test runs without what that imports.

    place, _, function = name.rpartition(":")
    if not (place and function):
        raise CoatError(f"python:{name} must name a file or module and a function, as in python:mine.py:f.")
    if is_file := place.endswith(".py"):
        require_file(Path(place).expanduser())
    try:
        names = runpy.run_path(str(Path(place).expanduser())) if is_file else vars(importlib.import_module(place))
    except Exception as error:
        raise CoatError(f"{place} can't be imported: {type(error).__name__}: {error}") from error
    if not callable(found := names.get(function)):
        raise CoatError(f"{place} has no function {function!r}.{did_you_mean(function, names.keys() - {function})}")
    return found


def code_of(function: Any) -> Any:
    """The function or the class that a callable runs."""
    function = inspect.unwrap(function.func if isinstance(function, functools.partial) else function)
    return function if inspect.isroutine(function) else type(function)


def function_name(function: Callable[..., Any]) -> str:
    """As a flag would give it."""
    code = code_of(function)
    file = getattr(getattr(code, "__code__", None), "co_filename", "")
    return f"{OWN_FUNCTION}{file if file.endswith('.py') else code.__module__}:{code.__qualname__}"
