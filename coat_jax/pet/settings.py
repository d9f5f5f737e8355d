"""How PET trains. The defaults are the paper's, and a preset changes some of them."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Field, NonNegativeInt, PositiveInt

from coat_jax.data.validation import validated
from coat_jax.errors import CoatError

_Rate = Annotated[float, Field(gt=0, allow_inf_nan=False)]
_Share = Annotated[float, Field(ge=0, lt=1)]

# With the auxiliary loss, each labelled example comes with this many unlabelled ones.
UNLABELED_PER_LABELED = 3

DEFAULT_MODEL, MULTILINGUAL_MODEL = "FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base"
# The paper's tasks have up to ten labels.
MANY_LABELS = 11

# Never change a value here: the runs that were begun with it couldn't be resumed. New settings can be added.
_QUICK = {
    "best_patterns": 3,
    "repetitions": 1,
    "steps": 12,
    "batch_size": 8,
    "learning_rate": 2e-5,
    "aux_loss": False,
    "unlabeled_per_label": 100,
    "classifier_runs": 1,
    "classifier_steps": 50,
    "classifier_learning_rate": 4e-5,
    "warmup_share": 0.1,
    "ipet_until": 50,
    "pattern_test_rows": 200,
    "dtype": "fastest",
    "one_mask_from": MANY_LABELS,
    "pseudo_labels": "surest",
    "ipet_steps": 32,
    "ipet_from": 200,
}
_TABLE = {
    "best_patterns": 2,
    "steps": 80,
    "epochs": 6,
    "one_mask_from": 2,
    "embedder": ("sentence-transformers/paraphrase-mpnet-base-v2", "sentence-transformers/all-MiniLM-L6-v2"),
    "tune_embedder": True,
    "weighting": "cross-validated",
    "distill": False,
    "contrast_from": MANY_LABELS,
    "calibrate": True,
}
PRESETS: dict[str, dict[str, Any]] = {"paper": {}, "quick": _QUICK, "table": _QUICK | _TABLE}


class PetSettings(pydantic.BaseModel, extra="forbid", frozen=True):
    """Each is also a flag of `coat pet train`, with its description as the help."""

    method: Literal["pet", "ipet", "supervised", "untrained"] = Field("pet", description="what to train")
    seed: NonNegativeInt = Field(0, description="of every random choice")
    max_length: Annotated[int, Field(ge=8)] = Field(256, description="tokens a sequence; longer texts are cut")
    unlabeled_per_label: PositiveInt = Field(10_000, description="use at most this many unlabelled rows for each label")

    best_patterns: NonNegativeInt = Field(0, description="train only this many, the best untrained ones; 0 trains all")
    repetitions: PositiveInt = Field(3, description="models for each pattern")
    steps: PositiveInt = Field(250, description="updates of a pattern model (4x with the auxiliary loss) or baseline")
    epochs: PositiveInt | None = Field(
        None, description="end a pattern model sooner, after so many passes over its rows"
    )
    batch_size: PositiveInt = Field(16, description="rows an update (a quarter labelled, with the auxiliary loss)")
    learning_rate: _Rate = Field(1e-5, description="of pattern models and in-domain pretraining")
    warmup_share: _Share = Field(0.0, description="the share of the updates in which the rate rises")
    weight_decay: _Share = Field(0.01, description="on all weights but biases and norms")
    clip_norm: _Rate = Field(1.0, description="the greatest gradient norm")
    aux_loss: bool = Field(True, description="the auxiliary language-modelling loss")
    alpha: _Share = Field(1e-4, description="the weight of the language-modelling loss")
    decoding: Literal["most-confident", "left-to-right", "parallel"] = Field(
        "most-confident", description="the order in which several masks are filled"
    )
    one_mask_from: PositiveInt | None = Field(
        None, description="with this many labels or more, a phrase is read at one mask, as the mean of its tokens"
    )
    pretrain_steps: NonNegativeInt = Field(0, description="updates of in-domain pretraining, before all else")

    embedder: tuple[str, ...] = Field(
        (), description="sentence embedders that join the ensemble as one teacher, or none"
    )
    tune_embedder: bool = Field(False, description="train the first embedder too, where a row is a single text")
    embedder_learning_rate: _Rate = Field(5e-5, description="of that training, which is as long as a pattern model's")
    contrast_from: PositiveInt | None = Field(
        None, description="with this many labels or more, the embedder is tuned by contrast, and read by a kernel"
    )
    pattern_models: bool = Field(True, description="train them; else the embedder alone is the classifier")
    calibrate: bool = Field(False, description="fit the ensemble's confidence to the rows held out in cross-validation")
    weighting: Literal["weighted", "uniform", "cross-validated"] = Field(
        "weighted", description="by accuracy before training, not at all, or the patterns against the embedder"
    )
    distill: bool = Field(True, description="train a classifier on the soft labels; else keep the ensemble")
    student: Literal["model", "embedder"] = Field("model", description="what that classifier is made from")
    temperature: _Rate = Field(2.0, description="of distillation")
    classifier_runs: PositiveInt = Field(3, description="classifiers and baselines to train; the first is kept")
    classifier_steps: PositiveInt = Field(5000, description="updates of the final classifier")
    classifier_batch_size: PositiveInt = Field(16, description="rows an update of the final classifier")
    classifier_learning_rate: _Rate = Field(1e-5, description="of the final classifier and the baseline")

    growth: Annotated[int, Field(ge=2)] = Field(5, description="iPET's d: how many times the training set grows")
    annotator_share: Annotated[float, Field(gt=0, le=1)] = Field(0.25, description="iPET's lambda")
    pseudo_labels: Literal["sampled", "surest"] = Field(
        "sampled", description="iPET's rows: any that a few other models label, or the surer half by all models"
    )
    ipet_steps: PositiveInt | None = Field(None, description="in place of --steps after generation 0, if it is more")
    ipet_from: NonNegativeInt = Field(
        0, description="after the 0th, skip to the first generation with this many rows; not in zero-shot runs"
    )
    ipet_until: PositiveInt = Field(1000, description="the last generation is the first with this many rows")
    generations: PositiveInt | None = Field(
        None, description="generations after the 0th, in place of --ipet-from and --ipet-until"
    )
    skip_generations: tuple[PositiveInt, ...] = Field((), description="generations to leave out")

    baseline: bool = Field(False, description="also train the supervised baseline")
    untrained: bool = Field(False, description="also score the untrained patterns")
    pattern_test_rows: PositiveInt | None = Field(None, description="score pattern models on a sample of the test rows")
    dtype: Literal["auto", "fastest", "float32", "bfloat16"] = Field(
        "auto", description="auto is bfloat16 on an accelerator; fastest also on a CPU that has it, for RoBERTa"
    )
    batch_tokens: PositiveInt | None = Field(None, description="tokens on each device at once; lower it to save memory")
    allow_unknown: bool = Field(False, description="go on although the model can't spell much of the text")

    @pydantic.field_validator("embedder", mode="before")
    @classmethod
    def _one_or_none(cls, given: Any) -> Any:
        names = given if isinstance(given, list | tuple) else [given]
        return [str(name) for name in names if name and str(name).lower() != "none"]

    def resuming(self, earlier: Mapping[str, Any]) -> Self:
        """For a run whose `earlier` settings lack some that a preset now sets: those go back to their defaults."""
        preset = [*_QUICK.items(), *_TABLE.items()]
        gained = [name for name, value in preset if name not in earlier and getattr(self, name) == value]
        return self.model_copy(update={name: PetSettings.model_fields[name].default for name in gained})

    def contrasts(self, labels: int) -> bool:
        return self.contrast_from is not None and labels >= self.contrast_from

    def for_rows(self, labeled: int) -> Self:
        """With enough updates for a pass over the labelled rows, unless they were given or an embedder reads all."""
        if "steps" in self.model_fields_set or self.embedder:
            return self
        return self.model_copy(update={"steps": max(self.steps, math.ceil(labeled / self.batch_size))})

    @pydantic.model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.student == "embedder" and not (self.embedder and self.distill):
            raise ValueError("an embedder as the student needs --embedder and --distill")
        if not self.pattern_models and not (self.embedder and self.method == "pet"):
            raise ValueError("without pattern models, the method must be pet, with an --embedder")
        if self.method != "ipet" and (self.generations or self.skip_generations):
            raise ValueError("generations belong to iPET: add --method ipet")
        if self.alpha > 0.5:
            raise ValueError(
                f"alpha is the weight of the language-modelling loss, as in the paper, so {self.alpha:g} would drown "
                f"the labels. The authors' code means the other weight: use {1 - self.alpha:g}"
            )
        return self


def make_settings(preset: str | None = None, **changes: Any) -> PetSettings:
    """A preset with changes. Without a name, it is `quick` on a CPU and `paper` on an accelerator.

    >>> make_settings("paper", method="ipet").steps
    250
    """
    preset = preset or default_preset()
    if preset not in PRESETS:
        raise CoatError(f"There is no preset {preset!r}, only {', '.join(PRESETS)}.")
    return PetSettings.model_construct(set(changes), **dict(validated(PetSettings, PRESETS[preset] | changes)))


def default_preset() -> str:
    import jax  # Here, so that `coat --help` needn't wait for it.

    return "quick" if jax.default_backend() == "cpu" else "paper"
