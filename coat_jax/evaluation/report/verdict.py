"""What a comparison comes to: who is better, in words, and the rows on which the models differ."""

from typing import Any

import numpy as np

from coat_jax.evaluation.report.comparison import Comparison
from coat_jax.evaluation.results import chance
from coat_jax.evaluation.statistics import Interval, paired_difference
from coat_jax.evaluation.task import CONCEPT, RANDOM

_MOST_SENTENCES, _ROWS_SHOWN, _END_OF_A_PROMPT = 10, 20, 300
# Fewer rows than this can all fall one way by chance, more often than once in twenty.
_FEWEST_DIFFERING = 6


def chance_level(of: Comparison, task: str) -> float | None:
    """None where any text is a fair answer."""
    rows = of.rows(of.models[0], task)
    return chance(rows) if all(row["labels"] for row in rows) else None


def _span(interval: Interval) -> str:
    return f"95% interval {100 * interval.low:.1f} to {100 * interval.high:.1f}"


def _of_one_model(of: Comparison, model: str, task: str) -> str:
    score, guessing = of.score(model, task), chance_level(of, task)
    sentence = f"{model} scores {100 * score.value:.1f} of 100 on {task} ({_span(score)})."
    if guessing is None:
        return sentence
    standing = "better" if score.low > guessing else "worse" if score.high < guessing else "not clearly better"
    return f"{sentence} That is {standing} than guessing, which scores {100 * guessing:.1f}."


def _on_one_task(of: Comparison, a: str, b: str, task: str) -> str:
    if of.difference(a, b, task).value < 0:
        a, b = b, a
    lead, scores = of.difference(a, b, task), [100 * of.score(model, task).value for model in (a, b)]
    figures = f"{a} scores {scores[0]:.1f} and {b} {scores[1]:.1f}, a lead of {100 * lead.value:.1f} ({_span(lead)})."
    gaps_N = np.nanmean(of.scores(a, task), axis=1) - np.nanmean(of.scores(b, task), axis=1)
    if lead.sign and (differing := np.count_nonzero(gaps_N)) < _FEWEST_DIFFERING:
        return f"{a} may be better than {b} on {task}. {figures} But they differ on only {differing} rows: score more."
    if lead.sign:
        return f"{a} is better than {b} on {task}. {figures}"
    return f"Neither model is clearly better on {task}. {figures} That could be chance; more rows would tell."


def _on_several_tasks(of: Comparison, a: str, b: str, tasks: list[str]) -> str:
    wins, ties, losses = of.wins(a, b, tasks)
    if losses > wins:
        a, b, wins, losses = b, a, losses, wins
    if not wins:
        return f"Neither {a} nor {b} is clearly better on any of the {len(tasks)} tasks."
    rest = f" On the other {ties}, the difference could be chance." if ties else ""
    return f"{a} is better than {b} on {wins} of {len(tasks)} tasks, and worse on {losses or 'none'}.{rest}"


def _with_the_concept(of: Comparison, task: str) -> str:
    scores = ", and ".join(f"{model} scores {100 * of.score(model, task, CONCEPT).value:.1f}" for model in of.models)
    sentence = f"That is with random demonstrations. With demonstrations of each question's own concept, {scores}."
    if len(of.models) != 2:
        return sentence
    behind_NT, ahead_NT = sorted((of.scores(model, task, CONCEPT) for model in of.models), key=np.mean)
    lead = paired_difference(ahead_NT, behind_NT, seed=of.seed)
    return f"{sentence} That difference {'is clear' if lead.sign else 'could be chance'} ({_span(lead)})."


def verdict(of: Comparison) -> list[str]:
    """A few sentences for each pair of models, or for each task of a single model."""
    tasks = list(of.families)
    if not of.pairs:
        sentences = [_of_one_model(of, of.models[0], task) for task in tasks]
    elif len(tasks) == 1:
        sentences = [_on_one_task(of, a, b, tasks[0]) for a, b in of.pairs]
    else:
        sentences = [_on_several_tasks(of, a, b, tasks) for a, b in of.pairs]
    if len(tasks) == 1 and CONCEPT in of.conditions(tasks[0]):
        sentences.append(_with_the_concept(of, tasks[0]))
    return sentences[:_MOST_SENTENCES] + ["The tables have the rest."] * (len(sentences) > _MOST_SENTENCES)


def differing_rows(of: Comparison) -> tuple[int, list[dict[str, Any]]]:
    """How many prompts the models score differently on, and an even spread of those."""
    differing = [
        answers
        for answers in zip(*of.samples.values(), strict=True)
        if answers[0]["condition"] == RANDOM and len({one["score"] for one in answers}) > 1
    ]
    shown = [
        {
            "task": answers[0]["task"],
            "id": answers[0]["id"],
            "asked": "…" * (len(answers[0]["prompt"]) > _END_OF_A_PROMPT) + answers[0]["prompt"][-_END_OF_A_PROMPT:],
            "references": answers[0]["references"],
            "answers": [
                (model, one["prediction"], one["score"]) for model, one in zip(of.models, answers, strict=True)
            ],
        }
        for answers in differing[:: max(-(-len(differing) // _ROWS_SHOWN), 1)]
    ]
    return len(differing), shown
