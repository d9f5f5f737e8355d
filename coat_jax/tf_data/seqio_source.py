"""Any SeqIO Task with a `concept` feature as a source."""

import dataclasses
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, ClassVar

import seqio
import tensorflow as tf

from coat_jax.data.concepts import LABEL_MAPPING
from coat_jax.data.example import Example
from coat_jax.data.task_file import builtin_tasks
from coat_jax.data.task_source import DataOptions
from coat_jax.errors import CoatError, did_you_mean
from coat_jax.storage.identity import json_key
from coat_jax.tf_data.datasets import to_python
from coat_jax.tf_data.vocabulary import use_model


class Registered:
    """What `coat_jax.tasks` has registered: each Task's source and preprocessors, and where their files are."""

    parts: ClassVar[dict[str, tuple[Any, ...]]] = {}
    data_dir: ClassVar[str | os.PathLike[str] | None] = None


def is_replaced(name: str) -> bool:
    if name in seqio.MixtureRegistry.names():
        return True
    task = seqio.TaskRegistry.get(name) if name in seqio.TaskRegistry.names() else None
    return task is not None and (task.source, *task.preprocessors) != Registered.parts.get(name)


def _texts(value: Any) -> tuple[str, ...]:
    items = value if isinstance(value, list) else [value]
    return tuple(dict.fromkeys(text for item in items if (text := str(item).strip())))


def read_examples(
    dataset: tf.data.Dataset, name: str, decode: Callable[[str, list[int]], str] | None = None, labelled: bool = False
) -> Iterator[Example]:
    """The examples of a dataset with `inputs`, `targets` and `concept`, and any `id`, `context` or `instruction`.

    `labelled` rows need no concept: theirs is their target.
    """
    features = set(dataset.element_spec)
    if missing := {"inputs", "targets", "targets" if labelled else "concept"} - features:
        raise CoatError(f"{name} lacks the feature {min(missing)!r}; it has {', '.join(sorted(features))}.")

    def text(row: Mapping[str, Any], feature: str) -> str:
        value = row.get(f"{feature}_pretokenized", row[feature])
        if not isinstance(value, str):
            if decode is None:
                raise CoatError(f"{name}: {feature!r} must still be text. Pick demonstrations before tokenising.")
            value = decode(feature, value)
        return str(value).strip()

    for number, row in enumerate(map(to_python, dataset.as_numpy_iterator()), 1):
        example_id, context = str(row.get("id", number)), str(row.get("context", ""))
        target = text(row, "targets")
        concepts = _texts(target if labelled else row["concept"])
        example = Example(
            example_id, text(row, "inputs"), (target,), concepts, context, str(row.get("instruction", ""))
        )
        if not example.input:
            raise CoatError(f"{name}, id {example.id}: the input is empty. Fill it in or filter the example out.")
        yield example


def content_hash(examples: Iterable[Example]) -> str:
    """Code can change what a Task yields under the same name, so only its examples can key its cache."""
    digest = hashlib.sha256()
    for example in examples:
        digest.update(json_key(example).encode())
    return digest.hexdigest()


def mixture_shares(name: str) -> dict[str, float]:
    """The share of each Task that a Mixture gives a rate above 0. Empty if no Mixture has the name."""
    if name not in seqio.MixtureRegistry.names():
        return {}
    mixture = seqio.MixtureRegistry.get(name)
    rates = {task.name: float(mixture.get_rate(task)) for task in mixture.tasks}
    if not any(rate > 0 for rate in rates.values()):
        raise CoatError(f"The Mixture {name} gives no Task a rate above 0.")
    return {task: rate / sum(rates.values()) for task, rate in rates.items() if rate > 0}


@dataclasses.dataclass(frozen=True)
class SeqioSource:
    """A `Source` over a Task's splits, read unshuffled and untrimmed."""

    task: seqio.Task
    options: DataOptions = dataclasses.field(default_factory=DataOptions)

    @classmethod
    def named(
        cls, name: str, options: DataOptions, data_dir: str | os.PathLike[str] | None = None, model: str | None = None
    ) -> "SeqioSource":
        """A Task that builds on one of ours finds its files in `data_dir`, and is tokenised as the `model` reads."""
        if name in seqio.MixtureRegistry.names():
            raise CoatError(f"{name} is a Mixture, which only training takes. Name one of its Tasks.")
        known = list(seqio.TaskRegistry.names())
        if name not in known:
            raise CoatError(
                f"{name} isn't a file or a registered task.{did_you_mean(name, [*known, *builtin_tasks()])} "
                "For a SeqIO Task of your own, name its module in MIXTURE_OR_TASK_MODULE."
            )
        given = {key for key, value in vars(options).items() if value}
        usable = {"instruction", "max_context_chars", *(["concept"] if options.concept == LABEL_MAPPING else [])}
        if unusable := given - usable:
            raise CoatError(f"{min(unusable).upper()} is for files. The SeqIO Task {name} must settle that itself.")
        Registered.data_dir = data_dir or Registered.data_dir
        if model:
            use_model(model)
        return cls(seqio.TaskRegistry.get(name), options)

    @property
    def name(self) -> str:
        return str(self.task.name)

    @property
    def instruction(self) -> str:
        return self.options.instruction or ""

    @property
    def splits(self) -> tuple[str, ...]:
        return tuple(self.task.splits)

    @property
    def labelled(self) -> bool:
        return self.options.concept == LABEL_MAPPING

    def describe(self, split: str) -> str:
        if split not in self.splits:
            raise CoatError(f"The task {self.name} has no split {split!r}, only {', '.join(self.splits)}.")
        return f"{self.name} ({split})"

    def examples(self, split: str) -> Iterator[Example]:
        def decode(feature: str, ids: list[int]) -> str:
            return str(self.task.output_features[feature].vocabulary.decode(ids))

        name, limit = self.describe(split), self.options.max_context_chars
        try:
            dataset = self.task.get_dataset(sequence_length=None, split=split, shuffle=False, num_epochs=1)
        except ValueError as error:
            raise CoatError(f"SeqIO can't read {name}: {error}") from error
        examples = read_examples(dataset, name, decode, self.labelled)
        return (one for one in examples if limit is None or len(one.context) < limit)

    def fingerprint(self, split: str) -> str:
        return content_hash(self.examples(split))
