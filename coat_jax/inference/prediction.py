"""Few-shot answers to new inputs."""

import collections
import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from coat_jax.data import unknown_tokens
from coat_jax.data.example import Example
from coat_jax.data.predictions import Abstaining, Prediction, labelled_record
from coat_jax.data.prompt import Template
from coat_jax.devices.layout import PmapLayout
from coat_jax.errors import CoatError
from coat_jax.inference.answering import Answerer, CutAnswer, warn_of_cuts, warn_of_sentinels
from coat_jax.inference.choice import Answering, Choice
from coat_jax.inference.confidence import abstained, warn_if_all_are_familiar
from coat_jax.inference.demonstrations import questions_for
from coat_jax.inference.ranking import Ranker, calibrated, ranking_of
from coat_jax.inference.similarity import Neighbours
from coat_jax.inference.weighing import weigh
from coat_jax.models.history import ranks_by_default
from coat_jax.models.loading import Model
from coat_jax.models.model import with_format
from coat_jax.settings import built, fields_of, resolved
from coat_jax.text.tokenizer import SENTINEL, Tokenizer

logger = logging.getLogger(__name__)


def answer(
    model: Model, prompts: Sequence[str] | str, *, layout: PmapLayout | None = None, **decoding: Any
) -> Iterator[str]:
    """The greedy answer to each prompt, in order. A text alone is one prompt. `decoding` is as in `Answering`.

    An answer that is cut at `max_target_tokens` is a `CutAnswer`, which is a `str`. A warning counts them at the end.
    """
    answering = built(Answering, resolved(decoding, fields_of(Answering)))
    return _with_warnings(Answerer(model, answering, layout), [prompts] if isinstance(prompts, str) else prompts)


def _with_warnings(answerer: Answerer, prompts: Sequence[str]) -> Iterator[str]:
    cut = sentinels = 0
    for done, text in enumerate(answerer.in_order(prompts), 1):
        cut += isinstance(text, CutAnswer)
        sentinels += SENTINEL in text
        # Before the last answer, as a caller who takes each with `next` never reaches the code after it.
        if done == len(prompts):
            warn_of_cuts(cut, done, answerer.max_target_tokens)
            warn_of_sentinels(sentinels, done)
        yield text


def predict(
    model: Model,
    demonstrations: Sequence[Example] | Example,
    inputs: Sequence[Example | str] | Example | str,
    *,
    template: Template | None = None,
    **settings: Any,
) -> Iterator[Prediction]:
    """Each input's `id`, `input`, `prediction` and the ids of its `demonstrations`, and `cut` if the answer is.

    A text or an example alone is one input. `settings` are those of `Choice`, `Abstaining` and `Answering`. With
    `rank`, the prediction is one of the demonstrations' labels. That is the default for a model that was trained on
    labels, and for demonstrations whose concepts are their targets, as those of a table of labels are.
    """
    candidates, answering = _checked(demonstrations), built(Answering, settings)
    of_labels = ranks_by_default(model.history) or all(one.concepts == one.targets for one in candidates)
    choice = built(Choice, settings).ranking_if(of_labels and bool(candidates))
    inputs = [inputs] if isinstance(inputs, str | Example) else inputs
    samples = [Example(str(i), one) if isinstance(one, str) else one for i, one in enumerate(inputs, 1)]
    if not samples:
        return iter(())
    model = with_format(model, template.words if template else None)
    template = Template(model.prompt_format, template.instruction if template else "", model.tokenizer)
    if (abstaining := built(Abstaining, settings)) != Abstaining() and not choice.rank:
        raise CoatError("Only an answer that is a label can be withheld. Add --rank.")
    labelled = weigh(candidates, model, choice, answering, template)
    if choice.rank:
        return labelled_records(model, labelled, samples, choice, answering, template, abstaining)
    chosen, questions = zip(*questions_for(samples, labelled, choice, answering, template, model.config), strict=True)
    answers = _with_warnings(Answerer(model, answering), [question.prompt for question in questions])
    targets = dict.fromkeys(one.targets[0] for shown in chosen for one in shown)
    _warn_of_unwritable(targets, model.tokenizer, answering.max_target_tokens)
    return map(_record, samples, chosen, answers)


def labelled_records(
    model: Model,
    labelled: Neighbours,
    samples: Sequence[Example],
    choice: Choice,
    answering: Answering,
    template: Template,
    abstaining: Abstaining,
) -> Iterator[Prediction]:
    """The samples' labels, under what the `labelled` rows have chosen."""
    asked = questions_for(samples, labelled, choice, answering, template, model.config)
    questions, least = [question for _, question in asked], labelled.weighing.least_nearness
    warn_if_all_are_familiar(abstaining, least)
    scores: Iterable[np.ndarray] = [np.zeros(0)] * len(questions)
    if labelled.weighing.model_weight != 0:
        scores = Ranker(model, answering).scores(questions)
        scores = calibrated(questions, list(scores)) if choice.calibrate else scores
    return (
        abstained(_ranked_record(sample, shown, ranking_of(question, scores_R)), abstaining, question.nearness, least)
        for sample, (shown, question), scores_R in zip(samples, asked, scores, strict=True)
    )


def _checked(demonstrations: Sequence[Example] | Example) -> list[Example]:
    listed = [demonstrations] if isinstance(demonstrations, str | Example) else list(demonstrations)
    for one in listed:
        if not isinstance(one, Example):
            raise CoatError(f"A demonstration is an Example, not {one!r:.60}. `read_demonstrations` reads a file.")
        if not one.targets:
            raise CoatError(f"The demonstration {one.id} has no target. Give it one, or leave it out.")
    return listed


def _warn_of_unwritable(targets: Iterable[str], tokenizer: Tokenizer, max_target_tokens: int) -> None:
    by_fault = collections.defaultdict(list)
    for target in targets:
        if fault := unknown_tokens.fault_of(target, tokenizer, max_target_tokens):
            by_fault[fault].append(target)
    for fault, some in by_fault.items():
        logger.warning(
            "%d targets of demonstrations %s, such as %.60r.", len(some), unknown_tokens.FAULTS[fault], some[0]
        )


def _record(sample: Example, shown: Sequence[Example], text: str) -> dict[str, Any]:
    record = {"id": sample.id, "input": sample.input, "prediction": str(text), "demonstrations": [d.id for d in shown]}
    return record | ({"cut": True} if isinstance(text, CutAnswer) else {})


def _ranked_record(sample: Example, shown: Sequence[Example], probabilities: dict[str, float]) -> Prediction:
    return labelled_record(sample.id, sample.input, probabilities) | {"demonstrations": [one.id for one in shown]}
