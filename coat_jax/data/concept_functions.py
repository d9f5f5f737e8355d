"""Concepts from a user's Python function, which sees all of a row."""

import dataclasses
import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from coat_jax.data.example import Example
from coat_jax.data.holdout import View
from coat_jax.data.readers.records import Number, field_key
from coat_jax.data.task_source import TaskSource
from coat_jax.errors import CoatError
from coat_jax.storage.identity import json_key


def _as_python(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _as_python(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_as_python, value))
    return json.loads(value) if isinstance(value, Number) else value


class WholeRow(Example, Mapping[str, Any]):
    """An example that is also its row, as in `row["topic"]`. Names match whatever their case and spacing."""

    def __getitem__(self, name: str) -> Any:
        return _as_python((self.fields or {})[field_key(name)])

    def __iter__(self) -> Iterator[str]:
        return iter(self.fields or {})

    def __len__(self) -> int:
        return len(self.fields or {})


ConceptFunction = Callable[[WholeRow], Any]
"""Gives a row's concept, as text or a whole number, or a list of concepts."""


@dataclasses.dataclass(frozen=True)
class FunctionConcepts(View):
    """The function must give the same result whenever it is given the same example."""

    function: ConceptFunction
    labelled = False

    def _concepts(self, example: Example, split: str) -> tuple[str, ...]:
        try:
            result = self.function(WholeRow(*(getattr(example, one.name) for one in dataclasses.fields(Example))))
        except Exception as error:
            problem = f"raised {type(error).__name__}: {error}"
            problem += f". The row has {', '.join(example.fields or ())}." * isinstance(error, KeyError)
            raise CoatError(f"{self.describe(split)}, id {example.id}: the concept function {problem}") from error
        items = list(result) if isinstance(result, list | tuple | set | frozenset) else [result]
        if not items or not all(isinstance(item, str | int) and str(item).strip() for item in items):
            raise CoatError(
                f"{self.describe(split)}, id {example.id}: the concept function gave {result!r}. "
                "It must give text or a whole number, or a list of them."
            )
        return tuple(sorted({str(item).strip() for item in items}))

    def examples(self, split: str) -> Iterator[Example]:
        source = self.source
        if isinstance(source, TaskSource):
            source = dataclasses.replace(source, roles=("input", "target", "fields"))
        for one in source.examples(split):
            yield dataclasses.replace(one, concepts=self._concepts(one, split), fields=None)

    def fingerprint(self, split: str) -> Any:
        """Code can change under one name, so only its results can key a cache."""
        digest = hashlib.sha256()
        for example in self.examples(split):
            digest.update(json_key(example.concepts).encode())
        return [self.source.fingerprint(split), digest.hexdigest()]
