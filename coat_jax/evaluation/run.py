"""Answers tasks' prompts with a model, keeping every answer as it comes."""

import collections
import dataclasses
import functools
import hashlib
import json
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

import coat_jax
from coat_jax.data.example import Example
from coat_jax.data.predictions import labelled_record
from coat_jax.data.prompt import Template
from coat_jax.data.unknown_tokens import check_texts
from coat_jax.errors import CoatError
from coat_jax.evaluation import metrics, results, shortfalls
from coat_jax.evaluation.folder import EvaluationFolder
from coat_jax.evaluation.prompts import Prompts, Protocol, in_seeded_order
from coat_jax.evaluation.task import (
    CONCEPT,
    LABEL_METRICS,
    NATURAL_INSTRUCTIONS,
    OWN,
    PLAIN,
    RANDOM,
    EvaluationTask,
    Item,
)
from coat_jax.inference.answering import Answerer, CutAnswer, warn_of_cuts, warn_of_sentinels
from coat_jax.inference.choice import DEFAULT_EMBEDDER, ROWS_A_LABEL, SIMILAR_ROWS, Answering, Choice, Weighing
from coat_jax.inference.demonstrations import questions_for
from coat_jax.inference.ranking import Question, Ranker, calibrated, ranking_of
from coat_jax.inference.similarity import Neighbours
from coat_jax.inference.weighing import weigh
from coat_jax.models.history import ranks_by_default
from coat_jax.models.loading import Model, ModelFiles
from coat_jax.models.model import with_format
from coat_jax.progress import OnProgress, ignore_progress
from coat_jax.settings import flattened, picked
from coat_jax.storage.migrations import edition_entry
from coat_jax.text.tokenizer import SENTINEL

logger = logging.getLogger(__name__)


def _key(question: Question) -> str:
    """The `prompt` of its line in `answers.jsonl`."""
    text = json.dumps([question.prompt, question.ranked]) if question.ranked else question.prompt
    return hashlib.sha256(text.encode()).hexdigest()[:32]


class Answers:
    """Those that the same weights have given in the folder, and the rest once `complete` has run. Hold its lock."""

    def __init__(self, folder: EvaluationFolder, name: str, model: Model, answering: Answering) -> None:
        self._folder, self._model, self._answering = folder, model, answering
        dtype = model.family.for_inference(jax.default_backend(), answering.dtype).config.dtype
        self.weights, self.settings = model.identity(), {"dtype": dtype}
        self.settings |= picked(flattened(answering), ["max_target_tokens", "penalties"])
        defaults = {"max_target_tokens": Answering.max_target_tokens, "penalties": True}
        self._known = folder.answers(name, self.weights, self.settings, defaults)

    def _new_rows(self, wanted: Mapping[str, Question]) -> Iterator[dict[str, Any]]:
        if written := [key for key, question in wanted.items() if not question.ranked]:
            for index, answer in Answerer(self._model, self._answering).as_made(
                [wanted[key].prompt for key in written]
            ):
                yield {"prompt": written[index], "answer": answer, "cut": isinstance(answer, CutAnswer)}
        if ranked := [key for key, question in wanted.items() if question.ranked]:
            scores = Ranker(self._model, self._answering).scores([wanted[key] for key in ranked])
            for key, scores_R in zip(ranked, scores, strict=True):
                yield {"prompt": key, "answer": wanted[key].ranked[scores_R.argmax()], "scores": scores_R.tolist()}

    def complete(self, questions: Sequence[Question], report: OnProgress) -> None:
        distinct = {_key(question): question for question in questions}
        wanted = {key: question for key, question in distinct.items() if key not in self._known}
        if before := len(distinct) - len(wanted):
            logger.info("%d of %d prompts are answered already.", before, len(distinct))
        report(before, len(distinct), "")
        for done, row in enumerate(self._new_rows(wanted), before + 1):
            self._folder.journal.append(row)
            self._known[row["prompt"]] = row
            report(done, len(distinct), "")

    def text(self, question: Question) -> str:
        """An answer from before cuts were recorded counts as cut if its text fills the limit."""
        row = self._known[_key(question)]
        cut = row.get("cut")
        if cut is None:
            cut = len(self._model.tokenizer.encode_answer(row["answer"])) >= self._answering.max_target_tokens
        return CutAnswer(row["answer"]) if cut else str(row["answer"])

    def scores(self, question: Question) -> np.ndarray:
        return np.array(self._known[_key(question)]["scores"])


def _example(row: Item) -> Example:
    return Example(row.id, row.fields["input"], tuple(row.fields["references"]), context=row.fields.get("context", ""))


def _warn_of_gaps(task: EvaluationTask) -> None:
    sizes = collections.Counter(row.fields["references"][0] for row in task.pool)
    if min(sizes.values()) <= ROWS_A_LABEL or len(task.pool) <= SIMILAR_ROWS:
        logger.warning(
            "%s: the rows are each other's demonstrations, and so few that a sample's own label is often shown least. "
            "That distorts the score: give other rows with --demos.",
            task.name,
        )


