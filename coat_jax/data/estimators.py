"""What both scikit-learn classifiers share: how they read `X` and `y`, and how probabilities become labels.

Shape suffixes: N rows, C classes.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags, column_or_1d
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_is_fitted

from coat_jax.data.in_memory import is_missing, listed_rows
from coat_jax.data.label_tables import Spellings
from coat_jax.data.predictions import Abstaining, Prediction
from coat_jax.data.readers.records import Doubts
from coat_jax.errors import CoatError, check_text

# A row's cells, by their columns' names or in their order.
Sample = Mapping[str, Any] | tuple[Any, ...]


def _listed(given: Any, name: str) -> list[Any]:
    if sparse.issparse(given):
        raise CoatError(f"{name} is a sparse matrix. Give the texts themselves, and one label for each.")
    if hasattr(given, "__array__") and not isinstance(given, Iterable):
        given = np.asarray(given)
    if (
        isinstance(given, str | bytes | set | frozenset)
        or not isinstance(given, Iterable)
        or getattr(given, "ndim", 1) == 0
    ):
        raise CoatError(f"{name} must be a list or a table, with an item for each row, not {given!r:.60}.")
    return listed_rows(given, name)


def samples_of(X: Any, name: str = "X") -> list[Sample]:
    """From a list, an array or a table, whose rows are texts, tuples of texts or mappings."""
    samples: list[Sample] = []
    for item in _listed(X, name):
        if isinstance(item, Mapping):
            samples.append({str(key): None if is_missing(cell) else cell for key, cell in item.items()})
        else:
            cells = item if isinstance(item, tuple | list | np.ndarray) else [item]
            samples.append(tuple(None if is_missing(cell) else cell for cell in cells))
            if not samples[-1]:
                raise CoatError(f"{name}[{len(samples) - 1}] is empty: a row needs a text.")
            if odd := [cell for cell in samples[-1] if not isinstance(cell, str | None)]:
                raise CoatError(f"{name}[{len(samples) - 1}] must hold text, not {odd[0]!r:.60}.")
    return samples


def labels_of(y: Any) -> list[Any]:
    """A label for each row, and None where it has none. One column is flattened, with scikit-learn's warning."""
    if y is None:
        raise CoatError("This classifier requires y to be passed, but the target y is None.")
    items = [list(item.values()) if isinstance(item, Mapping) else item for item in _listed(y, "y")]
    widths = {len(item) if isinstance(item, list | tuple | set | frozenset | np.ndarray) else None for item in items}
    if widths == {1}:
        items = column_or_1d(np.array([list(item) for item in items], object), warn=True).tolist()
    elif widths - {None}:
        raise CoatError(
            "y has several values in a row, as lists of labels and multi-hot rows do, but a row takes exactly one "
            "label. For one-hot rows, give y.argmax(axis=1). For several labels, fit a classifier for each."
        )
    labels = [None if is_missing(item) or not str(item).strip() else item for item in items]
    _check_classes({row: label for row, label in enumerate(labels) if label is not None})
    return labels


def labelled_samples(X: Any, y: Any) -> tuple[list[Sample], list[Any]]:
    labels, samples = labels_of(y), samples_of(X)
    if len(labels) != len(samples):
        raise CoatError(f"X has {len(samples)} rows, and y has {len(labels)}.")
    return samples, labels


def _check_classes(labels: Mapping[int, Any]) -> None:
    numbers = np.array([label for label in labels.values() if not isinstance(label, str)])
    if len(numbers) and (
        numbers.dtype.kind not in "biuf" or np.isinf(numbers).any() or type_of_target(numbers) == "continuous"
    ):
        raise CoatError(
            f"Unknown label type: y has continuous values or objects, such as {numbers[0]!r:.60}, and a label is a "
            "text or a whole number. Turn them into texts if they are classes."
        )
    spellings = Spellings(doubts := Doubts())
    for row, label in labels.items():
        if isinstance(label, str):
            check_text(label, f"y[{row}]")
            spellings.check(f"y[{row}]", label)
    doubts.report()


class TextClassifier(ClassifierMixin, BaseEstimator):
    """A subclass has `classes_`, and gives records whose labels have the `_label_names` of those."""

    classes_: np.ndarray
    abstain: bool
    min_confidence: float | None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = tags.input_tags.dict = True
        return tags

    def _abstaining(self) -> Abstaining:
        return Abstaining(abstain=self.abstain, min_confidence=self.min_confidence)

    def _label_names(self) -> Sequence[str]:
        raise NotImplementedError

    def _records(self, X: Any) -> Iterable[Prediction]:
        raise NotImplementedError

    def _answers(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """The probabilities `[N, C]`, and which rows `[N]` get no label."""
        check_is_fitted(self)
        names, records = self._label_names(), list(self._records(X))
        chances = [[one["probabilities"].get(name, 0.0) for name in names] for one in records]
        return np.reshape(chances, (-1, len(names))), np.array([one["prediction"] is None for one in records], bool)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each row's probability of each label: `[N, C]`, with columns in the order of `classes_`."""
        return self._answers(X)[0]

    def predict(self, X: Any) -> np.ndarray:
        """Each row's likeliest label, or None where `abstain` or `min_confidence` withholds it."""
        chances_NC, withheld_N = self._answers(X)
        labels_N = self.classes_[chances_NC.argmax(axis=1)]
        return np.where(withheld_N, np.array(None), labels_N.astype(object)) if withheld_N.any() else labels_N

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of the likeliest labels, withheld or not."""
        best_N = self.predict_proba(X).argmax(axis=1)
        return float(accuracy_score(y, self.classes_[best_N], sample_weight=sample_weight))
