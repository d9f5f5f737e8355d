"""Every setting of a training run, as one tree. A gin macro is a setting's name in capitals."""

import contextlib
import copy
import dataclasses
import inspect
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from coat_jax import settings as tree
from coat_jax.data.functions import function_name
from coat_jax.data.limits import PAPER_MODEL
from coat_jax.data.prompt import format_name
from coat_jax.data.task_source import DataOptions
from coat_jax.data.validation import signature_with
from coat_jax.errors import CoatError
from coat_jax.selection.rules import LabelRules, Rules
from coat_jax.settings import SettingsGroup, as_list, as_pairs, setting
from coat_jax.training.workload import LORA_LEARNING_RATE, OptimizerSettings, Workload

if TYPE_CHECKING:  # `coat train --help` reads the settings here, and must not wait for JAX.
    from coat_jax.models.family import Family

MODEL_HELP = "a Hugging Face name or folder, a run folder (its best checkpoint) or a T5X checkpoint"
DATA_HELP = "a JSONL, JSON, CSV, TSV, Parquet or Excel file, a folder of Natural-Instructions tasks, "
DATA_HELP += "- for standard input, a task file, or a task's name"
_OF_PICKING = ("candidates", "shortlist", "one_round", "likelihood", "pick_after")


@dataclasses.dataclass(frozen=True, kw_only=True, init=False, repr=False)
class Recipe(SettingsGroup):
    """Every setting of a training run. The defaults are the paper's, but for the strategy and a fitted schedule.

    It takes and gives each setting by its name, wherever that stands in the tree, and takes a whole group too.
    `docs/reference/settings.md` explains them.

    >>> recipe = Recipe(model_dir="run", mixture_or_task_name="questions.csv", rules=Rules(k_max=4), lr=1e-4)
    >>> recipe.batch_size, recipe.k_max, recipe.optimizer.learning_rate
    (30, 4, 0.0001)
    """

    mixture_or_task_name: str | list[str] = setting(
        "", f"{DATA_HELP}; several make a mixture", short="data", common=True, metavar="FILE", repeats=True
    )
    pretrained_model: str = setting(PAPER_MODEL, MODEL_HELP, short="model", common=True, metavar="MODEL")
    model_dir: str = setting("", "the run's folder", short="out", common=True, metavar="DIR")
    train_steps: int = setting(
        300_000, "updates at most, fitted to ten epochs unless given", short="steps", common=True, least=1
    )
    rates: list[float] | None = setting(
        None, "how often each source gives an episode, such as 3,1", metavar="X,X", parse=as_list, above=0
    )
    mixture_or_task_module: str | None = setting(None, "a module that registers your SeqIO Task", metavar="MODULE")
    data_dir: str | None = setting(None, "where tasks' files are (default: $COAT_DATA_DIR, or ./data)", metavar="DIR")
    data: DataOptions = DataOptions()
    held_out_concepts: float = setting(0.0, "the share of concepts that is kept out of the run", least=0, below=1)
    allow_unknown: bool = setting(False, "go on when over a tenth of the tokens are unknown to the model")

    initial_checkpoint_path: str | None = setting(None, "a model to start from in place of that one", metavar="MODEL")
    random_model: dict[str, int] | None = setting(
        None, "the sizes of a model with random weights, such as d_model=64", metavar="SIZES", parse=as_pairs
    )
    tokenizer: str | None = setting(None, "where to take one from, for a bare T5X checkpoint", metavar="MODEL")
    prompt_format: str | None = setting(
        None,
        "paper, authors, chat, or a pattern such as 'Q: {input} A: {target}' (default: the model's own)",
        parse=format_name,
    )

    workload: Workload = Workload()
    labels: LabelRules = LabelRules()
    pick_after: int = setting(0, "updates with unpicked demonstrations before the model starts to pick", least=0)
    random_seed: int = setting(0, "of episodes, dropout and random weights", short="seed", least=0, below=2**31)
    optimizer: OptimizerSettings = OptimizerSettings()

    validation_prompts: int = setting(200, "the fixed prompts that a run is validated on", least=1)
    eval_period: int = setting(100, "updates between validations", short="eval_every", least=1)
    patience: int = setting(2000, "updates without a better validation loss before stopping", least=1)
    save_period: int = setting(25, "updates between checkpoints", short="save_every", least=1)
    fit_to_data: bool | None = setting(True, "scale the parts of the schedule that aren't given down to the data")
    trackers: list[str] = setting(
        [], "also send the figures there", short="tracker", choices=("wandb", "mlflow"), repeats=True, parse=as_list
    )

    infer_eval_task: str | None = setting(None, "under T5X, the SeqIO Task to evaluate on (default: validation's)")
    infer_eval_period: int = setting(500, "under T5X, updates between those evaluations; 0 for none", least=0)
    infer_eval_examples: int = setting(200, "under T5X, their prompts for each task", least=1)

    def __init__(self, *, rules: Rules | None = None, **settings: Any) -> None:
        settings |= {} if rules is None else {"rules": rules}
        kinds = {field.name: field.type for field in dataclasses.fields(self)} | {"rules": Rules}
        groups = {name: one for name, one in settings.items() if isinstance(one, SettingsGroup)}
        if odd := [name for name, one in groups.items() if type(one) is not kinds.get(name)]:
            raise CoatError(f"{odd[0]} can't be a {type(groups[odd[0]]).__name__}.")
        values = tree.resolved({name: one for name, one in settings.items() if name not in groups}, FIELDS)
        # The settings that were given, which no later step overrides.
        self.given: frozenset[str]
        vars(self)["given"] = frozenset(values).union(*map(tree.flattened, groups.values()))
        vars(self).update({"trackers": []} | tree.changes_to(self, groups | values))
        if self.workload.lora_rank and "learning_rate" not in self.given:
            vars(self).update(tree.changes_to(self, {"learning_rate": LORA_LEARNING_RATE}))
        self.__post_init__()

    def __post_init__(self) -> None:
        from coat_jax.models.execution import check_dtype

        super().__post_init__()
        if missing := [name for name in ("model_dir", "mixture_or_task_name") if not getattr(self, name)]:
            raise tree.WrongSetting(f"{missing[0]} must be set.")
        if self.rates is not None and len(self.rates) != len(self.data_names):
            raise CoatError(f"RATES must have a number for each of {', '.join(self.data_names)}, unlike {self.rates}.")
        if self.rates and not (math.isfinite(sum(self.rates)) and min(self.rates) / sum(self.rates)):
            raise CoatError(f"RATES are too large or too far apart to give each source a share: {self.rates}.")
        if self.workload.dtype != "auto":
            check_dtype(self.workload.dtype)
        if self.workload.lora_alpha and not self.workload.lora_rank:
            raise CoatError("LORA_ALPHA scales an adapter, but there is none. Set LORA_RANK too.")
        warmup, decay = self.optimizer.warmup_steps, self.optimizer.decay_steps
        if warmup >= decay and ("warmup_steps" in self.given or not self.fit_to_data):
            raise CoatError(f"WARMUP_STEPS ({warmup}) must be below DECAY_STEPS ({decay}).")
        if self.train_steps > decay:
            raise CoatError(f"The rate reaches 0 at update {decay}, before training ends. Raise DECAY_STEPS.")

    def __repr__(self) -> str:
        return f"Recipe({', '.join(f'{name}={value!r}' for name, value in self.settings().items())})"

    if not TYPE_CHECKING:  # The package itself names a setting's group, so that its type is checked.

        def __getattr__(self, name: str) -> Any:
            if name not in FIELDS:
                raise AttributeError(f"A Recipe has no setting {name!r}.")
            return tree.flattened(self)[name]

    @property
    def rules(self) -> Rules:
        return self.workload.rules

    @property
    def data_names(self) -> list[str]:
        name = self.mixture_or_task_name
        return [name] if isinstance(name, str) else name

    @classmethod
    def setting_names(cls) -> list[str]:
        return list(FIELDS)

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any], *, in_capitals: bool = True) -> "Recipe":
        """A message names a wrong setting `in_capitals`, as gin does, or else as Python does."""
        with tree.named_in_capitals() if in_capitals else contextlib.nullcontext():
            return cls(**settings)

    def settings(self) -> dict[str, Any]:
        """The flat form that `from_settings` takes, as JSON data."""
        concept = function_name(self.data.concept) if callable(self.data.concept) else self.data.concept
        return tree.flattened(self) | {"strategy": self.rules.strategy and self.rules.strategy_name, "concept": concept}

    def changed(self, **values: Any) -> Self:
        """With other values of settings or groups, which don't count as given."""
        vars(new := copy.copy(self)).update(tree.changes_to(self, values))
        return new

    def for_model(self, family: "Family") -> Self:
        """With prompts that its positions hold, and its usual dropout unless a rate was given."""
        is_usual = family.usual_dropout is not None and "dropout_rate" not in self.given
        dropout_rate = family.usual_dropout if is_usual else self.workload.dropout_rate
        return self.changed(rules=self.rules.within(family.config), dropout_rate=dropout_rate)

    def for_rows(self, labelled: Sequence[bool]) -> Self:
        """With the strategy settled: `info`, which taught best in the studies, unless a setting of picking was given.

        Then it goes by the kind of rows, and stays open where the sources have both kinds.
        """
        if not self.rules.strategy and self.given.isdisjoint(_OF_PICKING):
            return self.changed(strategy="info")
        return self if len(set(labelled)) > 1 else self.changed(rules=self.rules.for_rows(labelled[0]))

    def under_first_defaults(self, earlier: Mapping[str, Any]) -> Self:
        """For a run that began with these `earlier` settings under the first edition of the defaults."""
        kept = {"fit_to_data", *["learning_rate"] * (earlier["learning_rate"] == OptimizerSettings.learning_rate)}
        return self.changed(rules=self.rules.for_rows(labelled=False), **tree.picked(earlier, kept - self.given))

    def fitted(self, samples: int, earlier: Mapping[str, Any]) -> Self:
        """With `fit_to_data`, scales the paper's long schedule down to a small dataset.

        Settings that were given stay. So do the `earlier` ones of a run that is being resumed.
        """
        if not self.fit_to_data:
            return self
        epoch = -(-samples // self.workload.batch_size)
        values: dict[str, int] = {}

        def fit(name: str, wanted: int) -> int:
            own: int = getattr(self, name)
            values[name] = own if name in self.given else earlier.get(name, min(own, wanted))
            return values[name]

        steps = fit("train_steps", max(10 * epoch, 20))
        fit("warmup_steps", min(epoch, steps // 10))
        period = fit("eval_period", max(min(epoch // 2, steps // 4), 5))
        fit("patience", max(2 * epoch, 4 * period))
        return self.changed(**values)


FIELDS = tree.fields_of(Recipe)
# Those that say how data is read, and those of making prompts without training.
READING = "data data_dir tokenizer prompt_format"
CONSTRUCTING = tree.fields_of(
    Recipe, f"rules labels {READING} random_seed dtype allow_unknown scorer_memory_mb", "validation_file"
)
Recipe.__signature__ = signature_with(inspect.signature(Recipe), FIELDS)  # type: ignore[attr-defined]


def default_settings() -> dict[str, Any]:
    return Recipe(model_dir="-", mixture_or_task_name="-").settings()