@dataclasses.dataclass(frozen=True)
class _Asked:
    """A task's lines of `samples.jsonl` before they are answered, each with its question."""

    task: str
    records: list[dict[str, Any]]
    questions: list[Question]
    left_out: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    chosen: dict[str, Any] | None = None

    @property
    def is_ranked(self) -> bool:
        return bool(self.questions[0].labels)

    @property
    def needs_model(self) -> bool:
        """At a weight of 0, the similar rows alone give the labels."""
        return self.questions[0].weight != 0


def _ask_as_predict(
    task: EvaluationTask,
    protocol: Protocol,
    choice: Choice,
    model: ModelFiles,
    answering: Answering,
    first_defaults: bool,
) -> _Asked:
    """With the prompts of `coat predict`, in place of `Prompts`."""
    if choice.rank and task.pool is task.samples:
        _warn_of_gaps(task)
    samples = [_example(row) for row in in_seeded_order(task, protocol)[: protocol.limit]]
    template = Template(protocol.prompt_format, task.instruction, model.tokenizer)
    pool, config = list(map(_example, task.pool)), model.family.config
    fixed = Neighbours(pool, Weighing.named(choice, DEFAULT_EMBEDDER))
    labelled = fixed if first_defaults else weigh(pool, model, choice, answering, template)
    asked = questions_for(
        samples, labelled, choice, answering, template, config, hides_copies=True, by_length=not first_defaults
    )
    records: list[dict[str, Any]] = [
        {
            "task": task.name,
            "condition": RANDOM,
            "template": PLAIN,
            "id": sample.id,
            "demonstrations": [one.id for one in shown],
            "prompt": question.prompt,
            "references": list(sample.targets),
            "labels": list(question.labels or task.samples[0].fields["labels"]),
            "family": task.family,
            "metrics": list(LABEL_METRICS if choice.rank else task.metrics),
        }
        for sample, (shown, question) in zip(samples, asked, strict=True)
    ]
    if choice.rank and (new := [one for one in records if {*one["references"]}.isdisjoint(one["labels"])]):
        message = "%s: %d samples count as wrong, as no demonstration has their label, such as %.60r."
        logger.warning(message, task.name, len(new), new[0]["references"][0])
    chosen = dataclasses.asdict(labelled.weighing) if labelled.weighing.rows_left_out else None
    return _Asked(task.name, records, [question for _, question in asked], chosen=chosen)


def _sample(record: Mapping[str, Any], answer: str) -> dict[str, Any]:
    return results.answered(record, answer) | ({"cut": True} if isinstance(answer, CutAnswer) else {})


def _refuse_several_labels(task: EvaluationTask) -> None:
    if several := [row.id for row in task.samples if len(row.fields["references"]) > 1]:
        raise CoatError(
            f"{task.name}: {len(several)} rows have several labels, such as id {several[0]}. Ranking gives one, and an "
            "accuracy that counted it as wholly right would be too high. Keep the rows with one label, or use "
            "--no-rank to count the written answers that match any of a row's labels."
        )


def _ask(
    task: EvaluationTask, protocol: Protocol, model: ModelFiles, answering: Answering, first_defaults: bool
) -> _Asked:
    is_plain_own = task.family == OWN and CONCEPT not in task.conditions
    ranks_labels = task.has_labels and protocol.for_labels is not None
    usual = bool(task.drawn) or ranks_labels or (is_plain_own and ranks_by_default(model.history))
    given = protocol.choice or (protocol.for_labels if ranks_labels else None)
    choice = given.ranking_if(usual) if given else Choice(rank=bool(task.drawn))
    if choice.rank and task.family == OWN and not task.drawn:
        _refuse_several_labels(task)
    if given and is_plain_own:
        return _ask_as_predict(task, protocol, choice, model, answering, first_defaults)
    if protocol.max_prompt_tokens and not protocol.choice:
        raise CoatError("--max-prompt-tokens goes with --rank or --choose. Without them, use --max-prompt-chars.")
    if choice.choose or choice.embedder or choice.model_weight is not None:
        raise CoatError(
            f"{task.name} draws its own demonstrations. --choose, --embedder and --model-weight are for your own "
            "tasks, without --concept or --unseen-by."
        )
    prompts = Prompts(task, protocol, model.fitting(answering.max_target_tokens))
    if task.family == OWN:
        check_texts(model.tokenizer, [row.fields["input"] for row in task.samples], task.name, answering.allow_unknown)
    else:
        shortfalls.warn_of_unknown_tokens(task.name, prompts.records, model.tokenizer)
    if task.family == NATURAL_INSTRUCTIONS and task.instruction and not prompts.records[0]["labels"]:
        logger.warning("%s: not all answers stand in the instruction, so exact match will be harsh.", task.name)
    ranks = choice.rank or task.drawn
    if ranks and not all(record["labels"] for record in prompts.records):
        raise CoatError(f"{task.name} has free answers, so there are no labels to rank. Evaluate it without --rank.")
    labels = [tuple(record["labels"] if ranks else ()) for record in prompts.records]
    questions = [Question(record["prompt"], own, own) for record, own in zip(prompts.records, labels, strict=True)]
    return _Asked(task.name, prompts.records, questions, prompts.counts)


