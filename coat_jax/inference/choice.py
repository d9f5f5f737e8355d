"""How demonstrations are chosen for an input, and whether the answer is written or ranked. It imports nothing heavy."""

import dataclasses
from typing import Self

from coat_jax.errors import CoatError, check_types

FIRST, RANDOM, BALANCED, SIMILAR = CHOICES = ("first", "random", "balanced", "similar")
BM25, DEFAULT_EMBEDDER = "bm25", "sentence-transformers/all-MiniLM-L6-v2"
ROWS_A_LABEL, SIMILAR_ROWS = 2, 8


@dataclasses.dataclass(frozen=True, kw_only=True)
class Choice:
    """`docs/reference/labels.md` explains each setting, and what those that are None become.

    With `rank` and `similar`, a prompt offers the `max_labels` labels that are nearest to its input.
    """

    rank: bool | None = None
    choose: str | None = None
    k: int | None = None
    embedder: str | None = None
    max_labels: int = 4
    calibrate: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        check_types(self)
        if self.choose not in (None, *CHOICES):
            raise CoatError(f"choose must be one of {', '.join(CHOICES)}, not {self.choose!r}.")
        for name, least in (("k", 0), ("max_labels", 1), ("seed", 0)):
            if (value := getattr(self, name)) is not None and value < least:
                raise CoatError(f"{name} must be at least {least}, not {value}.")
        if self.calibrate and self.rank is False:
            raise CoatError("Calibration shifts the labels' scores, so it needs --rank.")
        if self.embedder and self.choose not in (None, SIMILAR):
            raise CoatError(f"An embedder finds similar demonstrations, which --choose {self.choose} doesn't show.")

    def ranking_if(self, usual: bool) -> Self:
        """With `rank` settled, where it was left to what is usual for the model and the task."""
        return dataclasses.replace(self, rank=usual) if self.rank is None else self

    def way_for(self, rows: int, labels: int) -> str:
        """Ranking shows a few rows all, and looks among more for the similar ones."""
        if self.choose:
            return self.choose
        if self.embedder:
            return SIMILAR
        if not self.rank:
            return FIRST
        shows_all = labels <= self.max_labels and rows <= (ROWS_A_LABEL * self.max_labels if self.k is None else self.k)
        return BALANCED if shows_all or self.k == 0 else SIMILAR
