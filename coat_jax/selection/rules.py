"""The settings of demonstration selection."""

import dataclasses
import logging
import math
import numbers
from typing import TYPE_CHECKING, Self

from coat_jax.data import limits
from coat_jax.errors import CoatError, check_types
from coat_jax.storage.identity import recorded

if TYPE_CHECKING:  # `coat --help` reads the defaults here, and must not wait for JAX.
    from coat_jax.models.config import Config

logger = logging.getLogger(__name__)

STRATEGIES = ("coat", "info", "random", "mixed")
LIKELIHOODS = ("mean", "joint")
FRESH, PERMUTED, REAL = LABEL_KINDS = ("fresh", "permuted", "real")
_MOST_DEMONSTRATIONS = 2**20


@recorded("Rules", "strategy k_min k_max candidates shortlist likelihood max_prompt_tokens max_target_tokens")
@dataclasses.dataclass(frozen=True, kw_only=True)
class Rules:
    """How prompts are built. The defaults are the paper's, and `docs/design.md` has the exact rules.

    Args:
        strategy: "coat" picks the hardest demonstrations of the sample's concept, "info" any of that concept, and
            "random" any at all. "mixed" is one of the last two, by a coin. By default it is "coat", and "info" for
            labelled rows, whose hardest teach worse than any.
        k_min: The fewest demonstrations in a prompt.
        k_max: The most.
        candidates: How many rows they are picked from.
        shortlist: After the first pick, score only this many candidates.
        one_round: Score each candidate only once.
        likelihood: The "mean" of the target's tokens' probabilities, or their "joint" log-probability.
        max_prompt_tokens: A prompt gets fewer demonstrations to stay within this.
        max_target_tokens: Samples with a longer target are left out.

    >>> Rules(k_max=4, one_round=True).is_exact
    False
    """

    strategy: str | None = None
    k_min: int = 2
    k_max: int = 8
    candidates: int = 20
    shortlist: int | None = None
    one_round: bool = False
    likelihood: str = "mean"
    max_prompt_tokens: int = 3072
    max_target_tokens: int = limits.DEFAULT_TARGET_TOKENS

    def __post_init__(self) -> None:
        check_types(self)
        for name, allowed in (("strategy", STRATEGIES), ("likelihood", LIKELIHOODS)):
            if getattr(self, name) not in (*allowed, None):
                raise CoatError(f"The {name} must be one of {', '.join(allowed)}, not {getattr(self, name)!r}.")
        if not 1 <= self.k_min <= self.k_max:
            raise CoatError(f"k must run upwards from at least 1, not from {self.k_min} to {self.k_max}.")
        if self.k_max > _MOST_DEMONSTRATIONS:
            raise CoatError(f"k can't be {self.k_max}: no prompt holds that many. Lower K_MAX.")
        if self.candidates < self.k_min:
            raise CoatError(f"{self.candidates} candidates can't give {self.k_min} demonstrations. Ask for more.")
        if self.shortlist is not None and self.shortlist < 1:
            raise CoatError(f"shortlist must be at least 1, not {self.shortlist}.")
        limits.check_tokens("max_prompt_tokens", self.max_prompt_tokens, limits.PROMPT_TOKENS)
        limits.check_tokens("max_target_tokens", self.max_target_tokens, limits.TARGET_TOKENS)

    @property
    def is_exact(self) -> bool:
        return not (self.shortlist or self.one_round)

    @property
    def picks_hardest(self) -> bool:
        """For some rows at least."""
        return self.strategy in ("coat", None)

    def for_rows(self, labelled: bool) -> Self:
        """With the strategy settled, where it was left to the kind of rows."""
        return dataclasses.replace(self, strategy=self.strategy or ("info" if labelled else "coat"))

    def within(self, config: "Config") -> Self:
        """With prompts no longer than a model's positions allow."""
        longest = config.longest_prompt(self.max_prompt_tokens, self.max_target_tokens)
        if longest < self.max_prompt_tokens:
            message = "The model has %d positions, so a prompt may have %d tokens beside a target of %d."
            logger.info(message, config.most_tokens, longest, self.max_target_tokens)
        return dataclasses.replace(self, max_prompt_tokens=longest)


@recorded("LabelRules", "label_shares classes_min classes_max learn_from_demonstrations")
@dataclasses.dataclass(frozen=True, kw_only=True)
class LabelRules:
    """How episodes of labelled rows are built; see `docs/reference/labels.md`. Only the shares' ratios count."""

    label_shares: dict[str, float] = dataclasses.field(default_factory=lambda: {FRESH: 0.5, PERMUTED: 0.25, REAL: 0.25})
    classes_min: int = 2
    classes_max: int = 4
    learn_from_demonstrations: bool = True

    def __post_init__(self) -> None:
        check_types(self)
        if unknown := [kind for kind in self.label_shares if kind not in LABEL_KINDS]:
            raise CoatError(f"A kind of labels must be one of {', '.join(LABEL_KINDS)}, not {unknown[0]!r}.")
        shares = self.label_shares.values()
        if not (all(isinstance(share, numbers.Real) and share >= 0 for share in shares) and 0 < sum(shares) < math.inf):
            raise CoatError(f"The labels' shares must be 0 or more, and not all 0, unlike {self.label_shares}.")
        if not 2 <= self.classes_min <= self.classes_max <= _MOST_DEMONSTRATIONS:
            raise CoatError(
                f"The classes must run upwards from at least 2, not from {self.classes_min} to {self.classes_max}."
            )
