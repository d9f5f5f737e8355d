"""A user's own task with the very prompts that `coat predict` would make of it."""

import collections
import logging
from typing import Any

from coat_jax.data.example import Example
from coat_jax.data.prompt import Template
from coat_jax.evaluation.prompts import Protocol, in_seeded_order
from coat_jax.evaluation.task import LABEL_METRICS, PLAIN, RANDOM, EvaluationTask, Item
from coat_jax.inference.choice import ROWS_A_LABEL, SIMILAR_ROWS, Answering, Choice
from coat_jax.inference.demonstrations import questions_for
from coat_jax.inference.ranking import Question
from coat_jax.models.loading import ModelFiles

logger = logging.getLogger(__name__)


def _example(row: Item) -> Example:
    return Example(row.id, row.fields["input"], tuple(row.fields["references"]))


def _warn_of_gaps(task: EvaluationTask) -> None:
    sizes = collections.Counter(row.fields["references"][0] for row in task.pool)
    if min(sizes.values()) <= ROWS_A_LABEL or len(task.pool) <= SIMILAR_ROWS:
        logger.warning(
            "%s: the rows are each other's demonstrations, and so few that a sample's own label is often shown least. "
            "That distorts the score: give other rows with --demos.",
            task.name,
        )


class ChosenPrompts:
    """Like `Prompts`, for a protocol with a `choice`. `questions` go with the `records`."""

    def __init__(
        self,
        task: EvaluationTask,
        protocol: Protocol,
        choice: Choice,
        model: ModelFiles,
        answering: Answering,
        by_length: bool,
    ) -> None:
        if choice.rank and task.pool is task.samples:
            _warn_of_gaps(task)
        samples = [_example(row) for row in in_seeded_order(task, protocol)[: protocol.limit]]
        template = Template(protocol.prompt_format, task.instruction, model.tokenizer)
        pool, config = list(map(_example, task.pool)), model.family.config
        self.records: list[dict[str, Any]] = []
        self.questions: list[Question] = []
        asked = questions_for(
            samples, pool, choice, answering, template, config, hides_copies=True, by_length=by_length
        )
        for sample, (shown, question) in zip(samples, asked, strict=True):
            self.questions.append(question)
            self.records.append(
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
            )
        if choice.rank and (new := [one for one in self.records if {*one["references"]}.isdisjoint(one["labels"])]):
            message = "%s: %d samples count as wrong, as no demonstration has their label, such as %.60r."
            logger.warning(message, task.name, len(new), new[0]["references"][0])
