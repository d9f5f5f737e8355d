"""The sentence embedder as a teacher and as a student. Shape suffixes: N rows, F features, C labels."""

from collections.abc import Sequence

import numpy as np

from coat_jax.pet.modelling.probe import Probe
from coat_jax.pet.splits import Data
from coat_jax.pet.stages.ensemble import EMBEDDER, Member, probabilities, unlabeled_scores
from coat_jax.pet.task import Task

# How many labelled rows a label's own words count for.
_WORDS_COUNT = 4.0


def texts_to_embed(task: Task, data: Data) -> list[tuple[str, ...]]:
    """Each label's words as if they were a row, and then all rows. Found words would leak into cross-validation."""
    words = [(" ".join(given),) * len(task.text_fields) for given in task.given_words(task.pairs[0])]
    return words + [row.texts for row in (*data.labeled, *data.unlabeled, *data.test)]


class Embedded:
    """A run's rows as features, from those of `texts_to_embed`."""

    def __init__(self, task: Task, data: Data, features_NF: np.ndarray) -> None:
        ends = np.cumsum([len(task.label_names), len(data.labeled), len(data.unlabeled)])
        self._words_CF, self.labeled_NF, self.unlabeled_NF, self.test_NF = np.split(features_NF, ends)
        self._labels_N = np.array([row.label for row in data.labeled], int)
        self._words_count = _WORDS_COUNT if all(task.given_words(task.pairs[0])) or not data.labeled else 0.0

    def probe(self, kept_N: np.ndarray | slice = np.s_[:], teachers: Sequence[Member] = ()) -> Probe:
        """Fitted to these labelled rows and the labels' words, and to the teachers' labels for the unlabelled rows."""
        one_hot_CC = np.eye(len(self._words_CF))
        parts = [(self._words_CF, one_hot_CC, self._words_count)]
        parts.append((self.labeled_NF[kept_N], one_hot_CC[self._labels_N[kept_N]], 1.0))
        if teachers:
            parts.append((self.unlabeled_NF, probabilities(unlabeled_scores(teachers)), 1.0))
        features, targets, counts = zip(*parts, strict=True)
        return Probe.fit(np.vstack(features), np.vstack(targets), np.repeat(counts, list(map(len, features))))

    def member(self, probe: Probe, weight: float, test_indices: np.ndarray) -> Member:
        return Member(EMBEDDER, None, weight, probe.scores(self.unlabeled_NF), probe.scores(self.test_NF[test_indices]))
