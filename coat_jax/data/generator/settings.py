"""What can be chosen about generated rows."""

from typing import Annotated, Any, Literal, Self

import pydantic

from coat_jax.data.validation import Section, validated
from coat_jax.storage.identity import recorded

MIN_STEPS, MAX_STEPS = 2, 6
MAX_SPARE = 4


@recorded("Settings", "language chain_count max_steps part spare max_facts max_number short_names")
class Settings(Section):
    """A field is a flag of `coat data generate`, and a key under `generator:` in a task file."""

    language: str = "en"
    """A built-in language, or the path of a language file."""
    chain_count: Annotated[int, pydantic.Field(ge=1, le=5000)] = 500
    """How many chains to sample where none are given, before they are split into parts."""
    max_steps: Annotated[int, pydantic.Field(ge=MIN_STEPS, le=MAX_STEPS)] = MAX_STEPS
    part: Literal["all", "train", "validation", "test"] = "all"
    spare: Annotated[int, pydantic.Field(ge=0, le=MAX_SPARE)] = 1
    """A scene has up to this many more names than its program needs."""
    max_facts: Annotated[int, pydantic.Field(ge=4)] | None = None
    max_number: Annotated[int, pydantic.Field(ge=9, le=9999)] = 99
    short_names: bool = False

    @classmethod
    def checked(cls, **values: Any) -> Self:
        """The settings, or a `CoatError` that names the wrong one."""
        return validated(cls, values)
