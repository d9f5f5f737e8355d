"""The settings of a generation config that change a greedy answer, applied in Transformers' order.

Shape suffixes: B rows, T answer length, S all that is read, V vocabulary, N sequences, P prefix length.
"""

import dataclasses
import itertools
import math
from collections.abc import Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from coat_jax.errors import CoatError
from coat_jax.storage.identity import recorded
from coat_jax.text.tokenizer import NO_TOKEN, Ids


@recorded("DecodingRules", "")
@dataclasses.dataclass(frozen=True)
class DecodingRules:
    """Each has its name and its meaning in Transformers. The defaults change nothing."""

    sequence_bias: tuple[tuple[Ids, float], ...] = ()
    repetition_penalty: float = 1.0
    no_repeat_ngram_size: int = 0
    bad_words_ids: tuple[Ids, ...] = ()
    min_new_tokens: int = 0
    forced_bos_token_id: int | None = None
    forced_eos_token_id: int | None = None
    exponential_decay_length_penalty: tuple[int, float] | None = None
    suppress_tokens: Ids = ()
    begin_suppress_tokens: Ids = ()

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any], vocab_size: int, source: str) -> Self:
        given = {name: settings[name] for name in HONOURED if settings.get(name) is not None}
        if given.get("forced_eos_token_id") and isinstance(given["forced_eos_token_id"], list):
            given["forced_eos_token_id"] = min(given["forced_eos_token_id"])
        if not given:
            return cls()
        import pydantic

        try:
            # `min_length` counts the token that starts the decoder.
            least = pydantic.TypeAdapter(dict[str, int]).validate_python({"min_length": given.pop("min_length", 0)})
            given.setdefault("min_new_tokens", max(least["min_length"] - 1, 0))
            rules = pydantic.TypeAdapter(cls).validate_python(given)
        except pydantic.ValidationError as error:
            raise _invalid(source, str(error.errors()[0]["loc"][0]), error.errors()[0]["msg"].lower()) from error
        if rules.repetition_penalty <= 0:
            raise _invalid(source, "repetition_penalty", "it must be above 0")
        named = {
            "sequence_bias": [ids for ids, _ in rules.sequence_bias],
            "bad_words_ids": rules.bad_words_ids,
            "forced_bos_token_id": [] if rules.forced_bos_token_id is None else [(rules.forced_bos_token_id,)],
        }
        for name, sequences in named.items():
            if not all(sequence and 0 <= min(sequence) <= max(sequence) < vocab_size for sequence in sequences):
                raise _invalid(source, name, f"it needs ids from 0 to {vocab_size - 1}")
        return rules

    def without_penalties(self) -> Self:
        """Without the rules that are made for a chat or a summary: those on repeats and on the length.

        A few-shot answer is short, and often repeats a label or a passage of its prompt. Bans on tokens stay.
        """
        return dataclasses.replace(
            self,
            repetition_penalty=1.0,
            no_repeat_ngram_size=0,
            min_new_tokens=0,
            exponential_decay_length_penalty=None,
        )

    def next_tokens(
        self,
        logits_BV: jax.Array,
        before_BL: jax.Array,
        answers_BT: jax.Array,
        position: jax.Array,
        end: int = NO_TOKEN,
        pad: int = 0,
    ) -> jax.Array:
        """The tokens `[B]` at `position`, before which the answers are filled in.

        `before_BL` is what the decoder read before them, a start token or a prompt, padded with `NO_TOKEN` on the left.
        """
        read_BS = jnp.concatenate([before_BL, answers_BT], axis=1)
        written = _Written(read_BS, before_BL.shape[1] - 1 + position, logits_BV.shape[1])
        ids_V = np.arange(logits_BV.shape[1])
        logits_BV = written.biased(logits_BV, dict(self.sequence_bias))
        if self.repetition_penalty != 1:
            lowered_BV = logits_BV * jnp.where(logits_BV < 0, self.repetition_penalty, 1 / self.repetition_penalty)
            logits_BV = jnp.where(written.would_repeat(1), lowered_BV, logits_BV)
        if 0 < self.no_repeat_ngram_size < read_BS.shape[1]:
            logits_BV = jnp.where(written.would_repeat(self.no_repeat_ngram_size), -jnp.inf, logits_BV)
        logits_BV = written.biased(logits_BV, {word: -math.inf for word in self.bad_words_ids if word != (end,)})
        if self.min_new_tokens > 0:
            logits_BV = jnp.where((position < self.min_new_tokens) & (ids_V == end), -jnp.inf, logits_BV)
        if self.forced_bos_token_id is not None:
            logits_BV = jnp.where(position == 0, np.where(ids_V == self.forced_bos_token_id, 0, -np.inf), logits_BV)
        if self.exponential_decay_length_penalty:
            after, factor = self.exponential_decay_length_penalty
            gain_B = jnp.abs(logits_BV[:, end]) * (factor ** jnp.maximum(position - after, 0) - 1)
            logits_BV = logits_BV.at[:, end].add(jnp.where(jnp.isfinite(logits_BV[:, end]), gain_B, 0))
        if self.suppress_tokens:
            logits_BV = jnp.where(np.isin(ids_V, self.suppress_tokens), -jnp.inf, logits_BV)
        if self.begin_suppress_tokens:
            first_free = 0 if self.forced_bos_token_id is None else 1
            banned_V = (position == first_free) & np.isin(ids_V, self.begin_suppress_tokens)
            logits_BV = jnp.where(banned_V, -jnp.inf, logits_BV)
        next_B = logits_BV.argmax(axis=-1)
        if self.forced_eos_token_id is None:
            return next_B
        # Padding in place of the forced end gives the same text, and still shows that the answer was cut.
        return jnp.where((position == answers_BT.shape[1] - 1) & (next_B != end), pad, next_B)


