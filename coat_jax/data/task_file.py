"""The declarative description of a dataset. A user's task file has the same form as those in `tasks/`."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic

from coat_jax.data import concepts
from coat_jax.data.generator import Settings
from coat_jax.data.readers.label_sets import LAYOUTS
from coat_jax.data.readers.rows import FORMATS
from coat_jax.data.validation import ONE_OR_MORE, Section, from_settings, read_settings
from coat_jax.storage import paths
from coat_jax.storage.identity import recorded


@recorded("Split", "file format tfds tfds_split generated seed generator chains max_context_chars")
class SplitSpec(Section):
    """Where a split's rows come from. Of several files, the first that exists is read."""

    file: Annotated[tuple[str, ...], ONE_OR_MORE] = ()
    format: str | None = None
    sheet: str | None = None
    tfds: str | None = None
    tfds_split: str | None = None
    generated: pydantic.PositiveInt | None = None
    seed: pydantic.NonNegativeInt = 0
    generator: Settings = Settings()
    chains: str | None = None
    max_context_chars: pydantic.PositiveInt | None = None

    @pydantic.model_validator(mode="before")
    @classmethod
    def _path_alone(cls, value: Any) -> Any:
        return {"file": value} if isinstance(value, str | list) else value

    @pydantic.field_validator("format")
    @classmethod
    def _has_a_reader(cls, name: str | None) -> str | None:
        if name is not None and name not in (*FORMATS, *LAYOUTS):
            raise ValueError(f"it can't be {name!r}: use one of {', '.join(FORMATS)}, or a published set's layout")
        return name

    @pydantic.model_validator(mode="after")
    def _one_origin(self) -> Self:
        if sum(map(bool, (self.file, self.tfds, self.generated))) != 1:
            raise ValueError("give exactly one of file, tfds and generated")
        if not self.generated and (stray := self.model_fields_set & {"generator", "chains"}):
            raise ValueError(f"{min(stray)} goes with generated")
        return self


@recorded("Fields", "id input context target")
class Fields(Section):
    """Which field holds what; a dot reaches into a nested one. Those left out are looked for under usual names."""

    id: str | None = None
    input: str | None = None
    context: str | None = None
    target: str | None = None
    instruction: str | None = None


@recorded(
    "TaskSpec",
    "version name description obtain splits encoding fields concept concept_is_sequence replace_in_context instruction",
)
class TaskSpec(Section):
    """A task file's contents."""

    version: Literal[1] = 1
    name: Annotated[str, pydantic.StringConstraints(pattern=r"^[\w.][\w.-]*$")]
    description: str = ""
    obtain: str = ""
    splits: Annotated[dict[str, SplitSpec], pydantic.Field(min_length=1)]
    encoding: str | None = None
    fields: Fields = Fields()
    concept: str | None = None
    concept_is_sequence: bool = False
    replace_in_context: dict[str, str] = {}
    instruction: str = ""
    unanswerable: str = ""

    @pydantic.field_validator("concept")
    @classmethod
    def _needs_only_the_rows(cls, concept: str | None) -> str | None:
        if concept and concepts.parse(concept).kind in concepts.COMPUTED:
            raise ValueError(f"a task file can't run code or a model. Give {concept} with --concept, or CONCEPT in gin")
        return concept


def load_task_file(path: Path) -> TaskSpec:
    return from_settings(TaskSpec, read_settings(path, "task", "`name:` and `splits:`"), path)


def builtin_tasks() -> dict[str, TaskSpec]:
    specs = [load_task_file(path) for path in sorted(paths.task_files_dir().glob("*.yaml"))]
    return {spec.name: spec for spec in specs}
