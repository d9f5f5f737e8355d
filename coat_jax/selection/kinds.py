"""Gives a source the episodes that suit it."""

from coat_jax.data.example import Source, is_labelled
from coat_jax.data.store import TokenStore
from coat_jax.errors import CoatError
from coat_jax.selection.episodes import Episodes
from coat_jax.selection.label_episodes import LabelEpisodes
from coat_jax.selection.rules import LabelRules, Rules
from coat_jax.text.tokenizer import Tokenizer


def episodes_of(
    source: Source,
    samples: TokenStore,
    tokenizer: Tokenizer,
    rules: Rules,
    label_rules: LabelRules,
    seed: int,
    pool: TokenStore | None = None,
) -> Episodes | LabelEpisodes:
    if seed < 0:
        raise CoatError(f"The seed must be 0 or more, not {seed}.")
    rules = rules.for_rows(is_labelled(source))
    if is_labelled(source):
        return LabelEpisodes(samples, tokenizer, rules, label_rules, seed, pool)
    return Episodes(samples, rules, seed, pool)
