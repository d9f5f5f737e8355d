"""How like an input each demonstration is, by shared words or by a sentence embedder, and what that says of labels.

Shape suffixes: N inputs, D demonstrations, M the nearest of those, C labels, W words, E embedding.
"""

import collections
import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol, Self

import numpy as np
from scipy import sparse
from scipy.special import log_softmax

from coat_jax.data.example import CONTEXT, Example
from coat_jax.inference.choice import BM25, Weighing
from coat_jax.inference.embedders import small_embedder_for
from coat_jax.inference.sentences import SentenceEmbedder, unit_length
from coat_jax.text.words import spoken, words

# BM25 judges a label by this many of its rows, the nearest.
_NEAREST = 5
# Lucene's values.
_K1, _B = 1.2, 0.75
# `docs/results.md` says how the rest were chosen. A scale turns a label's nearness into a logit.
_FITTED_ROWS, _SHARPNESS, _RIDGE = 256, 2.0, 0.2
COSINE_SCALE, _BM25_SCALE = 15.0, 4.0
# How many rows a label's name counts for, and the rows' variance once an embedder's vectors are evened.
NAME_COUNT, _VARIANCE = 4.0, 0.7


class Similarity(Protocol):
    def compare(self, texts: Sequence[str]) -> Iterator[np.ndarray]:
        """For each text, its similarity `[D]` to the demonstrations, and after those to any labels' names."""

    def label_logits(self, similarity_D: np.ndarray, by_label: Mapping[int, np.ndarray]) -> np.ndarray:
        """For these labels' numbers, from the numbers of their demonstrations."""


class Bm25:
    """Okapi BM25 (Robertson and Zaragoza, 2009). A word of the input counts once."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._numbers: dict[str, int] = {}
        entries = [
            (row, self._numbers.setdefault(word, len(self._numbers)), count)
            for row, text in enumerate(texts)
            for word, count in collections.Counter(words(text)).items()
        ]
        rows, columns, counts = np.array(entries, int).reshape(-1, 3).T
        lengths_D, texts_with_W = np.bincount(rows, counts, len(texts)), np.bincount(columns)
        rarity_W = np.log1p((len(texts) - texts_with_W + 0.5) / (texts_with_W + 0.5))
        damping = _K1 * (1 - _B + _B * lengths_D[rows] / lengths_D.mean())
        weights = rarity_W[columns] * counts * (_K1 + 1) / (counts + damping)
        self._weights_WD = sparse.csr_array((weights, (columns, rows)), (len(self._numbers), len(texts)))

    def compare(self, texts: Sequence[str]) -> Iterator[np.ndarray]:
        for text in texts:
            known = sorted({self._numbers[word] for word in words(text) if word in self._numbers})
            yield self._weights_WD[known].sum(axis=0)

    def label_logits(self, similarity_D: np.ndarray, by_label: Mapping[int, np.ndarray]) -> np.ndarray:
        means_C = np.array([np.sort(similarity_D[rows])[-_NEAREST:].mean() for rows in by_label.values()])
        return np.asarray(_BM25_SCALE * means_C / max(means_C.max(), 1e-12))


def kernel(cosines: np.ndarray) -> np.ndarray:
    return np.exp(_SHARPNESS * (cosines - 1))


def ridge_solution(cosines_MM: np.ndarray, counts_M: np.ndarray, right_side: np.ndarray) -> np.ndarray:
    """Of kernel ridge regression, in which each row counts as so many."""
    return np.linalg.solve(kernel(cosines_MM) + np.diag(_RIDGE / counts_M), right_side)


class Embeddings:
    """An embedder's vectors of length 1. Those of the `known` texts are made once."""

    def __init__(self, name: str, known: Sequence[str]) -> None:
        self.embedder, self._numbers = SentenceEmbedder(name), {text: row for row, text in enumerate(known)}
        self.known_DE = unit_length(self.embedder.embed(known))

    def of(self, texts: Sequence[str]) -> np.ndarray:
        if all(text in self._numbers for text in texts):
            return self.known_DE[[self._numbers[text] for text in texts]]
        return unit_length(self.embedder.embed(texts))


