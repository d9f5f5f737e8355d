"""The labelled rows' vectors, by which a finished run tells a text that is unlike them all.

Shape suffixes: N rows, L labelled rows, E width.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from coat_jax.data.copies import copy_key
from coat_jax.inference.confidence import FEWEST_ROWS, least_nearness
from coat_jax.inference.sentences import SentenceEmbedder, unit_length
from coat_jax.pet.rows import Row

_MOST_LEFT_OUT = 1000


class Familiar(NamedTuple):
    """The embedder is never a tuned one, which would have drawn these very rows together."""

    vectors_LE: np.ndarray
    least: np.ndarray

    @classmethod
    def of(cls, embedder: str, labeled: Sequence[Row]) -> Self | None:
        """None if the rows are too few to tell."""
        texts = list({copy_key(row.text): row.text for row in labeled}.values())
        if len(texts) < FEWEST_ROWS:
            return None
        vectors_LE = unit_length(SentenceEmbedder(embedder).embed(texts))
        cosines_NL = vectors_LE[:: 1 + len(texts) // _MOST_LEFT_OUT] @ vectors_LE.T
        return cls(vectors_LE, np.array(least_nearness(np.partition(cosines_NL, -2, axis=1)[:, -2])))

    def nearness(self, embedder: str, rows: Sequence[Row]) -> list[float]:
        vectors_NE = unit_length(SentenceEmbedder(embedder).embed([row.text for row in rows]))
        return [float((self.vectors_LE @ vector_E).max()) for vector_E in vectors_NE]
