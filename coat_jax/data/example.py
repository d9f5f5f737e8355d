"""The unit of data, and the interface of anything that yields it."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, Protocol, runtime_checkable

from coat_jax.errors import check_text
from coat_jax.storage.identity import recorded

# What stands between a text and its context in an example's `input`.
CONTEXT = " Context: "


@recorded("Example", "id input targets concepts context")
@dataclasses.dataclass(frozen=True, slots=True)
class Example:
    """An input with its right answers.

    Args:
        id: Its name in outputs and messages.
        input: The text that the model reads.
        targets: One answer, or several. The first is the one trained on.
        concepts: One, or several. Two examples match when they share one.
        context: The passage inside `input`, if any.
        instruction: That of its own task, in a collection of many.
        fields: All of its row, which is kept only for a concept function.

    >>> Example("1", "Who won?", "Red", concepts="highest").targets
    ('Red',)
    """

    id: str
    input: str
    targets: tuple[str, ...] = ()
    concepts: tuple[str, ...] = ()
    context: str = ""
    instruction: str = dataclasses.field(default="", repr=False)
    fields: Mapping[str, Any] | None = dataclasses.field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        for name in ("targets", "concepts"):
            if isinstance(text := getattr(self, name), str):
                object.__setattr__(self, name, (text,) if text else ())
        for text in (self.input, *self.targets):
            check_text(text, f"The row {self.id}")

    @property
    def passage(self) -> str:
        """What a split must keep on one side, so that validation never asks about a text seen in training."""
        return self.context or self.input


def with_context(text: str, context: str) -> str:
    """The `input` of an example."""
    return text + CONTEXT + context if context else text


@runtime_checkable
class Source(Protocol):
    """A named set of examples in splits."""

    @property
    def name(self) -> str: ...

    @property
    def instruction(self) -> str: ...

    @property
    def splits(self) -> tuple[str, ...]: ...

    def describe(self, split: str) -> str:
        """How a message names the split: its file, where it has one."""

    def examples(self, split: str) -> Iterator[Example]:
        """The same examples in the same order at every call."""

    def fingerprint(self, split: str) -> Any:
        """JSON data that changes whenever the split's examples do."""


def is_labelled(source: Source) -> bool:
    """Whether the source says, by `labelled`, that its targets are classes. Those are then its concepts too."""
    return bool(getattr(source, "labelled", False))


def has_labels(source: Source) -> bool:
    """Whether its targets are classes, which the source says by `has_labels` where they aren't its concepts."""
    return bool(getattr(source, "has_labels", False)) or is_labelled(source)


def is_collection(source: Source) -> bool:
    """Whether the source says, by `of_tasks`, that its concepts are whole tasks."""
    return bool(getattr(source, "of_tasks", False))


def is_fleeting(source: Source) -> bool:
    """Whether the source says, by `fleeting`, that nothing of its rows may outlast this process."""
    return bool(getattr(source, "fleeting", False))
