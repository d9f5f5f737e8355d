"""The declarative description of a dataset. A user's task file has the same form as those in `tasks/`."""

import difflib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic

from coat_jax import paths
from coat_jax.data import concepts
from coat_jax.data.generator import Settings
from coat_jax.data.yaml_files import read_yaml
from coat_jax.errors import CoatError


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


class _Section(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", frozen=True)


class Split(_Section):
    """Where a split's rows come from. Of several files, the first that exists is read."""

    file: Annotated[tuple[str, ...], pydantic.BeforeValidator(_as_list)] = ()
    format: Literal["jsonl", "json", "csv", "tsv"] | None = None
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

    @pydantic.model_validator(mode="after")
    def _one_origin(self) -> Self:
        if sum(map(bool, (self.file, self.tfds, self.generated))) != 1:
            raise ValueError("give exactly one of file, tfds and generated")
        if not self.generated and (stray := self.model_fields_set & {"generator", "chains"}):
            raise ValueError(f"{min(stray)} goes with generated")
        return self


class Fields(_Section):
    """Which field holds what; a dot reaches into a nested one. Those left out are looked for under usual names."""

    id: str | None = None
    input: str | None = None
    context: str | None = None
    target: str | None = None


class TaskSpec(_Section):
    """A task file's contents."""

    version: Literal[1] = 1
    name: Annotated[str, pydantic.StringConstraints(pattern=r"^[\w.]+$")]
    description: str = ""
    obtain: str = ""
    splits: Annotated[dict[str, Split], pydantic.Field(min_length=1)]
    encoding: str | None = None
    fields: Fields = Fields()
    concept: str | None = None
    concept_is_sequence: bool = False
    replace_in_context: dict[str, str] = {}
    instruction: str = ""

    @pydantic.field_validator("concept")
    @classmethod
    def _needs_only_the_rows(cls, concept: str | None) -> str | None:
        if concept and concepts.parse(concept).kind in concepts.COMPUTED:
            raise ValueError(f"a task file can't run code or a model. Give {concept} with --concept, or CONCEPT in gin")
        return concept


def _explain(error: Any) -> str:
    place = ".".join(map(str, error["loc"])) or "the file"
    if error["type"] == "string_pattern_mismatch":
        return f"{place}: use only letters, digits, dots and underscores"
    if error["type"] != "extra_forbidden":
        return f"{place}: {error['msg'].removeprefix('Value error, ')}"
    known = [*TaskSpec.model_fields, *Split.model_fields, *Fields.model_fields, *Settings.model_fields]
    close = difflib.get_close_matches(str(error["loc"][-1]).lower(), known, n=1)
    return f"{place} isn't a setting" + (f" (did you mean {close[0]!r}?)" if close else "")


def load_task_file(path: Path) -> TaskSpec:
    raw = read_yaml(path)
    if not isinstance(raw, dict):
        raise CoatError(f"{path} isn't a task file: it must hold settings such as `name:` and `splits:`.")
    if (version := raw.pop("version", "1")) != "1":
        raise CoatError(f"{path} has version {version}, and this coat_jax reads version 1. Upgrade coat_jax.")
    try:
        return TaskSpec.model_validate(raw)
    except pydantic.ValidationError as error:
        raise CoatError(f"{path}: {'; '.join(map(_explain, error.errors()))}.") from error


def builtin_tasks() -> dict[str, TaskSpec]:
    specs = [load_task_file(path) for path in sorted(paths.task_files_dir().glob("*.yaml"))]
    return {spec.name: spec for spec in specs}