def _samples(asked: _Asked, answers: Answers, calibrate: bool) -> list[dict[str, Any]]:
    records, questions = asked.records, asked.questions
    if not asked.is_ranked:
        return [_sample(record, answers.text(one)) for record, one in zip(records, questions, strict=True)]
    scores = [answers.scores(one) if asked.needs_model else np.zeros(0) for one in questions]
    if calibrate and asked.needs_model:
        kinds = collections.defaultdict(list)
        for number, record in enumerate(records):
            kinds[record["condition"], record["template"]].append(number)
        for numbers in kinds.values():
            shifted = calibrated([questions[n] for n in numbers], [scores[n] for n in numbers])
            for number, scores_R in zip(numbers, shifted, strict=True):
                scores[number] = scores_R
    labelled = [labelled_record("", "", ranking_of(*pair)) for pair in zip(questions, scores, strict=True)]
    return [
        _sample(record, one["prediction"]) | picked(one, ["confidence", "probabilities"])
        for record, one in zip(records, labelled, strict=True)
    ]


def evaluate(
    model: ModelFiles,
    tasks: Sequence[EvaluationTask] | EvaluationTask,
    out: str | os.PathLike[str],
    protocol: Protocol | None = None,
    *,
    name: str | None = None,
    max_target_tokens: int = Answering.max_target_tokens,
    batch_size: int | None = None,
    dtype: str = "auto",
    on_progress: OnProgress | None = None,
    allow_unknown: bool = False,
    penalties: bool = False,
) -> dict[str, Any]:
    """Writes `samples.jsonl` and `results.json` into `out`, and returns the results.

    A prompt that the same weights have answered in `out` isn't asked again: that resumes a run, and makes it cheap
    to add tasks or raise the limit. `allow_unknown` and `penalties` are as in `predict`.
    """
    protocol, folder = protocol or Protocol(prompt_format=model.prompt_format), EvaluationFolder(out)
    # The labelled rows may try the model before it answers, and its weights are read once for both.
    model = dataclasses.replace(model, read_weights=functools.cache(model.read_weights))
    model = with_format(model, protocol.prompt_format)
    protocol = dataclasses.replace(protocol, prompt_format=model.prompt_format)
    tasks = [tasks] if isinstance(tasks, EvaluationTask) else list(tasks)
    if not tasks or not all(isinstance(task, EvaluationTask) for task in tasks):
        raise CoatError("`evaluate` takes one or more tasks as `find_tasks` gives them, not their names.")
    edition = edition_entry(first_defaults := folder.began_under_first_defaults())
    if first_defaults or not any(task.has_labels for task in tasks):
        protocol = dataclasses.replace(protocol, for_labels=None)
    answering = Answering(
        max_prompt_tokens=protocol.max_prompt_tokens or Answering.max_prompt_tokens,
        max_target_tokens=max_target_tokens,
        batch_size=batch_size,
        dtype=dtype,
        allow_unknown=allow_unknown,
        penalties=penalties or first_defaults,
    )
    all_asked = [_ask(task, protocol, model, answering, first_defaults) for task in tasks]
    lost = {
        one.task: shortfalls.count_unwritable(one.task, one.records, model.tokenizer, max_target_tokens)
        for one in all_asked
        if not one.is_ranked
    }
    with folder.locked("evaluating into"):
        answers = Answers(folder, model.name, model.load(), answering)
        questions = [one for asked in all_asked if asked.needs_model for one in asked.questions]
        answers.complete(questions, on_progress or ignore_progress)
        calibrate = bool(protocol.choice and protocol.choice.calibrate)
        samples = [sample for asked in all_asked for sample in _samples(asked, answers, calibrate)]
        for sample in samples:
            if "cut" in sample:
                lost[sample["task"]][shortfalls.CUT] += 1
        warn_of_cuts(sum("cut" in sample for sample in samples), len(samples), max_target_tokens)
        warn_of_sentinels(sum(SENTINEL in sample["prediction"] for sample in samples), len(samples))
        summary = {
            "name": name or model.name,
            "model": model.name,
            "weights": answers.weights.key,
            **answers.settings,
            **edition,
            "coat_jax": coat_jax.__version__,
            "metrics_version": metrics.VERSION,
            "protocol": dataclasses.asdict(protocol),
            "prompts": len(samples),
            "left_out": {one.task: dict(+one.left_out) for one in all_asked if +one.left_out},
            "chosen": {one.task: one.chosen for one in all_asked if one.chosen},
            "shortfalls": {task: dict(+counts) for task, counts in lost.items() if +counts},
            **results.figures(samples, protocol.seed),
        }
        return folder.write(summary, samples)
