"""Every setting of a training run. A gin macro is a setting's name in capitals."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from coat_jax.data.prompt import PromptFormat
from coat_jax.data.task_source import DataOptions
from coat_jax.data.validation import explained
from coat_jax.errors import CoatError, did_you_mean
from coat_jax.models.config import PAPER_MODEL
from coat_jax.models.execution import check_dtype
from coat_jax.models.family import Family
from coat_jax.selection.rules import LabelRules, Rules
from coat_jax.training.schedule import Schedule
from coat_jax.training.workload import Workload

_Share = Annotated[float, pydantic.Field(ge=0, lt=1)]
_Rows = Annotated[int, pydantic.Field(gt=0, le=2**20)]
_GROUPS = {"rules": Rules, "data": DataOptions, "labels": LabelRules}
# An adapter starts at zero, and hardly moves at the rate for whole weights.
_LEARNING_RATE, _LORA_LEARNING_RATE = 5e-5, 3e-4


def _usual_learning_rate(settings: Mapping[str, Any]) -> float:
    return _LORA_LEARNING_RATE if settings.get("lora_rank") else _LEARNING_RATE


class Recipe(pydantic.BaseModel):
    """Every setting of a training run. The defaults are the paper's, with its schedule fitted to the data.

    Args:
        model_dir: The run's folder.
        mixture_or_task_name: The data: a file, a task's name, or a list of them.
        pretrained_model: The model to start from.
        rules: How prompts are built. `docs/reference/settings.md` explains these and all the other arguments.

    >>> Recipe(model_dir="run", mixture_or_task_name="questions.csv", rules=Rules(k_max=4)).batch_size
    30
    """

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", protected_namespaces=(), allow_inf_nan=False)

    model_dir: Annotated[str, pydantic.Field(min_length=1)]

    mixture_or_task_name: str | list[str]
    rates: list[PositiveFloat] | None = None
    mixture_or_task_module: str | None = None
    data_dir: str | None = None
    data: DataOptions = DataOptions()
    held_out_concepts: _Share = 0.0
    allow_unknown: bool = False

    pretrained_model: str = PAPER_MODEL
    initial_checkpoint_path: str | None = None
    random_model: dict[str, int] | None = None
    tokenizer: str | None = None
    prompt_format: str | None = None

    rules: Rules = Rules()
    labels: LabelRules = LabelRules()
    pick_after: NonNegativeInt = 0
    audit_period: NonNegativeInt = Workload.audit_period
    audit_episodes: PositiveInt = Workload.audit_episodes
    random_seed: Annotated[int, pydantic.Field(ge=0, lt=2**31)] = 0

    train_steps: PositiveInt = 300_000
    batch_size: _Rows = Workload.batch_size
    lora_rank: Annotated[int, pydantic.Field(gt=0, le=4096)] | None = None
    lora_alpha: PositiveFloat | None = None
    learning_rate: PositiveFloat = pydantic.Field(default_factory=_usual_learning_rate)
    warmup_steps: NonNegativeInt = 1_000
    decay_steps: PositiveInt = 300_000
    adam_b1: _Share = Schedule.adam_b1
    adam_b2: _Share = Schedule.adam_b2
    adam_epsilon: PositiveFloat = Schedule.adam_epsilon
    weight_decay: NonNegativeFloat = 0.0
    clip_norm: PositiveFloat = 1.0
    dropout_rate: _Share = Workload.dropout_rate

    validation_prompts: PositiveInt = 200
    eval_period: PositiveInt = 100
    patience: PositiveInt = 2_000
    save_period: PositiveInt = 25
    fit_to_data: bool | None = True
    trackers: list[Literal["wandb", "mlflow"]] = []

    dtype: str = Workload.dtype
    remat: bool | None = Workload.remat
    microbatch_size: _Rows | None = Workload.microbatch_size
    microbatch_tokens: PositiveInt | None = Workload.microbatch_tokens
    scorer_memory_mb: PositiveInt = Workload.scorer_memory_mb
    num_partitions: PositiveInt = Workload.num_partitions
    split_weights_over_data: bool | None = Workload.split_weights_over_data

    # Read under T5X alone.
    infer_eval_task: str | None = None
    infer_eval_period: NonNegativeInt = 500
    infer_eval_examples: PositiveInt = 200

    def __init__(self, /, **settings: Any) -> None:
        try:
            super().__init__(**settings)
        except pydantic.ValidationError as error:
            raise explained(error, Recipe, lambda path: _macro_name(path).lower()) from error

    @pydantic.field_validator("trackers", mode="before")
    @classmethod
    def _one_or_several(cls, given: Any) -> Any:
        return [given] if isinstance(given, str) else given

    @pydantic.model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.data_names:
            raise CoatError("MIXTURE_OR_TASK_NAME names no data.")
        if self.rates is not None and len(self.rates) != len(self.data_names):
            raise CoatError(f"RATES must have a number for each of {', '.join(self.data_names)}, unlike {self.rates}.")
        if self.rates and not (math.isfinite(sum(self.rates)) and min(self.rates) / sum(self.rates)):
            raise CoatError(f"RATES are too large or too far apart to give each source a share: {self.rates}.")
        if self.dtype != "auto":
            check_dtype(self.dtype)
        if self.prompt_format is not None:
            PromptFormat.named(self.prompt_format)
        if self.lora_alpha and not self.lora_rank:
            raise CoatError("LORA_ALPHA scales an adapter, but there is none. Set LORA_RANK too.")
        will_be_fitted = self.fit_to_data and "warmup_steps" not in self.model_fields_set
        if self.warmup_steps >= self.decay_steps and not will_be_fitted:
            raise CoatError(f"WARMUP_STEPS ({self.warmup_steps}) must be below DECAY_STEPS ({self.decay_steps}).")
        if self.train_steps > self.decay_steps:
            raise CoatError(
                f"The rate reaches 0 at update {self.decay_steps}, before training ends. Raise DECAY_STEPS."
            )
        return self

    @property
    def data_names(self) -> list[str]:
        name = self.mixture_or_task_name
        return [name] if isinstance(name, str) else name

    @classmethod
    def setting_names(cls) -> list[str]:
        return [
            name
            for field in cls.model_fields
            for name in ([f.name for f in dataclasses.fields(_GROUPS[field])] if field in _GROUPS else [field])
        ]

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any], *, in_capitals: bool = True) -> "Recipe":
        """Builds a recipe from flat settings, those of `rules`, `labels` and `data` among the rest.

        A message names a setting `in_capitals`, as gin does, or else as it was given.
        """
        nested, known = dict(settings), cls.setting_names()
        if unknown := [name for name in settings if name not in known]:
            raise CoatError(f"There is no setting {unknown[0]!r}.{did_you_mean(unknown[0], known)}")
        for group, kind in _GROUPS.items():
            nested[group] = {f.name: nested.pop(f.name) for f in dataclasses.fields(kind) if f.name in nested}
        try:
            return cls(**nested)
        except CoatError as error:
            if in_capitals and isinstance(error.__cause__, pydantic.ValidationError):
                raise explained(error.__cause__, cls, _macro_name) from error
            raise

    def settings(self) -> dict[str, Any]:
        """The flat form that `from_settings` takes."""
        flat: dict[str, Any] = {}
        for name, value in self.model_dump().items():
            flat |= value if name in _GROUPS else {name: value}
        return flat

    def for_model(self, family: Family) -> "Recipe":
        """With prompts that its positions hold, and its usual dropout unless a rate was given."""
        changes: dict[str, Any] = {"rules": self.rules.within(family.config)}
        if family.usual_dropout is not None and "dropout_rate" not in self.model_fields_set:
            changes["dropout_rate"] = family.usual_dropout
        return self.model_copy(update=changes)

    def for_rows(self, labelled: Sequence[bool]) -> "Recipe":
        """With the strategy settled, unless it was left to the kind of rows and the sources have both kinds."""
        if len(set(labelled)) > 1:
            return self
        return self.model_copy(update={"rules": self.rules.for_rows(labelled[0])})

    def under_first_defaults(self, earlier: Mapping[str, Any]) -> "Recipe":
        """For a run that began with these `earlier` settings under the first edition of the defaults."""
        changes: dict[str, Any] = {"rules": self.rules.for_rows(labelled=False)}
        if "learning_rate" not in self.model_fields_set and earlier["learning_rate"] == _LEARNING_RATE:
            changes["learning_rate"] = _LEARNING_RATE
        if "fit_to_data" not in self.model_fields_set:
            changes["fit_to_data"] = earlier["fit_to_data"]
        return self.model_copy(update=changes)

    def fitted(self, samples: int, earlier: Mapping[str, Any]) -> "Recipe":
        """With `fit_to_data`, scales the paper's long schedule down to a small dataset.

        Settings that were given stay. So do the `earlier` ones of a run that is being resumed.
        """
        if not self.fit_to_data:
            return self
        epoch = -(-samples // self.batch_size)
        values: dict[str, int] = {}

        def fit(name: str, wanted: int) -> int:
            own: int = getattr(self, name)
            values[name] = own if name in self.model_fields_set else earlier.get(name, min(own, wanted))
            return values[name]

        steps = fit("train_steps", max(10 * epoch, 20))
        fit("warmup_steps", min(epoch, steps // 10))
        period = fit("eval_period", max(min(epoch // 2, steps // 4), 5))
        fit("patience", max(2 * epoch, 4 * period))
        return self.model_copy(update=values)


def _macro_name(path: Sequence[Any]) -> str:
    return str(path[1] if path[0] in _GROUPS and len(path) > 1 else path[0]).upper()


def schedule_of(recipe: Recipe) -> Schedule:
    return Schedule(**{field.name: getattr(recipe, field.name) for field in dataclasses.fields(Schedule)})


def workload_of(recipe: Recipe) -> Workload:
    return Workload(**{field.name: getattr(recipe, field.name) for field in dataclasses.fields(Workload)})


def default_settings() -> dict[str, Any]:
    return Recipe(model_dir="-", mixture_or_task_name="-").settings()
