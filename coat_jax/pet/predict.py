"""Labels new rows with what a run made, which is its classifier or else its ensemble, and scores those with a label."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from coat_jax.data.predictions import Abstaining, Prediction
from coat_jax.data.readers.files import named_file
from coat_jax.data.readers.rows import names_a_file
from coat_jax.data.task_source import DataOptions
from coat_jax.errors import CoatError
from coat_jax.inference.confidence import abstained, warn_if_all_are_familiar
from coat_jax.inference.sentences import SentenceEmbedder
from coat_jax.models.cloze import is_classifier
from coat_jax.pet.modelling.language_models import LanguageModel, LanguageModelFiles, open_language_model
from coat_jax.pet.modelling.scoring import Tick, classifier_scores, pattern_scores
from coat_jax.pet.outputs import results
from coat_jax.pet.rows import Row, read_rows, text_record, to_row, unscored_if_among
from coat_jax.pet.settings import MANY_LABELS, PetSettings, make_settings
from coat_jax.pet.splits import Files
from coat_jax.pet.stages import folder as files
from coat_jax.pet.stages.check import check_length, check_spelling, make_clozes
from coat_jax.pet.stages.embedding import Probe, features, with_tuned_weights
from coat_jax.pet.stages.ensemble import Member
from coat_jax.pet.stages.familiar import Familiar
from coat_jax.pet.stages.folder import OUTPUT_FORMAT, PREDICTIONS, RESULTS, PetFolder
from coat_jax.pet.stages.pipeline import Generation, PetOutcome
from coat_jax.pet.task import Task, make_task
from coat_jax.progress import OnProgress, ignore_progress
from coat_jax.storage.files import StrPath
from coat_jax.storage.formats import Json

# The key in `config.json` under which a saved model keeps its task and settings.
NOTES_KEY = "coat_pet"
_MOST_LOADED = 3

_Loaded = list[SentenceEmbedder] | tuple[LanguageModelFiles, LanguageModel]


@dataclasses.dataclass(frozen=True)
class Voter:
    """A model of the ensemble, or with no `pair` the classifier. For `embedders`, `model` is their probe's file.

    `tuned` is then the folder with the first embedder's new weights, if it has any. `digests` are those that the run
    saw of the models that it doesn't hold itself.
    """

    model: str
    pair: int | None = None
    weight: float = 1.0
    embedders: tuple[str, ...] = ()
    tuned: str | None = None
    digests: tuple[str, ...] = ()


def _require_same(name: str, digest: str, expected: str) -> None:
    if digest != expected:
        raise CoatError(
            f"{name} has changed since the run used it, so its answers would differ. Restore it, or train again."
        )


@dataclasses.dataclass
class Predictor:
    """A few models stay loaded. Those of a larger ensemble are read again for each call.

    `trained_on` has the keys of the labelled rows, by which their copies are left out of a score. `familiar` is
    the file with their vectors.
    """

    task: Task
    settings: PetSettings
    voters: Sequence[Voter]
    tokenizer: str | None = None
    trained: bool = True
    trained_on: frozenset[int] = frozenset()
    scale: float = 1.0
    familiar: str | None = None
    _loaded: dict[str, _Loaded] | None = dataclasses.field(default=None, init=False, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_loaded": None}

    def _load(self, voter: Voter) -> _Loaded:
        if voter.embedders:
            first, *others = embedders = list(map(SentenceEmbedder, voter.embedders))
            for name, one, digest in zip(voter.embedders, embedders, voter.digests, strict=False):
                _require_same(name, one.model.digest(), digest)
            return [with_tuned_weights(first, Path(voter.tuned)) if voter.tuned else first, *others]
        found = open_language_model(voter.model, self.tokenizer)
        model = found.load(self.settings.dtype, self.settings.batch_tokens)
        for digest in voter.digests:
            _require_same(voter.model, model.identity().key, digest)
        return found, model.on_device()

    def _model(self, voter: Voter) -> Any:
        key = voter.model
        if not self._loaded or (key not in self._loaded and len(self.voters) > _MOST_LOADED):
            self._loaded = {}
        if key not in self._loaded:
            self._loaded[key] = self._load(voter)
        return self._loaded[key]

    def _scores(self, voter: Voter, rows: Sequence[Row], tick: Tick) -> np.ndarray:
        settings = self.settings
        if not rows:
            return np.zeros((0, len(self.task.label_names)), np.float32)
        if voter.embedders:
            with np.load(voter.model) as arrays:
                return Probe(**arrays).scores(features(self._model(voter), [row.texts for row in rows], tick))
        found, model = self._model(voter)
        check_spelling(found, rows, settings)
        if voter.pair is None:
            check_length(found, settings.max_length)
            return classifier_scores(model, rows, settings.max_length, tick)
        cloze = make_clozes(self.task, found, settings.max_length, settings.one_mask_from)[voter.pair]
        return pattern_scores(model, cloze, rows, settings.decoding, tick)

    def vote(self, rows: Sequence[Row], on_progress: OnProgress) -> Generation:
        """The voters, with the rows as their test rows."""
        done = 0.0

        def tick(count: float) -> None:
            nonlocal done
            done += count
            on_progress(int(done), len(rows) * len(self.voters), "")

        members = [Member(one.pair, one.weight, np.zeros(0), self._scores(one, rows, tick)) for one in self.voters]
        return Generation(0, 0, np.arange(len(rows)), members, self.trained, scale=self.scale)

    def withheld(self, rows: Sequence[Row], records: Sequence[Prediction], abstaining: Abstaining) -> list[Prediction]:
        """The rows' records, without the labels that they shouldn't get."""
        nearness, least = [np.inf] * len(rows), None
        if abstaining.abstain and self.familiar:
            with np.load(self.familiar) as arrays:
                familiar = Familiar(**arrays)
            nearness, least = familiar.nearness(self.voters[-1].embedders[-1], rows), float(familiar.least)
        warn_if_all_are_familiar(abstaining, least)
        return [abstained(record, abstaining, near, least) for record, near in zip(records, nearness, strict=True)]


def _saved(notes: Mapping[str, Any], source: object, voters: Sequence[Voter], task: Task | None) -> Predictor:
    own = make_task(notes["task"], str(source))
    if task and (task.label_names, len(task.text_fields)) != (own.label_names, len(own.text_fields)):
        raise CoatError(
            f"{source} was trained for {own.name} ({', '.join(own.label_names)}), and {task.name} has other labels "
            "or texts. Leave out --task."
        )
    if task and voters[0].pair is not None and task.pairs != own.pairs:
        raise CoatError(
            f"The models of {source} were trained with other patterns than {task.name}'s. Leave out --task."
        )
    trained_on = frozenset(notes.get("trained_on", ()))
    return Predictor(
        task or own, PetSettings(**notes["settings"]), voters, notes.get("tokenizer"), trained_on=trained_on
    )


def _of_run(folder: PetFolder, task: Task | None) -> Predictor:
    manifest = folder.read_manifest()
    if (folder.path / files.CLASSIFIER).is_dir():
        return _saved(manifest, folder.path, [Voter(str(folder.path / files.CLASSIFIER))], task)
    if not (folder.path / files.ENSEMBLE).exists():
        raise CoatError(f"The run in {folder.path} isn't finished. The command that started it resumes it.")
    ensemble = OUTPUT_FORMAT.read(folder.path / files.ENSEMBLE)
    of_start = (manifest["weights"],) if "weights" in manifest else ()
    voters = [
        Voter(str(folder.path / each["folder"]), each["pair"], each["weight"])
        if each["folder"]
        else Voter(manifest["model"], each["pair"], each["weight"], digests=of_start)
        for each in ensemble["members"]
    ]
    if embedder := ensemble.get("embedder"):
        probe, tuned = str(folder.path / files.PROBE), embedder.get("tuned") and str(folder.path / embedder["tuned"])
        voters.append(
            Voter(probe, None, embedder["weight"], tuple(embedder["models"]), tuned, tuple(embedder.get("digests", ())))
        )
    familiar = str(folder.path / files.FAMILIAR) if (folder.path / files.FAMILIAR).exists() else None
    predictor = _saved(manifest, folder.path, voters, task)
    return dataclasses.replace(
        predictor, trained=ensemble["trained"], scale=ensemble.get("scale", 1), familiar=familiar
    )


def open_predictor(model: StrPath, task: Task | None = None, tokenizer: str | None = None) -> Predictor:
    """Opens a run's folder or a saved classifier, or else a language model to use untrained with the task's patterns.

    With a run or a classifier, a `task` only says how files are read.
    """
    name = os.fspath(model)
    if (Path(name).expanduser() / files.MANIFEST).exists():
        return _of_run(PetFolder(name), task)
    if is_classifier(config := open_language_model(name, tokenizer).hf_config):
        if NOTES_KEY not in config:
            raise CoatError(f"{name} is a classifier that `coat pet train` didn't make, so its task is unknown.")
        return _saved(OUTPUT_FORMAT.migrated(config[NOTES_KEY], name), name, [Voter(name)], task)
    if task is None:
        raise CoatError(f"{name} is neither a PET run nor its classifier. To use it untrained, give --task.")
    voters = [Voter(name, pair.id) for pair in task.pairs]
    return Predictor(task, make_settings("paper", one_mask_from=MANY_LABELS), voters, tokenizer, trained=False)


def read_by(task: Task, options: DataOptions) -> Task:
    """The task with the fields and the encoding that the options name in place of its own."""
    named = dict(zip(task.text_fields, (options.input_field, options.context_field), strict=False))
    changes: Json = {"texts": {place: named.get(place) or fields for place, fields in task.text_fields.items()}}
    changes |= {"label": options.target_field or task.label, "encoding": options.encoding or task.encoding}
    return make_task(task.model_dump() | changes, task.name)


def rows_to_label(task: Task, inputs: Sequence[str], files: Files, limit: int | None = None) -> list[Row]:
    """The rows of the inputs, then the unlabelled and the test file's. With none of them, the task's test rows."""
    rows: list[Row] = []
    for number, item in enumerate(inputs, 1):
        if names_a_file(item):
            rows += read_rows(task, named_file(item), labels=False)
        else:
            rows.append(to_row(task, text_record(task, item, f"Input {number}"), len(rows) + 1))
    if files.unlabeled:
        rows += files.read(task, "unlabeled", labels=False)
    if not (rows or files.test or task.splits):
        raise CoatError("There is nothing to label. Give files or texts, or --test to score a labelled file.")
    return rows + (files.read(task, "test")[:limit] if files.test or not rows else [])


def label_rows(
    predictor: Predictor,
    rows: Sequence[Row],
    out: StrPath | None = None,
    on_progress: OnProgress = ignore_progress,
    abstaining: Abstaining | None = None,
) -> tuple[list[Json], Json]:
    """The predictions and the results, which are also written into `out` if it is given."""
    folder = PetFolder(out) if out else None
    if folder:
        if taken := [name for name in (PREDICTIONS, RESULTS) if (folder.path / name).exists()]:
            raise CoatError(f"{folder.path} already holds {taken[0]}. Name a new folder, or remove it first.")
        folder.path.mkdir(parents=True, exist_ok=True)
    vote, has_patterns = predictor.vote(rows, on_progress), predictor.voters[0].pair is not None
    outcome = PetOutcome(generations=[vote]) if has_patterns else PetOutcome(classifiers=[vote.test_NC])
    scored = unscored_if_among(rows, predictor.trained_on)
    predictions = results.predictions(predictor.task, rows, vote.test_NC, scored)
    predictions = predictor.withheld(rows, predictions, abstaining or Abstaining())
    summary: Json = results.summarise(predictor.task, scored, outcome, predictions) | {"generations": []}
    if folder:
        folder.write_lines(PREDICTIONS, predictions)
        folder.write(RESULTS, summary)
    return predictions, summary
