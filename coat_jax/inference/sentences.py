"""Texts as the vectors that sentence-transformers gives them."""

import copy
import dataclasses
import logging
import os
from collections.abc import Sequence
from typing import Self

import jax
import numpy as np

from coat_jax.devices.layout import Params
from coat_jax.errors import check_text
from coat_jax.models.cloze import Query, packed_batches
from coat_jax.models.families import load_sentence_model
from coat_jax.storage.files import StrPath

logger = logging.getLogger(__name__)

_BATCH_TOKENS = 2048


def unit_length(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-12))


class SentenceEmbedder:
    """`name` is a Hugging Face name or folder."""

    def __init__(self, name: StrPath) -> None:
        self.model = load_sentence_model(os.fspath(name))

    def with_params(self, params: Params) -> Self:
        changed = copy.copy(self)
        changed.model = dataclasses.replace(self.model, params=jax.device_put(jax.device_get(params)))
        return changed

    def queries(self, texts: Sequence[str]) -> list[Query]:
        model, tokenizer = self.model, self.model.tokenizer
        for number, text in enumerate(texts, 1):
            check_text(text, f"Text {number}")
        room = model.max_tokens - len(tokenizer.start + tokenizer.prompt_end)
        ids = [tokenizer.encode(text.lower() if model.lower_case else text) for text in texts]
        if cut := sum(len(one) > room for one in ids):
            logger.warning("%d of %d texts are embedded by their first %d tokens.", cut, len(ids), model.max_tokens)
        return [Query((*tokenizer.start, *one[:room], *tokenizer.prompt_end), (0,)) for one in ids]

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        """`[N, E]`, in float32."""
        model, queries = self.model, self.queries(texts)
        vectors_NE = np.empty((len(texts), model.config.width), np.float32)
        with jax.default_matmul_precision("highest"):
            for batch in packed_batches(queries, _BATCH_TOKENS):
                vectors_NE[batch.members] = model.vectors(batch)
        return (unit_length(vectors_NE) if model.normalises else vectors_NE)[:, : model.dimensions]
