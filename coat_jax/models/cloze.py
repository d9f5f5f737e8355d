"""The interface through which PET reaches a model: states at chosen positions, and logits of chosen words.

Shape suffixes: B rows, L row length, T decoder length, N sequences, S slots (the positions that are read),
C labels, K tokens of a label, W words, V vocabulary, E embedding, M models.
"""

import abc
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import jax
import numpy as np
from flax import linen as nn

from coat_jax.devices.layout import Params
from coat_jax.models.family import Architecture
from coat_jax.models.layers import INIT_SCALE, ClassHead, Key
from coat_jax.models.slots import Arrays, Query, SlotBatch
from coat_jax.text.tokenizer import ClozeTokenizer, Ids

# A classifier has these weights, which are its `class_head`'s, in place of those that predict words.
CLASS_HEAD = "class_head"
HEAD_LAYERS = ("dense", "out_proj")


class ClozeFamily(Architecture):
    """A kind of model that fills a gap in a text, and that can become a classifier."""

    @property
    def max_length(self) -> int | None:
        return None

    @abc.abstractmethod
    def for_cloze(self, platform: str, dtype: str) -> Self:
        """How to run. `dtype` may be "auto", or "fastest" for bfloat16 on a CPU too where that gains."""

    def reading(self, tokenizer: ClozeTokenizer) -> Self:
        """With whatever the network must know of its tokenizer."""
        return self

    @abc.abstractmethod
    def batches(self, queries: Sequence[Query], batch_tokens: int) -> Iterator[SlotBatch]: ...

    def at_mask(self, cloze: Query) -> Query:
        """Reads the word in a cloze question's gap."""
        return cloze

    @abc.abstractmethod
    def at_summary(self, tokens: Ids) -> Query:
        """Reads the state that a classifier's head takes."""

    @abc.abstractmethod
    def states(self, params: Params, arrays: Arrays, key: Key) -> jax.Array:
        """`[S, E]`."""

    @abc.abstractmethod
    def word_logits(self, params: Params, states_SE: jax.Array, words_W: jax.Array | None = None) -> jax.Array:
        """`[S, W]` of these words alone, or of the whole vocabulary."""

    @abc.abstractmethod
    def label_log_probs(self, params: Params, arrays: Arrays, tokens_CK: jax.Array, key: Key) -> jax.Array:
        """`[N, C, K]`: the log-probability of each token of each label, from one reading of the text."""

    @abc.abstractmethod
    def without_word_head(self, params: Params) -> tuple[Self, Params]: ...

    def as_classifier(self, params: Params, classes: int, rng: np.random.Generator) -> tuple[Self, Params]:
        """With a new, random head in place of the one that predicts words."""
        (family, body), width = self.without_word_head(params), self.config.width
        head = {
            name: {"kernel": rng.normal(0, INIT_SCALE, (width, size)).astype("f"), "bias": np.zeros(size, "f")}
            for name, size in zip(HEAD_LAYERS, (width, classes), strict=True)
        }
        return family, {**body, CLASS_HEAD: head}

    def class_head(self, classes: int) -> nn.Module:
        return ClassHead(classes)

    def summaries(self, params: Params, arrays: Arrays, key: Key) -> jax.Array:
        """`[N, E]`: what the `class_head` takes, for queries made by `at_summary`."""
        return self.states(params, arrays, key)


def is_classifier(raw: Mapping[str, Any]) -> bool:
    return any(kind.endswith("ForSequenceClassification") for kind in raw.get("architectures") or ())
