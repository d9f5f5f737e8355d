"""What a study file holds. `docs/reference/study.md` explains it, and `tasks/studies/` has examples."""

import collections
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import NonNegativeInt, PositiveInt

from coat_jax.data.generator import Settings
from coat_jax.data.validation import ONE_OR_MORE, Section, from_settings, read_settings
from coat_jax.errors import CoatError, did_you_mean
from coat_jax.storage import paths
from coat_jax.storage.files import StrPath

UNTRAINED = "untrained"

Name = Annotated[str, pydantic.StringConstraints(pattern=r"^\w[\w.]*$")]
Texts = Annotated[tuple[str, ...], ONE_OR_MORE]
# A file's values arrive as text. YAML's `null` and gin's `None` unset what a gin file or an outer level has set.
_Value = Annotated[Any, pydantic.AfterValidator(lambda value: None if value in ("null", "~", "None") else value)]
RunSettings = dict[str, _Value]


class Stage(Section):
    """A training run: gin files, and then settings by their lower-case names."""

    gin_files: Texts = ()
    settings: RunSettings = {}


class Arm(Section):
    """A strategy, taken through the named stages, or else through all. Its `settings` go on top of each stage's.

    With `near_copies` it trains on the `collection`'s rows and on near copies of some of them.
    """

    strategy: str
    settings: RunSettings = {}
    stages: Texts = ()
    near_copies: bool = False


class Toy(Section):
    """Generated data with a vocabulary and an untrained model of its own. The counts are of rows drawn."""

    generator: Settings = Settings()
    train_rows: PositiveInt
    evaluation_rows: PositiveInt
    question: Literal["whole", "names", "none"] = "whole"
    dropped_words: Texts = ()
    answer_types: Annotated[tuple[Literal["yes/no", "date", "number", "name", "span"], ...], ONE_OR_MORE] = ()
    max_answer_words: PositiveInt | None = None
    max_answer_number: NonNegativeInt | None = None
    model: dict[str, PositiveInt]


class Collection(Section):
    """Tasks of Natural-Instructions by their numbers, of which the short ones among the first rows are used.

    For an arm with near copies, each task's first `copied_rows` get so many `copies` each.
    """

    train: Annotated[tuple[PositiveInt, ...], pydantic.Field(min_length=2)]
    test: Annotated[tuple[PositiveInt, ...], pydantic.Field(min_length=1)]
    rows_a_task: PositiveInt = 120
    max_input_words: PositiveInt
    max_target_words: PositiveInt
    copied_rows: PositiveInt = 3
    copies: PositiveInt = 100

    @pydantic.model_validator(mode="after")
    def _each_task_once(self) -> Self:
        if twice := [number for number, count in collections.Counter(self.train + self.test).items() if count > 1]:
            raise ValueError(f"task {twice[0]} is named twice")
        return self


class Evaluation(Section):
    """As the flags of `coat eval`. `control` is a task of validation concepts, for the shared model.

    Without `tasks`, `held_out` asks about the rows that training holds out. No checkpoint is then chosen on those.
    """

    tasks: Texts = ()
    held_out: bool = False
    control: str | None = None
    control_points: float = 10
    concept: str | None = None
    k: PositiveInt = 3
    limit: PositiveInt | None = None
    max_target_tokens: PositiveInt = 64


class Study(Section):
    """A study file's contents. Every arm starts from the `shared` run, if there is one.

    With `untrained`, the model that the arms start from is scored too, under that name. `contrasts` are the pairs of
    arms whose differences are reported, which are otherwise all. The study is uninformative unless the first arm of its
    `control` is clearly better than the second.
    """

    version: Literal[1] = 1
    description: str = ""
    seeds: Annotated[tuple[NonNegativeInt, ...], pydantic.Field(min_length=1), ONE_OR_MORE] = (1, 2, 3)
    toy: Toy | None = None
    collection: Collection | None = None
    settings: RunSettings = {}
    shared: Stage | None = None
    stages: Annotated[dict[Name, Stage], pydantic.Field(min_length=1)]
    arms: Annotated[dict[Name, Arm], pydantic.Field(min_length=2)]
    untrained: bool = False
    contrasts: tuple[tuple[Name, Name], ...] = ()
    control: tuple[Name, Name] | None = None
    evaluation: Evaluation = Evaluation()

    @pydantic.model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(set(self.seeds)) < len(self.seeds):
            raise ValueError("a seed is given twice")
        for name, arm in self.arms.items():
            if unknown := [stage for stage in arm.stages if stage not in self.stages]:
                raise ValueError(f"the arm {name} names the stage {unknown[0]!r}, which `stages` lacks")
            if arm.near_copies and not self.collection:
                raise ValueError(f"the arm {name} has `near_copies`, which are made of a `collection`")
        if self.toy and self.collection:
            raise ValueError("the data is either a `toy` or a `collection`")
        if self.untrained and (self.shared or UNTRAINED in self.arms):
            raise ValueError(f"`untrained` goes with neither a `shared` run nor an arm called {UNTRAINED}")
        known = [*self.arms, *([UNTRAINED] if self.untrained else [])]
        for key, pairs in (("contrasts", self.contrasts), ("control", [self.control or ()])):
            if unknown := [arm for pair in pairs for arm in pair if arm not in known]:
                raise ValueError(f"`{key}` names the arm {unknown[0]!r}, which `arms` lacks")
        if not (self.toy or self.collection or self.evaluation.tasks or self.evaluation.held_out):
            raise ValueError("name the tasks to score under evaluation.tasks")
        if self.evaluation.control and not self.shared:
            raise ValueError("evaluation.control judges the shared model, so it needs `shared`")
        return self


def presets() -> dict[str, Path]:
    return {path.stem: path for path in sorted((paths.task_files_dir() / "studies").glob("*.yaml"))}


def load_study(name_or_file: StrPath, **changes: Any) -> Study:
    """A preset or a file, with `changes` in place of its top-level keys."""
    path = presets().get(str(name_or_file), Path(name_or_file).expanduser())
    if not path.suffix and not path.is_file():
        hint = did_you_mean(str(name_or_file), presets())
        raise CoatError(f"{name_or_file} is neither a study file nor one of the presets {', '.join(presets())}.{hint}")
    return from_settings(Study, read_settings(path, "study", "`stages:` and `arms:`") | changes, path)
