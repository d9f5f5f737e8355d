"""The settings of demonstration selection."""

import contextlib
import dataclasses
import functools
import inspect
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

from coat_jax.data import limits
from coat_jax.data.functions import OWN_FUNCTION, code_of, function_name, import_function
from coat_jax.errors import CoatError, did_you_mean
from coat_jax.settings import SettingsGroup, as_pairs, setting
from coat_jax.storage.identity import json_key, recorded

if TYPE_CHECKING:  # `coat --help` reads the defaults here, and must not wait for JAX.
    from coat_jax.models.config import Config

logger = logging.getLogger(__name__)

FRESH, PERMUTED, REAL = LABEL_KINDS = ("fresh", "permuted", "real")
# The names of the built-in rules, which are in `selectors`.
WITHOUT_A_MODEL = ("info", "random", "mixed", "similar", "diverse", "contrastive")
STRATEGIES = ("coat", "helpful", *WITHOUT_A_MODEL)
_MOST_DEMONSTRATIONS = 2**20


@recorded("Rules", "strategy k_min k_max candidates shortlist likelihood max_prompt_tokens max_target_tokens")
@dataclasses.dataclass(frozen=True, kw_only=True)
class Rules(SettingsGroup):
    """How prompts are built. The defaults are the paper's, and `docs/design.md` has the exact rules.

    `strategy` is a built-in rule's name, "python:FILE_OR_MODULE:NAME", or a function `f(episodes, score)`.

    >>> Rules(k_max=4, one_round=True).is_exact
    False
    """

    strategy: str | Callable[..., Any] | None = setting(
        None,
        f"the rule that picks demonstrations: {', '.join(STRATEGIES)} or {OWN_FUNCTION}FILE_OR_MODULE:NAME "
        "(default: info, but coat in `coat construct` or with a setting of picking, unless the rows are labelled)",
        common=True,
        metavar="RULE",
    )
    k_min: int = setting(2, "the fewest demonstrations in a prompt", short="k", common=True)
    k_max: int = setting(8, "the most", short="k", most=_MOST_DEMONSTRATIONS)
    candidates: int = setting(20, "the rows that they are picked from", common=True)
    shortlist: int | None = setting(None, "after coat's first round, score only the N lowest", least=1)
    one_round: bool = setting(False, "coat scores each candidate only once, which is its fastest mode")
    likelihood: str = setting("mean", "of the target's tokens' probabilities", choices=("mean", "joint"))
    max_prompt_tokens: int = setting(
        limits.DEFAULT_PROMPT_TOKENS, "a prompt gets fewer demonstrations to stay within it"
    )
    max_target_tokens: int = setting(limits.DEFAULT_TARGET_TOKENS, "samples with a longer target are left out")

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(name := self.strategy, str) and name not in STRATEGIES and not name.startswith(OWN_FUNCTION):
            raise CoatError(
                f"The strategy must be one of {', '.join(STRATEGIES)} or {OWN_FUNCTION}FILE_OR_MODULE:NAME, "
                f"not {name!r}.{did_you_mean(name, STRATEGIES)}"
            )
        if not 1 <= self.k_min <= self.k_max:
            raise CoatError(f"k must run upwards from at least 1, not from {self.k_min} to {self.k_max}.")
        if self.candidates < self.k_min:
            raise CoatError(f"{self.candidates} candidates can't give {self.k_min} demonstrations. Ask for more.")
        limits.check_tokens("max_prompt_tokens", self.max_prompt_tokens, limits.PROMPT_TOKENS)
        limits.check_tokens("max_target_tokens", self.max_target_tokens, limits.TARGET_TOKENS)

    @property
    def strategy_name(self) -> str:
        """As a flag would give it."""
        if not callable(self.strategy):
            return self.strategy or "coat"
        code = code_of(self.strategy)
        if code is self.strategy and code.__module__ == f"{__package__}.selectors" and code.__name__ in STRATEGIES:
            return str(code.__name__)
        return function_name(self.strategy)

    @functools.cached_property
    def own_rule(self) -> Callable[..., Any]:
        """A user's function, which a flag may have given by its name."""
        name = self.strategy_name.removeprefix(OWN_FUNCTION)
        return self.strategy if callable(self.strategy) else import_function(name)

    @property
    def rule_key(self) -> str:
        """A built-in rule's name. That of a user's rule changes with its source, and not with where it lies."""
        if self.strategy_name in STRATEGIES:
            return self.strategy_name
        code, bound = code_of(self.own_rule), getattr(self.own_rule, "keywords", {})
        parts = [code.__qualname__, {name: one for name, one in bound.items() if isinstance(one, str | int | float)}]
        with contextlib.suppress(OSError, TypeError):  # What was typed at a prompt has no source.
            parts.append(inspect.getsource(code))
        return OWN_FUNCTION + json_key(parts)

    @property
    def is_exact(self) -> bool:
        return self.strategy_name != "coat" or not (self.shortlist or self.one_round)

    @property
    def may_score(self) -> bool:
        """Whether the rule may call the model, for some rows at least."""
        return self.strategy_name not in WITHOUT_A_MODEL

    def for_rows(self, labelled: bool) -> Self:
        """With the strategy settled, where it was left to the kind of rows. The hardest labelled rows teach worst."""
        return self if self.strategy else dataclasses.replace(self, strategy="info" if labelled else "coat")

    def within(self, config: "Config") -> Self:
        """With prompts no longer than a model's positions allow."""
        longest = config.longest_prompt(self.max_prompt_tokens, self.max_target_tokens)
        if longest < self.max_prompt_tokens:
            message = "The model has %d positions, so a prompt may have %d tokens beside a target of %d."
            logger.info(message, config.most_tokens, longest, self.max_target_tokens)
        return dataclasses.replace(self, max_prompt_tokens=longest)


@recorded("LabelRules", "label_shares classes_min classes_max learn_from_demonstrations")
@dataclasses.dataclass(frozen=True, kw_only=True)
class LabelRules(SettingsGroup):
    """How episodes of labelled rows are built; see `docs/reference/labels.md`. Only the shares' ratios count."""

    label_shares: dict[str, float] = setting(
        {FRESH: 0.5, PERMUTED: 0.25, REAL: 0.25},
        "how often labelled rows get each kind of labels, such as fresh=3,real=1",
        short="labels",
        metavar="SHARES",
        parse=as_pairs,
        least=0,
    )
    classes_min: int = setting(2, "the fewest classes in a prompt of labelled rows", short="classes")
    classes_max: int = setting(4, "the most", short="classes")
    close_share: float = setting(
        0.0, "the share of such prompts with easily confused classes, and each one's nearest rows", least=0, most=1
    )
    learn_from_demonstrations: bool = setting(True, "a decoder-only model also learns the labels that it is shown")

    def __post_init__(self) -> None:
        super().__post_init__()
        if unknown := [kind for kind in self.label_shares if kind not in LABEL_KINDS]:
            raise CoatError(f"A kind of labels must be one of {', '.join(LABEL_KINDS)}, not {unknown[0]!r}.")
        if not 0 < sum(self.label_shares.values()) < float("inf"):
            raise CoatError(f"The labels' shares must be 0 or more, and not all 0, unlike {self.label_shares}.")
        if not 2 <= self.classes_min <= self.classes_max <= _MOST_DEMONSTRATIONS:
            raise CoatError(
                f"The classes must run upwards from at least 2, not from {self.classes_min} to {self.classes_max}."
            )