HONOURED = (*(field.name for field in dataclasses.fields(DecodingRules)), "min_length")


def _invalid(source: str, name: str, reason: str) -> CoatError:
    return CoatError(f"The {name} in the generation config of {source} isn't valid: {reason}.")


@dataclasses.dataclass(frozen=True)
class _Written:
    """What the decoder has read. Its last token is at `position`."""

    tokens_BS: jax.Array
    position: jax.Array
    vocab_size: int

    def _prefixes(self, length: int) -> jax.Array:
        """`[B, S, P]`: the tokens before each one, with `NO_TOKEN` before the start."""
        padded = jnp.pad(self.tokens_BS, ((0, 0), (length, 0)), constant_values=NO_TOKEN)
        return padded[:, np.arange(self.tokens_BS.shape[1])[:, None] + np.arange(length)]

    def would_repeat(self, ngram: int) -> jax.Array:
        """`[B, V]`: whether each token would end a run of so many tokens that is there already."""
        rows, length = self.tokens_BS.shape
        prefixes_BSP = self._prefixes(ngram - 1)
        same_BS = (prefixes_BSP == prefixes_BSP[:, self.position + 1, None]).all(axis=2)
        same_BS &= (np.arange(length) <= self.position) & (self.tokens_BS != NO_TOKEN)
        return jnp.zeros((rows, self.vocab_size), bool).at[np.arange(rows)[:, None], self.tokens_BS].max(same_BS)

    def biased(self, logits_BV: jax.Array, biases: Mapping[Ids, float]) -> jax.Array:
        """Adds each sequence's bias to its last token, where the others have just been written."""
        for length, group in itertools.groupby(sorted(biases, key=len), len):
            sequences = list(group)
            prefixes_NP, last_N = np.array(sequences)[:, :-1], np.array(sequences)[:, -1]
            begun_BN = (self._prefixes(length - 1)[:, self.position + 1, None] == prefixes_NP).all(axis=2)
            logits_BV = logits_BV.at[:, last_N].add(jnp.where(begun_BN, np.array([biases[s] for s in sequences]), 0))
        return logits_BV
