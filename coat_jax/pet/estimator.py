"""PET with scikit-learn's interface."""

import dataclasses
import logging
import os
import shutil
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pydantic
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from coat_jax.data.estimators import Sample, TextClassifier, labelled_samples, samples_of
from coat_jax.data.predictions import Prediction
from coat_jax.data.readers.class_labels import NO_LABEL
from coat_jax.data.readers.records import Record, composed
from coat_jax.data.validation import validated
from coat_jax.errors import CoatError
from coat_jax.models.export import free_folder
from coat_jax.pet.choosing import chosen_for
from coat_jax.pet.general_task import resumed_task, with_general_words, wordless_task
from coat_jax.pet.modelling.language_models import open_language_model
from coat_jax.pet.predict import label_rows, open_predictor
from coat_jax.pet.rows import Row, fields_of_texts, label_index, to_row
from coat_jax.pet.run import run_pet
from coat_jax.pet.settings import make_settings
from coat_jax.pet.splits import Data, choose_unlabeled
from coat_jax.pet.stages.folder import CLASSES, OUTPUT_FORMAT
from coat_jax.pet.task import Task, label_key, load_task, make_task
from coat_jax.progress import OnProgress
from coat_jax.storage.files import StrPath

logger = logging.getLogger(__name__)

# The settings that are parameters too, so that a grid search can reach them.
_COMMON = ("method", "embedder", "steps", "seed")


def _text_fields(samples: Sequence[Sample]) -> list[str]:
    """Those of the first sample."""
    if samples and isinstance(samples[0], Mapping):
        return list(samples[0])
    return ["text"] if not samples or len(samples[0]) == 1 else [f"text{i + 1}" for i, _ in enumerate(samples[0])]


def _rows(task: Task, samples: Sequence[Sample], name: str) -> list[Row]:
    fields, rows = fields_of_texts(task), []
    for i, sample in enumerate(samples):
        if not isinstance(sample, Mapping):
            if len(sample) != len(fields) and (len(sample) != 1 or task.relates_two_texts):
                raise CoatError(f"{name}[{i}] has {len(sample)} text(s), and the task has {', '.join(fields)}.")
            sample = dict(zip(fields, [*sample, *[""] * len(fields)], strict=False))
        rows.append(to_row(task, Record.of(f"{name}[{i}]", dict(sample)), i + 1, labels=False))
    return rows


def _without_minus_ones(labels: Sequence[Any], task: Task | None) -> list[Any]:
    """As in scikit-learn, -1 marks a row without a label, unless the task has it, or it is one of only two."""
    keys = [None if label is None else label_key(str(label)) for label in labels]
    is_class = task.index_of(str(NO_LABEL)) is not None if task else len({*keys} - {None}) == 2
    if is_class or str(NO_LABEL) not in keys:
        return list(labels)
    logger.warning("%d rows have the label -1, and count as unlabelled. If it is a class, rename it.", keys.count("-1"))
    return [None if key == str(NO_LABEL) else label for key, label in zip(keys, labels, strict=True)]


