"""CoAT's selection as a step of a SeqIO Task: a user's own, or the one that `gin/stock_t5x.gin` trains on."""

import dataclasses
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import seqio
import tensorflow as tf

from coat_jax.data.example import Example, is_labelled
from coat_jax.data.holdout import PassageHoldout
from coat_jax.data.task_source import DataOptions
from coat_jax.models.loading import open_model
from coat_jax.selection.construct import Construction
from coat_jax.selection.rules import LabelRules, Rules
from coat_jax.settings import built, picked, resolved
from coat_jax.sources import fetch_missing, open_source
from coat_jax.storage.identity import json_key
from coat_jax.tasks.registry import examples_dataset
from coat_jax.tf_data.datasets import TEXT, TEXTS, dataset_of
from coat_jax.tf_data.seqio_source import content_hash, read_examples
from coat_jax.training.recipe import CONSTRUCTING


@dataclasses.dataclass(frozen=True)
class _Collected:
    rows: list[Example]
    instruction: str
    labelled: bool = False
    name: str = "the Task's examples"
    splits: tuple[str, ...] = ("train",)

    def describe(self, split: str) -> str:
        return self.name

    def examples(self, split: str) -> Iterator[Example]:
        return iter(self.rows)

    def fingerprint(self, split: str) -> str:
        return content_hash(self.rows)


def with_demonstrations(
    model: str | os.PathLike[str],
    rules: Rules | None = None,
    *,
    instruction: str = "",
    labelled: bool = False,
    tokenizer: str | None = None,
    **settings: Any,
) -> Callable[[tf.data.Dataset], tf.data.Dataset]:
    """A preprocessor that makes each example's `inputs` a few-shot prompt, picked under `model`'s fixed weights.

    Put it before tokenising, such as by `TOKENISE`. It takes text `inputs`, `targets` and `concept` (and `id`, if there
    is one), and gives what `coat construct` does. It holds the examples that reach it in memory, as they are each
    other's candidates. For training, follow it by `seqio.CacheDatasetPlaceholder()`, so that SeqIO repeats the examples
    only after it. `labelled` says that the targets are classes. `settings`, such as `seed`, go to `Construction`.
    """

    def preprocess(dataset: tf.data.Dataset) -> tf.data.Dataset:
        if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
            raise ValueError(
                "Demonstrations are picked from a finite dataset. Put seqio.CacheDatasetPlaceholder() next."
            )
        source = _Collected(list(read_examples(dataset, _Collected.name, labelled=labelled)), instruction, labelled)
        construction = Construction(source, open_model(model, tokenizer), rules, **settings)
        signature = {"id": TEXT, "concept": TEXTS, "inputs": TEXT, "targets": TEXT, "demonstrations": TEXTS}

        def rows() -> Iterator[dict[str, Any]]:
            for record in construction.records():
                concept = record["concept"]
                yield {"scores": [], **record, "concept": [concept] if isinstance(concept, str) else list(concept)}

        # The weights are fixed, so a later epoch would only pick the same again.
        return dataset_of(rows, signature | {"scores": tf.TensorSpec([None], tf.float32)}).cache()

    return preprocess


def register_picked_task(
    data: str, model: str, vocabulary: seqio.Vocabulary, lengths: Mapping[str, int], settings: Mapping[str, Any] = {}
) -> str:
    """Registers a Task with `coat construct`'s prompts for some data, once for equal arguments, and gives its name.

    Args:
        data: A task's name, a task file or a data file. Without a validation split, a tenth is held out.
        model: The model whose fixed weights pick.
        vocabulary: That of the model to train.
        lengths: The most tokens of `inputs` and of `targets`, which the prompts keep within.
        settings: As the flags of `coat construct`.
    """
    name = f"coat_picked_{json_key([data, model, lengths, repr(settings)])[:8]}"
    if name in seqio.TaskRegistry.names():
        return name
    limits = {"max_prompt_tokens": lengths["inputs"], "max_target_tokens": lengths["targets"]}
    given = resolved({**limits, **settings}, CONSTRUCTING)
    fetch_missing(data, given.get("data_dir"), ["train", "validation"])
    source = open_source(data, given.get("data_dir"), built(DataOptions, given), model=model)
    source = source if "validation" in source.splits else PassageHoldout(source)

    def dataset(split: str, shuffle_files: bool, seed: int | None = None) -> tf.data.Dataset:
        return examples_dataset(source, split)

    picking = with_demonstrations(
        model,
        built(Rules, given),
        instruction=source.instruction,
        labelled=is_labelled(source),
        seed=given.get("random_seed", 0),
        label_rules=built(LabelRules, given),
        **picked(given, ["tokenizer", "prompt_format", "dtype", "allow_unknown", "scorer_memory_mb"]),
    )
    steps = [picking, seqio.CacheDatasetPlaceholder(), seqio.preprocessors.tokenize, seqio.preprocessors.append_eos]
    features = dict.fromkeys(["inputs", "targets"], seqio.Feature(vocabulary))
    seqio.TaskRegistry.add(name, seqio.FunctionDataSource(dataset, ["train", "validation"]), features, steps)
    return name
