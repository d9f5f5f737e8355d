"""Concepts as clusters of the embeddings that a model's encoder gives the inputs."""

import dataclasses
import functools
import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances_argmin
from sklearn.preprocessing import normalize

from coat_jax.data import concepts
from coat_jax.data.example import CONTEXT, Example
from coat_jax.data.holdout import View
from coat_jax.devices.buckets import length_bucket, pad_rows, real_mask
from coat_jax.devices.layout import Params
from coat_jax.errors import CoatError
from coat_jax.models.family import Family
from coat_jax.models.loading import Model, load_model
from coat_jax.storage.cache import cached
from coat_jax.storage.identity import Identity, record
from coat_jax.text.tokenizer import Tokenizer

logger = logging.getLogger(__name__)

MAX_TOKENS = 128
_ROWS_A_CALL = 32
_MOST_FITTED = 20_000
_MOST_BY_DEFAULT = 200


@functools.partial(jax.jit, static_argnums=0)
def _mean_states(family: Family, params: Params, tokens_BL: jax.Array, mask_BL: jax.Array) -> jax.Array:
    mask_BL1 = mask_BL[..., None]
    return (family.states(params, tokens_BL, mask_BL) * mask_BL1).sum(axis=1) / mask_BL1.sum(axis=1).clip(min=1)


def embedded_ids(tokenizer: Tokenizer, text: str) -> list[int]:
    """The start of the text that is read, without the framing."""
    return tokenizer.encode(text)[: MAX_TOKENS - len(tokenizer.start + tokenizer.prompt_end)]


def embed(model: Model, texts: Sequence[str]) -> np.ndarray:
    """The mean state `[N, E]` of each text's first `MAX_TOKENS` tokens, computed in float32."""
    family, params = model.family.for_inference(jax.default_backend(), "float32"), jax.device_put(model.params)
    tokenizer, texts = model.tokenizer, [texts] if isinstance(texts, str) else texts
    rows = [np.array([*tokenizer.start, *embedded_ids(tokenizer, text), *tokenizer.prompt_end]) for text in texts]
    full = (text for text, row in zip(texts, rows, strict=True) if len(row) == MAX_TOKENS)
    if cut := sum(len(tokenizer.encode_prompt(text)) > MAX_TOKENS for text in full):
        logger.warning("%d of %d inputs are embedded by their first %d tokens only.", cut, len(texts), MAX_TOKENS)
    order = sorted(range(len(rows)), key=lambda i: len(rows[i]))
    embeddings_NE = np.empty((len(rows), model.config.width), np.float32)
    for start in range(0, len(order), _ROWS_A_CALL):
        indices = order[start : start + _ROWS_A_CALL]
        batch = [rows[i] for i in indices]
        shape = _ROWS_A_CALL, length_bucket(len(batch[-1]), per_doubling=1, shortest=32)
        means_BE = _mean_states(family, params, pad_rows(batch, *shape), real_mask(batch, *shape))
        embeddings_NE[indices] = np.asarray(means_BE)[: len(batch)]
    return embeddings_NE


def _question(example: Example) -> str:
    """Embedded with their contexts, questions would cluster by passage."""
    return example.input.removesuffix(CONTEXT + example.context)


@dataclasses.dataclass(frozen=True)
class ClusterConcepts(View):
    """k-means on the training split. Every split's examples go to the nearest centre, and the result is cached.

    With `fitted_on`, the clusters are those of that source's training split, so that two files share them.
    """

    model: str
    count: int | None = None
    fitted_on: "ClusterConcepts | None" = None

    @functools.cached_property
    def _model(self) -> Model:
        return load_model(self.model)

    @functools.cached_property
    def _model_identity(self) -> Identity:
        return self._model.identity()

    @property
    def _fitted_split(self) -> str:
        return "train" if "train" in self.splits else self.splits[0]

    def _fitted_texts(self) -> list[str]:
        texts = list(dict.fromkeys(map(_question, self.source.examples(self._fitted_split))))
        texts = texts[:: -(-len(texts) // _MOST_FITTED)]
        ids = [embedded_ids(self._model.tokenizer, text) for text in texts]
        where, distinct = self.describe(self._fitted_split), len(set(map(tuple, ids)))
        if 4 * sum(map(self._model.tokenizer.count_unknown, ids)) > sum(map(len, ids)):
            raise CoatError(
                f"{where}: over a quarter of the tokens are unknown to {self.model}, so its clusters would mean "
                "nothing. Use a model that covers the language, as in clusters::google/mt5-small."
            )
        if distinct < (self.count or 2):
            raise CoatError(f"{where} has {distinct} different inputs, too few for {self.count or 2} clusters.")
        return texts

    @functools.cached_property
    def _assign(self) -> Callable[[Sequence[str]], np.ndarray]:
        """From texts to the numbers of their clusters."""
        if self.fitted_on:
            return self.fitted_on._assign
        texts = self._fitted_texts()
        count = self.count or int(np.clip(round((len(texts) / 2) ** 0.5), 2, _MOST_BY_DEFAULT))
        logger.info("Embedding %d inputs with %s, for %d clusters.", len(texts), self.model, count)
        fitted_NE = embed(self._model, texts)
        # An encoder's states share one large component, which would swamp the angles between them.
        mean_E = fitted_NE.mean(axis=0)
        kmeans = KMeans(count, n_init=4, random_state=0).fit(normalize(fitted_NE - mean_E))
        known = dict(zip(texts, kmeans.labels_, strict=True))

        def assign(wanted: Sequence[str]) -> np.ndarray:
            new = list(dict.fromkeys(text for text in wanted if text not in known))
            found = {}
            if new:
                nearest = pairwise_distances_argmin(
                    normalize(embed(self._model, new) - mean_E), kmeans.cluster_centers_
                )
                found = dict(zip(new, nearest, strict=True))
            return np.array([found[text] if text in found else known[text] for text in wanted], np.int32)

        return assign

    def _labels(self, split: str) -> np.ndarray:
        def write(path: Path) -> None:
            texts = map(_question, self.source.examples(split))
            chunks = iter(lambda: list(itertools.islice(texts, _MOST_FITTED)), [])
            np.save(path, np.concatenate([self._assign(chunk) for chunk in chunks]))

        origin = self.fitted_on or self
        rows, fitted = self.source.fingerprint(split), origin.source.fingerprint(origin._fitted_split)
        model = origin._model_identity
        parts = {"rows": rows, "rules": concepts.VERSION, "fitted": fitted, "model": model, "count": self.count}
        return cached("clusters/{}.npy", Identity("clusters", parts), np.load, write)

    def examples(self, split: str) -> Iterator[Example]:
        for example, label in zip(self.source.examples(split), self._labels(split), strict=True):
            yield dataclasses.replace(example, concepts=(f"cluster {label + 1}",))

    def fingerprint(self, split: str) -> Any:
        return [self.source.fingerprint(split), record(self._labels(split).tobytes())]
