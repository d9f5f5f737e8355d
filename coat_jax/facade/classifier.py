"""A classifier that shows a language model a few labelled rows, with scikit-learn's interface."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pydantic
from pydantic import NonNegativeInt, PositiveInt
from sklearn.utils.validation import check_is_fitted

from coat_jax import runtime
from coat_jax.data.estimators import Sample, TextClassifier, labelled_samples, samples_of
from coat_jax.data.example import Example
from coat_jax.data.predictions import Prediction
from coat_jax.data.prompt import Template
from coat_jax.data.readers.records import composed
from coat_jax.data.validation import validated
from coat_jax.errors import CoatError, check_text
from coat_jax.inference.choice import BM25, DEFAULT_EMBEDDER, SIMILAR, Choice
from coat_jax.inference.prediction import predict
from coat_jax.inference.ranking import length_groups
from coat_jax.inference.sentences import SentenceEmbedder
from coat_jax.models.export import free_folder
from coat_jax.models.history import NO_HISTORY
from coat_jax.models.loading import Model, load_model
from coat_jax.storage.files import StrPath, as_path
from coat_jax.storage.formats import Format
from coat_jax.storage.paths import lasting_name

_FILE, _FORMAT = "few_shot.json", Format()


class _Parameters(pydantic.BaseModel):
    model: str | os.PathLike[str]
    k: NonNegativeInt | None
    choose: str | None
    embedder: str | os.PathLike[str] | None
    max_labels: PositiveInt
    instruction: str | None
    prompt_format: str | None
    seed: NonNegativeInt
    allow_unknown: bool


def _texts(samples: Iterable[Sample]) -> list[str]:
    texts = []
    for i, sample in enumerate(samples):
        cells = list(sample.values() if isinstance(sample, Mapping) else sample)
        if len(cells) != 1 or not isinstance(cells[0], str) or not cells[0].strip():
            raise CoatError(f"X[{i}] must be one text, not {sample!r:.60}.")
        check_text(cells[0], f"X[{i}]")
        texts.append(composed(cells[0].strip()))
    return texts


def _names(classes_C: np.ndarray) -> list[str]:
    """The labels as a prompt has them."""
    return [composed(str(label).strip()) for label in classes_C]


class FewShotClassifier(TextClassifier):
    """Labels a text by showing a language model the labelled rows that are most like it. Fitting trains nothing.

    Args:
        model: A Hugging Face name or folder, or a run's folder. If the labels' names mean nothing, give a label
            learner.
        k: How many labelled rows a prompt shows. By default a few rows are all shown, and of more the nearest eight.
        choose: Which rows those are: "similar", "balanced", "random" or "first".
        embedder: The sentence embedder that finds similar rows, or "bm25" for shared words.
        max_labels: How many of the nearest labels the model chooses among.
        instruction: A line to put before each prompt. By default, the one that the model was trained with.
        prompt_format: "paper", "chat", or a pattern such as "Q: {input} A: {target}". By default, the model's own.
        seed: Of a random choice of rows.
        allow_unknown: Go on although the model can't spell much of the text.

    >>> texts, labels = ["Lovely soup.", "Cold and late."], ["good", "bad"]
    >>> classifier = coat_jax.FewShotClassifier(model).fit(texts, labels)
    >>> classifier.classes_.tolist(), classifier.predict_proba(["Tasty."]).shape
    (['bad', 'good'], (1, 2))
    """

    def __init__(
        self,
        model: StrPath = "google/flan-t5-base",
        *,
        k: int | None = None,
        choose: str | None = None,
        embedder: str | None = None,
        max_labels: int = Choice.max_labels,
        instruction: str | None = None,
        prompt_format: str | None = None,
        seed: int = 0,
        allow_unknown: bool = False,
    ) -> None:
        self.model = model
        self.k = k
        self.choose = choose
        self.embedder = embedder
        self.max_labels = max_labels
        self.instruction = instruction
        self.prompt_format = prompt_format
        self.seed = seed
        self.allow_unknown = allow_unknown

    def _choice(self) -> Choice:
        given = validated(_Parameters, self.get_params(), naming=lambda path: str(path[0]))
        embedder = os.fspath(given.embedder) if given.embedder else None
        return Choice(rank=True, embedder=embedder, **given.model_dump(include={"k", "choose", "max_labels", "seed"}))

    def fit(self, X: Any, y: Iterable[Any]) -> Self:
        """Keeps the texts `X` and their labels `y`, and loads the model. Labels may be words or numbers."""
        self._choice()
        samples, labels = labelled_samples(X, y)
        texts = _texts(samples)
        if None in labels:
            raise CoatError(f"y[{labels.index(None)}] is empty. Give each row a label.")
        classes_C, numbers_N = np.unique(np.array(labels), return_inverse=True)
        if len(set(_names(classes_C))) < max(len(classes_C), 2):
            raise CoatError(
                f"y needs two labels or more that differ in more than spaces, and has {len(set(_names(classes_C)))} "
                f"class(es): {classes_C.tolist()}."
            )
        runtime.configure()
        self._model: Model | None = load_model(self.model)
        self._lasting = self._lasting_names()
        self.classes_, self._texts, self._numbers_N = classes_C, texts, numbers_N
        return self

    def _lasting_names(self) -> dict[str, tuple[Any, str]]:
        """The parameters that may be folders, each as it was given and as it holds from any working folder."""
        given = {name: getattr(self, name) for name in ("model", "embedder")}
        return {name: (one, lasting_name(one)) for name, one in given.items() if one and str(one).lower() != BM25}

    def _name(self, parameter: str) -> Any:
        """A folder stays the one that `fit` found, unless the parameter has been set since."""
        given, lasting = getattr(self, "_lasting", {}).get(parameter, (None, None))
        return lasting if given == getattr(self, parameter) else getattr(self, parameter)

    def _loaded(self) -> Model:
        """A pickle has no weights, so they are read again."""
        if self._model is None:
            self._model = load_model(self._name("model"))
            self._require(self.__dict__.pop("_pickled_digests", {}), "pickled")
        return self._model

    def _digests(self) -> dict[str, str]:
        """Of the models that the probabilities depend on."""
        digests, embedder = (
            {"model": self._loaded().identity().key},
            os.fspath(self._name("embedder") or DEFAULT_EMBEDDER),
        )
        lengths = [len(self._loaded().tokenizer.encode_target(name)) for name in _names(self.classes_)]
        is_similar = self._choice().way_for(len(self._texts), len(self.classes_)) == SIMILAR
        if (is_similar or len({*length_groups(lengths)}) > 1) and embedder.lower() != BM25:
            digests["embedder"] = SentenceEmbedder(embedder).model.digest()
        return digests

    def _require(self, digests: Mapping[str, str], how: str) -> None:
        now = self._digests() if digests else {}
        if changed := [name for name in now if digests.get(name, now[name]) != now[name]]:
            self._model, self._pickled_digests = None, digests
            raise CoatError(
                f"The {changed[0]} {self._name(changed[0]) or DEFAULT_EMBEDDER} has changed since this classifier was "
                f"{how}, so its answers would differ. Restore it, or fit a new classifier."
            )

    def __getstate__(self) -> dict[str, Any]:
        digests = {"_pickled_digests": self._digests()} if getattr(self, "_model", None) else {}
        return dict(super().__getstate__()) | ({"_model": None} | digests if hasattr(self, "_model") else {})

    def records(self, inputs: Sequence[Example | str]) -> Iterator[Prediction]:
        """What `coat predict` gives for these inputs."""
        model, names = self._loaded(), _names(self.classes_)
        rows = zip(self._texts, self._numbers_N, strict=True)
        shown = [Example(str(i), text, (names[number],)) for i, (text, number) in enumerate(rows, 1)]
        instruction = (model.history or NO_HISTORY).instruction_to_use(self.instruction, self.instruction)
        embedder = self._name("embedder")
        settings = vars(self._choice()) | {"embedder": embedder and os.fspath(embedder)}
        template = Template(self.prompt_format or model.prompt_format, instruction)
        return predict(model, shown, inputs, template=template, allow_unknown=self.allow_unknown, **settings)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each text's probability of each label: `[N, C]`, with columns in the order of `classes_`."""
        check_is_fitted(self)
        names, records = _names(self.classes_), self.records(_texts(samples_of(X)))
        return np.array([[one["probabilities"].get(name, 0.0) for name in names] for one in records]).reshape(
            -1, len(names)
        )

    def save(self, folder: StrPath) -> None:
        """Writes the labelled rows and the parameters into a new or empty folder.

        A model is kept by its name and a digest of its weights, and `load` refuses one that has changed.
        """
        check_is_fitted(self)
        path = free_folder(folder)
        parameters = validated(_Parameters, self.get_params()).model_dump()
        parameters |= {name: lasting_name(self._name(name)) for name in self._lasting_names()}
        rows = {"texts": self._texts, "labels": self.classes_[self._numbers_N].tolist()}
        content = {"parameters": parameters, "digests": self._digests(), **rows}
        path.mkdir(parents=True, exist_ok=True)
        _FORMAT.write(path / _FILE, content)

    @classmethod
    def load(cls, folder: StrPath) -> Self:
        """The fitted classifier that `save` wrote into the folder."""
        if not (as_path(folder) / _FILE).exists():
            raise CoatError(f"The folder {folder} has no {_FILE}, so `FewShotClassifier.save` didn't write it.")
        saved = _FORMAT.read(as_path(folder) / _FILE)
        classifier = cls(**saved["parameters"]).fit(saved["texts"], saved["labels"])
        classifier._require(saved.get("digests", {}), "saved")
        return classifier
