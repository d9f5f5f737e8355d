"""A classifier that shows a language model a few labelled rows, with scikit-learn's interface."""

import dataclasses
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pydantic
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt
from sklearn.utils.validation import check_is_fitted

from coat_jax import runtime
from coat_jax.data.estimators import Sample, TextClassifier, labelled_samples, samples_of
from coat_jax.data.example import CONTEXT, Example, with_context
from coat_jax.data.predictions import Abstaining, Prediction
from coat_jax.data.prompt import Template
from coat_jax.data.readers.records import composed
from coat_jax.data.validation import validated
from coat_jax.errors import CoatError, check_text
from coat_jax.inference.choice import BM25, DEFAULT_EMBEDDER, SIMILAR, Answering, Choice, Weighing
from coat_jax.inference.embedders import is_english
from coat_jax.inference.prediction import labelled_records
from coat_jax.inference.ranking import length_groups
from coat_jax.inference.similarity import Neighbours
from coat_jax.inference.weighing import weigh
from coat_jax.models.export import free_folder
from coat_jax.models.history import NO_HISTORY
from coat_jax.models.loading import Model, load_model
from coat_jax.models.model import with_format
from coat_jax.settings import picked
from coat_jax.storage.files import StrPath, as_path
from coat_jax.storage.formats import Format, Json
from coat_jax.storage.paths import lasting_name

_ENGLISH_MODEL = "google/flan-t5-base"
# A row's text, or its two texts.
_Texts = str | Sequence[str]


def _with_fixed_settings(saved: Json) -> Json:
    """Version 1 chose nothing, and had one default embedder for all languages."""
    chosen = Weighing(embedders=(saved["parameters"]["embedder"] or DEFAULT_EMBEDDER,))
    return saved | {"chosen": dataclasses.asdict(chosen), "fields": [], "foreign": False}


_FILE, _FORMAT = "few_shot.json", Format((_with_fixed_settings,))


def _texts(samples: Iterable[Sample], fields: Sequence[str] = (), count: int | None = None) -> list[_Texts]:
    """Rows that have the `fields` are read in their order. All need `count` texts, or else as many as the first."""
    rows: list[_Texts] = []
    for i, sample in enumerate(samples):
        cells = list(sample)
        if isinstance(sample, Mapping):
            cells = [sample[name] for name in (fields if {*fields} == sample.keys() else sample)]
        count = count or min(len(cells), 2)
        if len(cells) != count or not all(isinstance(cell, str) and cell.strip() for cell in cells):
            raise CoatError(f"X[{i}] must be {'a pair of texts' if count == 2 else 'one text'}, not {sample!r:.60}.")
        for cell in cells:
            check_text(cell, f"X[{i}]")
        texts = [composed(cell.strip()) for cell in cells]
        rows.append(texts if count == 2 else texts[0])
    return rows


def _example(number: int, texts: _Texts, *targets: str) -> Example:
    """A pair's second text is its context, as in a table."""
    text, context = (texts, "") if isinstance(texts, str) else texts
    return Example(str(number), with_context(text, context), targets, context=context)


def _names(classes_C: np.ndarray) -> list[str]:
    """The labels as a prompt has them."""
    return [composed(str(label).strip()) for label in classes_C]