class Cosines:
    """Over several embedders, the sum of their distances. If `evened`, each one's rows are first spread alike."""

    def __init__(self, parts: Sequence[Embeddings], names: Sequence[str] = (), evened: bool = False) -> None:
        variances = [max(float(one.known_DE.var(axis=0).sum()), 1e-6) for one in parts]
        self._parts, self._rows = parts, len(parts[0].known_DE)
        self._weights = [_VARIANCE / variance / len(parts) if evened else 1.0 for variance in variances]
        self._vectors_DE = self._joined([np.vstack([one.known_DE, one.of(names)]) for one in parts])

    def _joined(self, vectors: Sequence[np.ndarray]) -> np.ndarray:
        return np.hstack([weight**0.5 * part for weight, part in zip(self._weights, vectors, strict=True)])

    def _cosines(self, vectors_ME: np.ndarray, others: np.ndarray) -> np.ndarray:
        return np.asarray(vectors_ME @ others.T + (1 - sum(self._weights)))

    def compare(self, texts: Sequence[str]) -> Iterator[np.ndarray]:
        vectors_NE = self._joined([one.of(texts) for one in self._parts])
        return (self._cosines(self._vectors_DE, vector_E) for vector_E in vectors_NE)

    def label_logits(self, similarity_D: np.ndarray, by_label: Mapping[int, np.ndarray]) -> np.ndarray:
        """Kernel ridge regression, fitted to this input's nearest rows. Rows that are alike share one vote."""
        has_names = len(similarity_D) > self._rows
        voters = [np.append(rows, self._rows + c) if has_names else rows for c, rows in by_label.items()]
        rows_M = nearest_first(np.sort(np.concatenate(voters)), similarity_D)[:_FITTED_ROWS]
        vectors_ME, votes_D = self._vectors_DE[rows_M], np.zeros(len(similarity_D))
        counts_M = np.where(rows_M < self._rows, 1, NAME_COUNT)
        votes_D[rows_M] = ridge_solution(self._cosines(vectors_ME, vectors_ME), counts_M, kernel(similarity_D[rows_M]))
        return COSINE_SCALE * np.array([votes_D[rows].sum() for rows in voters])


def nearest_first(rows: np.ndarray, similarity_D: np.ndarray) -> np.ndarray:
    """Ties keep the file's order."""
    return rows[np.argsort(-similarity_D[rows], kind="stable")]


@dataclasses.dataclass(frozen=True)
class Neighbours:
    """Labelled rows, and how their likeness to a text counts. Nothing is embedded until that is asked for."""

    rows: Sequence[Example]
    weighing: Weighing = Weighing()
    _embedded: dict[str, Embeddings] = dataclasses.field(default_factory=dict, repr=False)

    def changed(self, **weighing: Any) -> Self:
        """It shares the vectors that are already made."""
        return dataclasses.replace(self, weighing=dataclasses.replace(self.weighing, **weighing))

    @functools.cached_property
    def embedders(self) -> tuple[str, ...]:
        return self.weighing.embedders or (small_embedder_for([row.input for row in self.rows]),)

    def embeddings(self) -> list[Embeddings]:
        """There are none for BM25."""
        names = [name for name in self.embedders if name.lower() != BM25]
        for name in set(names) - self._embedded.keys():
            self._embedded[name] = Embeddings(name, [row.input for row in self.rows])
        return [self._embedded[name] for name in names]

    @functools.cached_property
    def measure(self) -> Similarity:
        if not (parts := self.embeddings()):
            return Bm25([row.input for row in self.rows])
        labels = dict.fromkeys(row.targets[0] for row in self.rows) if self.weighing.names else {}
        return Cosines(parts, [spoken(label) or label for label in labels], self.weighing.rows_left_out > 0)

    def log_probs(self, similarity_D: np.ndarray, by_label: Sequence[np.ndarray]) -> np.ndarray:
        """`[C]`, from each label's rows. A label without any is impossible."""
        logits_C, having = np.full(len(by_label), -np.inf), {c: rows for c, rows in enumerate(by_label) if len(rows)}
        logits_C[list(having)] = self.measure.label_logits(similarity_D, having)
        return np.asarray(log_softmax(self.weighing.neighbours_weight * logits_C))

    def _nearness_to_names(self, pairs: Sequence[Example]) -> np.ndarray:
        """`[N, C]`, of each pair's second text alone."""
        compared = self.measure.compare([one.context or one.input.rpartition(CONTEXT)[2] for one in pairs])
        return np.array([similarity_D[len(self.rows) :] for similarity_D in compared])

    @functools.cached_property
    def _usual_nearness_C(self) -> np.ndarray:
        return np.asarray(self._nearness_to_names(self.rows).mean(axis=0))

    def name_logits(self, pairs: Sequence[Example]) -> np.ndarray:
        """`[N, C]`: how much nearer to a label's name a pair's second text is than those of the labelled rows.

        A comment that agrees lies nearer to "favor" than most do, but joined with its question it shows only the topic.
        """
        return np.asarray(self.weighing.names_weight * (self._nearness_to_names(pairs) - self._usual_nearness_C))
