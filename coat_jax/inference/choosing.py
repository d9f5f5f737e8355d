"""The demonstrations that an input would best be shown, before it is known how many of them fit its prompt."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from coat_jax.data.copies import copy_key, text_hash
from coat_jax.data.example import Example
from coat_jax.inference import similarity
from coat_jax.inference.choice import DEFAULT_EMBEDDER, FIRST, RANDOM, ROWS_A_LABEL, SIMILAR, SIMILAR_ROWS, Choice


@dataclasses.dataclass(frozen=True, eq=False)
class Preference:
    """The numbers of demonstrations, the most wanted first, and how many to show at most.

    With `neighbours`, the log-probability that similar rows give each label, only the `nearest` labels are ranked.
    """

    rows: Sequence[int] | np.ndarray
    most: int | None
    neighbours: np.ndarray | None = None
    nearest: tuple[str, ...] = ()


def _in_turns(groups: Sequence[Iterable[int]]) -> list[int]:
    """The first of each group, then the second of each, and so on.

    >>> _in_turns([[1, 2, 3], [4]])
    [1, 4, 2, 3]
    """
    return [int(row) for turn in itertools.zip_longest(*groups) for row in turn if row is not None]


class Chooser:
    """An input's demonstrations never depend on the other inputs. `labels` are in the order of their first rows.

    With `hides_copies`, as in an evaluation, the rows that are copies of an input say nothing about it.
    """

    def __init__(self, demonstrations: Sequence[Example], choice: Choice, hides_copies: bool = False) -> None:
        self._demonstrations, self._choice = demonstrations, choice
        self._of_label: dict[str, list[int]] = {}
        self._of_input: dict[int, list[int]] = {}
        for row, one in enumerate(demonstrations):
            self._of_label.setdefault(one.targets[0], []).append(row)
            if hides_copies:
                self._of_input.setdefault(copy_key(one.input), []).append(row)
        self.labels = tuple(self._of_label)
        self.way = choice.way_for(len(demonstrations), len(self.labels))

    def copies_of(self, text: str) -> list[int]:
        """The rows that are hidden from this input."""
        return self._of_input.get(copy_key(text), []) if self._of_input else []

    def preferences(self, texts: Sequence[str]) -> Iterator[Preference]:
        choice, count = self._choice, len(self._demonstrations)
        if self.way == SIMILAR and count:
            return self._similar(texts)
        rng = np.random.default_rng(choice.seed)
        if self.way == FIRST:
            preference = Preference(range(count), choice.k)
        elif self.way == RANDOM:
            preference = Preference(rng.permutation(count).tolist(), choice.k)
        else:
            groups = [rng.permutation(rows).tolist() for rows in self._of_label.values()]
            usual = ROWS_A_LABEL * max(len(groups), choice.max_labels)
            preference = Preference(_in_turns([groups[c] for c in rng.permutation(len(groups))]), self._k_or(usual))
        return itertools.repeat(preference, len(texts))

    def neighbours(self, texts: Sequence[str]) -> Iterator[np.ndarray | None]:
        """The log-probability that similar rows give each label, whichever rows are shown."""
        return (preference.neighbours for preference in self._similar(texts))

    def _k_or(self, usual: int) -> int:
        return usual if self._choice.k is None else self._choice.k

    def _similar(self, texts: Sequence[str]) -> Iterator[Preference]:
        choice, inputs = self._choice, [one.input for one in self._demonstrations]
        measure = similarity.similarity_to(inputs, choice.embedder or DEFAULT_EMBEDDER)
        all_by_label = [np.array(rows) for rows in self._of_label.values()]
        for text, similarity_D in zip(texts, measure.compare(texts), strict=True):
            copies = self.copies_of(text)
            if not choice.rank or len(copies) == len(inputs):
                yield Preference(
                    similarity.nearest_first(np.arange(len(inputs)), similarity_D), self._k_or(SIMILAR_ROWS)
                )
                continue
            by_label = [np.setdiff1d(rows, copies) for rows in all_by_label] if copies else all_by_label
            neighbours_C = similarity.label_log_probs(measure, similarity_D, by_label)
            nearest = np.argsort(-neighbours_C, kind="stable")[: choice.max_labels]
            most = self._k_or(ROWS_A_LABEL * choice.max_labels)
            groups = [similarity.nearest_first(by_label[c], similarity_D)[: max(most, 1)] for c in nearest]
            yield Preference(_in_turns(groups), most, neighbours_C, tuple(self.labels[c] for c in nearest))

    def arranged(self, rows: Sequence[int]) -> list[int]:
        """The order in the prompt. A model follows its last demonstrations most, so the most similar come last.

        Ranking shuffles them: the neighbours' evidence is counted once, apart from the model's.
        """
        if self.way in (FIRST, RANDOM):
            return list(rows)
        if self.way == SIMILAR and not self._choice.rank:
            return list(reversed(rows))
        return sorted(rows, key=lambda row: text_hash(f"{self._choice.seed} {self._demonstrations[row].input}"))
