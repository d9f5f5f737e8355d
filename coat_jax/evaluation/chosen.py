"""A user's own task with the very prompts that `coat predict` would make of it."""

import collections
import logging
from typing import Any

from coat_jax.data.example import Example
from coat_jax.evaluation.prompts import Protocol, in_seeded_order
from coat_jax.evaluation.task import LABEL_METRICS, PLAIN, RANDOM, EvaluationTask, Item
from coat_jax.inference.choice import ROWS_A_LABEL, SIMILAR_ROWS, Choice
from coat_jax.inference.demonstrations import Framing, questions_for
from coat_jax.inference.ranking import Question
from coat_jax.models.loading import ModelFiles
from coat_jax.selection.rules import Rules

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
        max_target_tokens: int,
        allow_unknown: bool = False,
        by_length: bool = True,
    ) -> None:
        if choice.rank and task.pool is task.samples:
            _warn_of_gaps(task)
        samples = [_example(row) for row in in_seeded_order(task, protocol)[: protocol.limit]]
        longest = protocol.max_prompt_tokens or Rules.max_prompt_tokens
        framing = Framing(
            model.family.config,
            model.tokenizer,
            protocol.prompt_format,
            task.instruction,
            longest,
            max_target_tokens,
            allow_unknown,
        )
        self.records: list[dict[str, Any]] = []
        self.questions: list[Question] = []
        asked = questions_for(
            samples, list(map(_example, task.pool)), choice, framing, hides_copies=True, by_length=by_length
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
