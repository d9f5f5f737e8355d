"""Concepts from a user's Python function. Only Python, a flag or a gin file can name one; no data file can."""

import dataclasses
import hashlib
import importlib
import runpy
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from coat_jax.data.example import Example
from coat_jax.data.holdout import View
from coat_jax.data.readers.files import require_file
from coat_jax.errors import CoatError, did_you_mean
from coat_jax.storage.identity import json_key

ConceptFunction = Callable[[Example], Any]
"""Gives an example's concept, as text or a whole number, or a list of concepts."""


def import_function(name: str) -> Callable[..., Any]:
    """`name` is `file.py:function` or `package.module:function`."""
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


@dataclasses.dataclass(frozen=True)
class FunctionConcepts(View):
    """The function must give the same result whenever it is given the same example."""

    function: ConceptFunction

    def _concepts(self, example: Example, split: str) -> tuple[str, ...]:
        try:
            result = self.function(example)
        except Exception as error:
            problem = f"raised {type(error).__name__}: {error}"
            raise CoatError(f"{self.describe(split)}, id {example.id}: the concept function {problem}") from error
        items = list(result) if isinstance(result, list | tuple | set | frozenset) else [result]
        if not items or not all(isinstance(item, str | int) and str(item).strip() for item in items):
            raise CoatError(
                f"{self.describe(split)}, id {example.id}: the concept function gave {result!r}. "
                "It must give text or a whole number, or a list of them."
            )
        return tuple(sorted({str(item).strip() for item in items}))

    def examples(self, split: str) -> Iterator[Example]:
        return (dataclasses.replace(one, concepts=self._concepts(one, split)) for one in self.source.examples(split))

    def fingerprint(self, split: str) -> Any:
        """Code can change under one name, so only its results can key a cache."""
        digest = hashlib.sha256()
        for example in self.examples(split):
            digest.update(json_key(example.concepts).encode())
        return [self.source.fingerprint(split), digest.hexdigest()]
