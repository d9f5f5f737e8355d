"""Tasks made of anything that training reads: a data file, a task file, a built-in task or a SeqIO Task."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence

from coat_jax.data.copies import copy_key
from coat_jax.data.example import Example, Source, has_labels, is_labelled
from coat_jax.data.holdout import ClassHoldout, PassageHoldout
from coat_jax.data.task_source import TaskSource
from coat_jax.evaluation.official import SCRIPTS
from coat_jax.evaluation.suites import new_labels
from coat_jax.evaluation.suites.files import require_splits
from coat_jax.evaluation.task import ANSWER_METRICS, CONCEPT, CONCEPTS, OWN, RANDOM, EvaluationTask, Item, MissingData
from coat_jax.sources import with_default_fields

_MAX_LABELS = 20


def _labels(examples: Sequence[Example]) -> list[str]:
    """The targets, where so few recur that they must be classes."""
    targets = {target for example in examples for target in example.targets}
    return sorted(targets) if len(targets) <= min(_MAX_LABELS, len(examples) / 2) else []


def from_examples(
    name: str,
    samples: Sequence[Example],
    pool: Sequence[Example] | None = None,
    *,
    instruction: str = "",
    compare_concepts: bool = False,
    benchmark: str = "",
) -> EvaluationTask:
    """A task scored by exact match and token F1, and by the official metrics of the `benchmark` if it has any.

    Without a `pool`, the samples are each other's demonstrations.
    """
    labels = _labels([*samples, *(pool or ())])

    def rows(examples: Sequence[Example]) -> list[Item]:
        return [
            Item(
                one.id,
                copy_key(one.input),
                {
                    "input": one.input,
                    "context": one.context,
                    "references": one.targets,
                    "labels": labels,
                    "instruction": one.instruction,
                },
                one.concepts,
            )
            for one in examples
        ]

    asked = rows(samples)
    return EvaluationTask(
        name=name,
        family=OWN,
        # The name stays out of the draws, so that a file gives the same prompts wherever it is and whatever its name.
        dataset=OWN,
        samples=asked,
        pool=asked if pool is None else rows(pool),
        conditions=(RANDOM, CONCEPT) if compare_concepts else (RANDOM,),
        metrics=ANSWER_METRICS + SCRIPTS.get(benchmark, ()),
        instruction=instruction,
    )


def from_source(
    name: str,
    source: Source,
    *,
    split: str | None = None,
    demos: Source | None = None,
    compare_concepts: bool = False,
    fields: Mapping[str, str] = {},
) -> EvaluationTask:
    """Asks about a split, with demonstrations from the training split of `demos` or of the source itself.

    The default split is the validation split, or else the tenth that training holds out. Unless concepts are
    compared, rows needn't have one, and `fields` are read where a file has them.
    """
    if not compare_concepts:
        source, demos = with_default_fields(source, fields), demos and with_default_fields(demos, fields)
    if split is None and source.splits == ("train",):
        source = PassageHoldout(source)
    split = split or next((one for one in ("validation", "test") if one in source.splits), source.splits[-1])
    demos = demos or (source if "train" in source.splits and split != "train" else None)
    samples, pool = list(source.examples(split)), list(demos.examples("train")) if demos else None
    task = from_examples(
        name, samples, pool, instruction=source.instruction, compare_concepts=compare_concepts, benchmark=source.name
    )
    return dataclasses.replace(task, has_labels=has_labels(demos or source) and not compare_concepts)


def unseen_concepts(name: str, source: Source, held_out: Collection[str] | None = None) -> EvaluationTask:
    """The rows whose concepts training never saw, as each other's demonstrations.

    Those are the `held_out` concepts of a run, or else the ones that the training split lacks.
    """
    if isinstance(source, TaskSource):
        require_splits(source)
    if held_out is None:
        split = "test" if "test" in source.splits else "validation"
        trained = {concept for example in source.examples("train") for concept in example.concepts}
        samples = [example for example in source.examples(split) if trained.isdisjoint(example.concepts)]
    else:
        samples = [
            dataclasses.replace(example, id=f"{split}-{example.id}")
            for split in source.splits
            for example in source.examples(split)
            if set(example.concepts) <= set(held_out)
        ]
    if not samples:
        raise MissingData(f"{source.name} has no row whose concept is unseen in training.")
    if is_labelled(source):  # Demonstrations of a sample's own class would give its label away.
        return new_labels.from_examples(name, samples, samples)
    task = from_examples(name, samples, instruction=source.instruction, compare_concepts=True, benchmark=source.name)
    return dataclasses.replace(task, family=CONCEPTS if held_out is None else OWN)


def held_out(name: str, source: Source) -> EvaluationTask:
    """The validation split of what a run trains on, with demonstrations of the kind that its validation shows."""
    if isinstance(source, ClassHoldout):
        return unseen_concepts(name, source)
    if is_labelled(source):
        return new_labels.from_examples(name, list(source.examples("validation")), list(source.examples("train")))
    return from_source(name, source, split="validation", compare_concepts=True)
