"""How demonstrations are chosen for an input, and how it is answered. It imports nothing heavy."""

import dataclasses
from typing import Self

from coat_jax.data import limits
from coat_jax.errors import CoatError
from coat_jax.settings import SettingsGroup, setting

FIRST, RANDOM, BALANCED, SIMILAR = CHOICES = ("first", "random", "balanced", "similar")
BM25, DEFAULT_EMBEDDER = "bm25", "sentence-transformers/all-MiniLM-L6-v2"
ROWS_A_LABEL, SIMILAR_ROWS = 2, 8


@dataclasses.dataclass(frozen=True, kw_only=True)
class Choice(SettingsGroup):
    """Which demonstrations an input is shown, and whether it gets a label. `docs/reference/labels.md` explains them."""

    rank: bool | None = setting(None, "answer with one of the labels (default: for a table or a model of labels)")
    choose: str | None = setting(
        None, "which demonstrations to show (default: the first; to rank, a few all, else the similar)", choices=CHOICES
    )
    k: int | None = setting(None, "show at most N demonstrations (default: by the way to choose)", common=True, least=0)
    embedder: str | None = setting(
        None, f"what finds the similar ones, or {BM25} (default: the labelled rows choose)", metavar="MODEL"
    )
    max_labels: int = setting(4, "the nearest labels that the model ranks", least=1)
    model_weight: float | None = setting(
        None, "how much the model counts beside the similar rows, or 0 (default: the labelled rows choose)", least=0
    )
    calibrate: bool = setting(False, "even out the labels' scores over all inputs")
    seed: int = setting(0, "of every random choice", least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.calibrate and self.rank is False:
            raise CoatError("Calibration shifts the labels' scores, so it needs --rank.")
        if self.embedder and self.choose not in (None, SIMILAR):
            raise CoatError(f"An embedder finds similar demonstrations, which --choose {self.choose} doesn't show.")
        if self.model_weight is not None and (self.choose not in (None, SIMILAR) or self.rank is False):
            raise CoatError("--model-weight weighs the model against similar rows, so it needs --rank and those rows.")

    def ranking_if(self, usual: bool) -> Self:
        """With `rank` settled, where it was left to what is usual for the model and the task."""
        return dataclasses.replace(self, rank=usual) if self.rank is None else self

    def way_for(self, rows: int, labels: int) -> str:
        """Ranking shows a few rows all, and looks among more for the similar ones."""
        if self.choose:
            return self.choose
        if self.embedder or self.model_weight is not None:
            return SIMILAR
        if not self.rank:
            return FIRST
        shows_all = labels <= self.max_labels and rows <= (ROWS_A_LABEL * self.max_labels if self.k is None else self.k)
        return BALANCED if shows_all or self.k == 0 else SIMILAR


@dataclasses.dataclass(frozen=True, kw_only=True)
class Weighing:
    """What the labelled rows have chosen. The defaults are the fixed settings, for rows that are too few to choose.

    Args:
        embedders: Those whose vectors are joined. Without any, a small one for the rows' language.
        names: Whether each label's name counts as a row of it.
        names_weight: What the nearness of a pair's second text to each label's name is multiplied by.
        neighbours_weight: What the similar rows' log-probabilities are multiplied by.
        model_weight: The same for the language model, which isn't run at 0.
        likings: Each label's usual score from that model, which is taken out of its scores.
        by_length: Whether that model compares only labels of about one length.
        rows_left_out: How many rows these figures are from.
        accuracy: On those rows.
        least_nearness: A text that is less near to every labelled row is unlike them.
    """

    embedders: tuple[str, ...] = ()
    names: bool = False
    names_weight: float = 0.0
    neighbours_weight: float = 1.0
    model_weight: float | None = None
    likings: dict[str, float] = dataclasses.field(default_factory=dict)
    by_length: bool = True
    rows_left_out: int = 0
    accuracy: float | None = None
    least_nearness: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "embedders", tuple(self.embedders))

    @classmethod
    def named(cls, choice: Choice, usual_embedder: str | None = None) -> Self:
        embedder = choice.embedder or usual_embedder
        return cls(embedders=(embedder,) if embedder else (), model_weight=choice.model_weight)

    def describe(self) -> str:
        model = f"has the weight {self.model_weight:g}" if self.model_weight else "isn't run (--model-weight sets that)"
        names = " They tell little, so each pair's second text is also compared with the labels' names."
        return (
            f"Similar rows are found by {' with '.join(self.embedders)}, and have the weight "
            f"{self.neighbours_weight:g}.{names if self.names_weight else ''} The language model {model}. "
            f"Of {self.rows_left_out} labelled rows, each left out in turn, that gets {self.accuracy:.0%} right."
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Answering(SettingsGroup):
    """How a model is run on few-shot prompts."""

    max_prompt_tokens: int = setting(limits.DEFAULT_PROMPT_TOKENS, "fewer demonstrations are shown beyond it", least=1)
    max_target_tokens: int = setting(limits.DEFAULT_TARGET_TOKENS, "the longest answer")
    batch_size: int | None = setting(None, "prompts on a device at once", least=1)
    dtype: str = setting("auto", "float32 or bfloat16; auto is float32 on a CPU alone", metavar="TYPE")
    allow_unknown: bool = setting(False, "go on when over a tenth of the tokens are unknown to the model")
    penalties: bool = setting(False, "apply the penalties of the model's generation config, on repeats and on lengths")

    def __post_init__(self) -> None:
        super().__post_init__()
        limits.check_tokens("max_target_tokens", self.max_target_tokens, limits.TARGET_TOKENS)