@dataclasses.dataclass(eq=False, repr=False)
class FewShotClassifier(TextClassifier):
    """Labels a text by the labelled rows that are most like it, and by a language model that is shown those.

    Fitting trains nothing. It leaves rows out in turn to settle what isn't named here, and `chosen_` has the outcome
    with the `accuracy` to expect. An item of `X` is a text or a pair of texts.

    Args:
        model: A Hugging Face name or folder, or a run's folder. If the labels' names mean nothing, give a label
            learner.
        k: How many labelled rows a prompt shows. By default a few rows are all shown, and of more the nearest eight.
        choose: Which rows those are: "similar", "balanced", "random" or "first".
        embedder: The sentence embedder that finds similar rows, or "bm25" for shared words.
        max_labels: How many of the nearest labels the model chooses among.
        model_weight: How much the model counts beside the similar rows. At 0 it isn't run.
        abstain: Predict None for a text that is unlike all labelled rows, or too doubtful.
        min_confidence: A text with less is too doubtful. With `abstain`, the default is 0.5.
        instruction: A line to put before each prompt. By default, the one that the model was trained with.
        prompt_format: "paper", "chat", or a pattern such as "Q: {input} A: {target}". By default, the model's own.
        seed: Of a random choice of rows.
        allow_unknown: Go on although the model can't spell much of the text.

    >>> texts, labels = ["Lovely soup.", "Cold and late."], ["good", "bad"]
    >>> classifier = coat_jax.FewShotClassifier(model).fit(texts, labels)
    >>> classifier.classes_.tolist(), classifier.predict_proba(["Tasty."]).shape
    (['bad', 'good'], (1, 2))
    """

    model: StrPath = _ENGLISH_MODEL
    _: dataclasses.KW_ONLY
    k: NonNegativeInt | None = None
    choose: str | None = None
    embedder: StrPath | None = None
    max_labels: PositiveInt = Choice.max_labels
    model_weight: NonNegativeFloat | None = None
    abstain: bool = False
    min_confidence: float | None = None
    instruction: str | None = None
    prompt_format: str | None = None
    seed: NonNegativeInt = 0
    allow_unknown: bool = False

    def _parameters(self) -> Json:
        """Checked, and each in its declared type."""
        return validated(_PARAMETERS, self.get_params(), naming=lambda path: str(path[0])).model_dump()

    def _choice(self) -> Choice:
        given = picked(self._parameters(), ["k", "choose", "max_labels", "model_weight", "seed"])
        embedder = self._name("embedder")
        return Choice(rank=True, embedder=embedder and os.fspath(embedder), **given)

    def fit(self, X: Any, y: Iterable[Any]) -> Self:
        """Keeps the texts `X` and their labels `y`, and lets them choose. Labels may be words or numbers."""
        self._keep(X, y)
        self._labelled()
        return self

    def _keep(self, X: Any, y: Iterable[Any]) -> None:
        self._lasting: dict[str, tuple[Any, str]] = {}
        self._choice()
        self._abstaining()
        samples, labels = labelled_samples(X, y)
        fields = list(samples[0]) if samples and isinstance(samples[0], Mapping) else []
        texts = _texts(samples, fields)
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
        self._fields = fields
        # However few the rows, the default model isn't left alone with a language that it may not know.
        self._is_foreign = self.model == _ENGLISH_MODEL and not is_english([row.input for row in self._rows()])
        self._neighbours: Neighbours | None = None
        self._chosen_with: Json | None = None

    def _choosing(self) -> Json:
        """The parameters that the choice depends on."""
        return {name: one for name, one in self.get_params().items() if name not in vars(Abstaining())}

    def _rows(self) -> list[Example]:
        names, rows = self._label_names(), zip(self._texts, self._numbers_N, strict=True)
        return [_example(i, texts, names[number]) for i, (texts, number) in enumerate(rows, 1)]

    def _asking(self) -> tuple[Model, Choice, Answering, Template]:
        model, choice = with_format(self._loaded(), self.prompt_format), self._choice()
        choice = dataclasses.replace(choice, choose=choice.choose or SIMILAR) if self._is_foreign else choice
        instruction = (model.history or NO_HISTORY).instruction_to_use(self.instruction, self.instruction)
        template = Template(model.prompt_format, instruction, model.tokenizer)
        return model, choice, Answering(allow_unknown=self.allow_unknown), template

    def _labelled(self) -> Neighbours:
        """The rows with their choice, which is made anew if a parameter has been set since."""
        if self._chosen_with != self._choosing():
            self._neighbours = weigh(self._rows(), *self._asking())
            self.chosen_, self._chosen_with = dataclasses.asdict(self._neighbours.weighing), self._choosing()
        self._neighbours = self._neighbours or Neighbours(self._rows(), Weighing(**self.chosen_))
        return self._neighbours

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
        labelled, (model, choice, *_) = self._labelled(), self._asking()
        digests = {"model": model.identity().key}
        lengths = [len(model.tokenizer.encode_target(name)) for name in self._label_names()]
        is_similar = choice.way_for(len(self._texts), len(self.classes_)) == SIMILAR
        if (is_similar or len({*length_groups(lengths)}) > 1) and (parts := labelled.embeddings()):
            digests["embedder"] = " ".join(part.embedder.model.digest() for part in parts)
        return digests

    def _require(self, digests: Mapping[str, str], how: str) -> None:
        now = self._digests() if digests else {}
        if changed := [name for name in now if digests.get(name, now[name]) != now[name]]:
            self._model, self._pickled_digests = None, digests
            name = self._name("model") if changed[0] == "model" else " or ".join(self._labelled().embedders)
            self._neighbours = None
            raise CoatError(
                f"The {changed[0]} {name} has changed since this classifier was {how}, so its answers would differ. "
                "Restore it, or fit a new classifier."
            )

    def __getstate__(self) -> dict[str, Any]:
        digests = {"_pickled_digests": self._digests()} if getattr(self, "_model", None) else {}
        unloaded = {"_model": None, "_neighbours": None}
        return dict(super().__getstate__()) | (unloaded | digests if hasattr(self, "_model") else {})

    @property
    def text_fields(self) -> dict[str, str]:
        """The names that the `input` and any `context` had in `X`."""
        return dict(zip(("input", "context"), map(str, self._fields), strict=False))

    def records(self, inputs: Sequence[Example | str]) -> Iterator[Prediction]:
        """What `coat predict` gives for these inputs."""
        samples = [_example(i, one) if isinstance(one, str) else one for i, one in enumerate(inputs, 1)]
        if not isinstance(self._texts[0], str) and (single := [one for one in samples if CONTEXT not in one.input]):
            raise CoatError(
                f"The classifier takes pairs of texts, and input {single[0].id} is one text. Name a file's two with "
                f"--input-field and --context-field, or write FIRST{CONTEXT}SECOND."
            )
        model, choice, answering, template = self._asking()
        if not samples:
            return iter(())
        return labelled_records(model, self._labelled(), samples, choice, answering, template, self._abstaining())

    def _label_names(self) -> list[str]:
        return _names(self.classes_)

    def _records(self, X: Any) -> Iterator[Prediction]:
        rows = _texts(samples_of(X), self._fields, 1 if isinstance(self._texts[0], str) else 2)
        return self.records([_example(i, texts) for i, texts in enumerate(rows, 1)])

    def save(self, folder: StrPath) -> None:
        """Writes the labelled rows and the parameters into a new or empty folder.

        A model is kept by its name and a digest of its weights, and `load` refuses one that has changed.
        """
        check_is_fitted(self)
        path = free_folder(folder)
        parameters = self._parameters() | {name: lasting_name(self._name(name)) for name in self._lasting_names()}
        rows: Json = {"texts": self._texts, "labels": self.classes_[self._numbers_N].tolist()}
        rows |= {"fields": self._fields, "foreign": self._is_foreign}
        content = {"parameters": parameters, "digests": self._digests(), "chosen": self.chosen_, **rows}
        path.mkdir(parents=True, exist_ok=True)
        _FORMAT.write(path / _FILE, content)

    @classmethod
    def load(cls, folder: StrPath) -> Self:
        """The fitted classifier that `save` wrote into the folder."""
        if not (as_path(folder) / _FILE).exists():
            raise CoatError(f"The folder {folder} has no {_FILE}, so `FewShotClassifier.save` didn't write it.")
        saved = _FORMAT.read(as_path(folder) / _FILE)
        classifier = cls(**saved["parameters"])
        classifier._keep(saved["texts"], saved["labels"])
        classifier.chosen_, classifier._chosen_with = saved["chosen"], classifier._choosing()
        classifier._fields, classifier._is_foreign = saved["fields"], saved["foreign"]
        classifier._require(saved.get("digests", {}), "saved")
        return classifier


_TYPES: Any = {one.name: (one.type, ...) for one in dataclasses.fields(FewShotClassifier)}
_PARAMETERS: type[pydantic.BaseModel] = pydantic.create_model("Parameters", **_TYPES)
