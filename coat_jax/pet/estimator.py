"""PET with scikit-learn's interface."""

import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from coat_jax.data.readers.records import Record
from coat_jax.errors import CoatError
from coat_jax.pet.general_task import with_general_words, wordless_task
from coat_jax.pet.modelling.language_models import open_language_model
from coat_jax.pet.predict import open_predictor
from coat_jax.pet.rows import Row, label_index, to_row
from coat_jax.pet.run import run_pet
from coat_jax.pet.settings import DEFAULT_MODEL, make_settings
from coat_jax.pet.splits import Data, choose_unlabeled
from coat_jax.pet.stages.ensemble import probabilities
from coat_jax.pet.task import Task, label_key, load_task, make_task
from coat_jax.progress import OnProgress


def _is_missing(value: Any) -> bool:
    """None, NaN or pandas' NA."""
    return not isinstance(value, str) and str(value) in ("None", "nan", "<NA>")


def _items(given: Any, name: str) -> list[Any]:
    if isinstance(given, str):
        raise CoatError(f"{name} must be a list of texts, not one text.")
    return list(given.to_dict("records") if hasattr(given, "columns") else given)


def _text_fields(items: Sequence[Any]) -> list[str]:
    """Those of the first item."""
    if not items or isinstance(items[0], str) or not isinstance(items[0], Iterable):
        return ["text"]
    return (
        list(map(str, items[0])) if isinstance(items[0], Mapping) else [f"text{i + 1}" for i, _ in enumerate(items[0])]
    )


def _rows(task: Task, items: Any, name: str) -> list[Row]:
    fields = list(dict.fromkeys(field for fields in task.text_fields.values() for field in fields))
    rows = []
    for i, item in enumerate(_items(items, name)):
        if not isinstance(item, Mapping):
            texts = list(item) if isinstance(item, Iterable) and not isinstance(item, str) else [item]
            if len(texts) not in (1, len(fields)):
                raise CoatError(f"{name}[{i}] has {len(texts)} texts, and the task has {', '.join(fields)}.")
            item = dict(zip(fields, texts + [""] * len(fields), strict=False))
        record = Record.of(f"{name}[{i}]", {str(k): None if _is_missing(v) else v for k, v in item.items()})
        rows.append(to_row(task, record, i + 1, labels=False))
    return rows


class PetClassifier(ClassifierMixin, BaseEstimator):
    """Give a `task` (a name or a file), or `patterns` and a `verbalizer` from each label to its word, or neither.

    With neither, the patterns are general ones, the words are made from the labels, and the preset is `table`.
    An item of `X` is a text, a tuple of the task's texts, or a mapping from their names; a data frame will do.
    `settings` are changes to the preset. The run is kept in `out`, or else in a folder that goes with this object.
    """

    def __init__(
        self,
        task: str | os.PathLike[str] | None = None,
        *,
        patterns: Sequence[str] | None = None,
        verbalizer: Mapping[Any, str | Sequence[str]] | None = None,
        model: str | os.PathLike[str] = DEFAULT_MODEL,
        preset: str | None = None,
        settings: Mapping[str, Any] | None = None,
        out: str | os.PathLike[str] | None = None,
    ) -> None:
        self.task = task
        self.patterns = patterns
        self.verbalizer = verbalizer
        self.model = model
        self.preset = preset
        self.settings = settings
        self.out = out

    def _task(self, items: Sequence[Any], labels: Sequence[Any]) -> Task:
        if self.task is None and self.patterns is None and self.verbalizer is None:
            return wordless_task("y", [str(label) for label in labels if not _is_missing(label)], _text_fields(items))
        if self.task is not None and self.patterns is None and self.verbalizer is None:
            return load_task(self.task)
        if self.task is not None or self.patterns is None or self.verbalizer is None:
            raise CoatError("Give either a task, or both patterns and a verbalizer, or none of them.")
        words = {str(label): word for label, word in self.verbalizer.items()}
        return make_task({"name": "task", "patterns": self.patterns, "verbalizers": words})

    def _set_classes(self, task: Task, given: Mapping[int, Any]) -> None:
        """Labels come back spelt as `y` had them, and sorted, as scikit-learn's metrics expect."""
        spellings: list[Any] = list(self.verbalizer or task.label_names)
        values = list(task.labels)
        if values and any(label_key(str(label)) == label_key(values[i]) for i, label in given.items()):
            spellings = [type(next(iter(given.values())))(value) for value in values]
        classes_C = np.array([given.get(i, spelling) for i, spelling in enumerate(spellings)])
        self._columns = np.argsort(classes_C)
        self.classes_ = classes_C[self._columns]

    def fit(
        self, X: Any, y: Iterable[Any] | None = None, unlabeled: Any = (), on_progress: OnProgress | None = None
    ) -> Self:
        """Rows whose label is None or NaN count as unlabelled. With no label at all, training is zero-shot."""
        items = _items(X, "X")
        labels = [None] * len(items) if y is None else list(y)
        task = self._task(items, labels)
        settings, rows = make_settings(self.preset or task.preset, **dict(self.settings or {})), _rows(task, items, "X")
        if len(labels) != len(rows):
            raise CoatError(f"X has {len(rows)} rows, and y has {len(labels)}.")
        known = {
            i: label_index(task, str(label), f"y[{i}]") for i, label in enumerate(labels) if not _is_missing(label)
        }
        labeled = [Row(rows[i].id, rows[i].texts, label) for i, label in known.items()]
        pool = [*rows, *_rows(task, unlabeled, "unlabeled")]
        if not pool:
            raise CoatError("There are no rows to learn from.")
        scratch = None if self.out else tempfile.TemporaryDirectory(prefix="coat-pet-")
        out = scratch.name if scratch else os.fspath(self.out or "")
        data = Data(labeled, choose_unlabeled(pool, task, settings, labeled))
        if is_general := self.task is None and self.patterns is None:
            task = with_general_words(task, open_language_model(self.model), labeled, settings)
        self.results_ = run_pet(task, data, self.model, out, settings, on_progress=on_progress, write_task=is_general)
        self._scratch = scratch
        self.predictor_ = open_predictor(os.path.abspath(os.path.expanduser(out)))
        self._set_classes(task, {label: labels[i] for i, label in known.items()})
        return self

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Self:
        """A fitted classifier from a run's folder or its `classifier` folder. Its classes are the labels' names."""
        estimator = cls(model=folder)
        estimator.predictor_, estimator._scratch = open_predictor(folder), None
        estimator._set_classes(estimator.predictor_.task, {})
        return estimator

    def __getstate__(self) -> dict[str, Any]:
        if getattr(self, "_scratch", None):
            raise CoatError("The weights are in a temporary folder, so they can't be pickled. Fit with out= instead.")
        return dict(super().__getstate__())

    def predict_proba(self, X: Any) -> np.ndarray:
        """`[N, C]`, with columns in the order of `classes_`."""
        check_is_fitted(self)
        return probabilities(self.predictor_.scores(_rows(self.predictor_.task, X, "X")))[:, self._columns]

    def predict(self, X: Any) -> np.ndarray:
        best_N = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[best_N])