@dataclasses.dataclass(eq=False, repr=False)
class PetClassifier(TextClassifier):
    """Trains a classifier from a few labelled texts, with PET. By default it needs nothing but those.

    An item of `X` is a text, a tuple of texts, or a mapping from their names. A pandas DataFrame will do. After
    `fit`, `chosen_` has what the rows that were held out have chosen, with the `accuracy` to expect.

    Args:
        task: A task's name or file. Without it or `patterns`, the patterns are general ones, and the preset is `table`.
        patterns: Your own cloze questions, such as "{text} It was {mask}.".
        verbalizer: With `patterns`, the word for each label, or a list of words.
        model: The masked language model to start from. By default RoBERTa, or XLM-R for text that isn't English.
        preset: "table", "quick" or "paper".
        method: "pet" or "ipet".
        embedder: The sentence embedder that joins the ensemble, several of them, or "none".
        steps: The most updates of a pattern model.
        seed: Of every random choice.
        abstain: Predict None for a text that is unlike all labelled rows, or too doubtful.
        min_confidence: A text with less is too doubtful. With `abstain`, the default is 0.5.
        settings: Further changes to the preset, as `coat pet train --help` lists them.
        out: The run's folder, in which `fit` resumes. By default it is a temporary one that goes with this object.

    >>> texts, labels = ["Lovely soup.", "Fine meal.", "Cold, late.", "Never again."], ["good", "good", "bad", "bad"]
    >>> classifier = coat_jax.PetClassifier(model=masked_model, embedder="none").fit(texts, labels)
    >>> classifier.classes_.tolist(), classifier.predict_proba(["Tasty."]).shape
    (['bad', 'good'], (1, 2))
    """

    task: StrPath | None = None
    _: dataclasses.KW_ONLY
    patterns: str | Sequence[str] | None = None
    verbalizer: Mapping[Any, Any] | None = None
    model: StrPath | None = None
    preset: str | None = None
    method: str | None = None
    embedder: str | Sequence[str] | None = None
    steps: int | None = None
    seed: int | None = None
    abstain: bool = False
    min_confidence: float | None = None
    settings: Mapping[str, Any] | None = None
    out: StrPath | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = False
        return tags

    def _given_task(self) -> Task | None:
        if self.task is None and self.patterns is None and self.verbalizer is None:
            return None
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
        """Rows whose label is None, NaN or -1 count as unlabelled. With no label at all, training is zero-shot."""
        # The common settings are checked below, with the others.
        types: Any = {one.name: (one.type, ...) for one in dataclasses.fields(self) if one.name not in _COMMON}
        validated(pydantic.create_model("Parameters", **types), self.get_params(), naming=lambda path: str(path[0]))
        self._abstaining()
        samples, labels = (samples_of(X), []) if y is None else labelled_samples(X, y)
        given = self._given_task()
        labels = _without_minus_ones(labels, given)
        task = given or wordless_task("y", [str(one) for one in labels if one is not None], _text_fields(samples))
        earlier = resumed_task(task, self.out) if self.out and not given else None
        task = earlier or task
        common = {name: one for name in _COMMON if (one := getattr(self, name)) is not None}
        settings = make_settings(self.preset or task.preset, **{**(self.settings or {}), **common})
        rows = _rows(task, samples, "X")
        known = {i: label_index(task, composed(str(one)), f"y[{i}]") for i, one in enumerate(labels) if one is not None}
        labeled = [Row(rows[i].id, rows[i].texts, label) for i, label in known.items()]
        pool = [*rows, *_rows(task, samples_of(unlabeled, "unlabeled"), "unlabeled")]
        if not pool:
            raise CoatError("There are no rows to learn from.")
        scratch = None if self.out else tempfile.TemporaryDirectory(prefix="coat-pet-")
        out = scratch.name if scratch else os.fspath(self.out or "")
        data = Data(labeled, choose_unlabeled(pool, task, settings, labeled))
        model, settings = chosen_for(task, data, self.model, settings, self.out, own_patterns=bool(given))
        if not (given or earlier):
            task = with_general_words(task, open_language_model(model), labeled, settings)
        self.results_ = run_pet(task, data, model, out, settings, on_progress=on_progress, write_task=not given)
        self.chosen_, self._scratch = self.results_["chosen"], scratch
        self._folder = os.path.abspath(os.path.expanduser(out))
        self.predictor_ = open_predictor(self._folder)
        self._set_classes(task, {label: labels[i] for i, label in known.items()})
        return self

    def save(self, folder: StrPath) -> None:
        """Copies the run into a new or empty folder, with the labels as `y` had them."""
        check_is_fitted(self)
        path = free_folder(folder)
        if path.resolve().is_relative_to(Path(self._folder).resolve()):
            raise CoatError(f"{path} is inside the run's own folder, which `save` copies. Name a folder outside it.")
        shutil.copytree(self._folder, path, dirs_exist_ok=True)
        OUTPUT_FORMAT.write(path / CLASSES, {"classes": self.classes_[np.argsort(self._columns)].tolist()})

    @classmethod
    def load(cls, folder: StrPath) -> Self:
        """A fitted classifier from what `save` wrote, or from a run's folder or its `classifier` folder."""
        estimator = cls(model=folder)
        estimator.predictor_, estimator._scratch = open_predictor(folder), None
        estimator._folder = os.path.abspath(os.path.expanduser(folder))
        saved = Path(estimator._folder, CLASSES)
        classes = OUTPUT_FORMAT.read(saved)["classes"] if saved.exists() else []
        estimator._set_classes(estimator.predictor_.task, dict(enumerate(classes)))
        return estimator

    def __getstate__(self) -> dict[str, Any]:
        if getattr(self, "_scratch", None):
            raise CoatError(
                "The weights are in a temporary folder, so they can't be pickled. Use save(), or fit with out=."
            )
        return dict(super().__getstate__())

    def _label_names(self) -> list[str]:
        return [self.predictor_.task.label_names[column] for column in self._columns]

    def _records(self, X: Any) -> list[Prediction]:
        rows = _rows(self.predictor_.task, samples_of(X), "X")
        return label_rows(self.predictor_, rows, abstaining=self._abstaining())[0]
