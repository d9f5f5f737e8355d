"""SeqIO Tasks that ask a model few-shot questions and score its answers, as `coat eval` does."""

import dataclasses
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import seqio
import tensorflow as tf

from coat_jax.data.prompt import ChatFormat
from coat_jax.evaluation import results
from coat_jax.evaluation.prompts import Prompts, Protocol
from coat_jax.evaluation.task import ANSWER_METRICS, OWN, PLAIN, RANDOM, EvaluationTask
from coat_jax.models.model import with_format
from coat_jax.selection.episode import EpisodeSet
from coat_jax.selection.rules import Rules
from coat_jax.tf_data.datasets import TEXT, TEXTS, dataset_of, to_python
from coat_jax.tf_data.vocabulary import VOCABULARY, encode_tf

FEATURES = {name: seqio.Feature(VOCABULARY, add_eos=True) for name in ("inputs", "targets")}


def _tokenise(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """Frames `inputs` and `targets` as the model reads them, which for T5 is SeqIO's `tokenize` and `append_eos`."""
    tokenizer = VOCABULARY.files.tokenizer
    encoders = {"inputs": tokenizer.encode_prompt, "targets": tokenizer.encode_target}

    def encoded(example: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        texts = {name: example[name] for name in encoders if name in example}
        ids = {name: encode_tf(encoders[name], text) for name, text in texts.items()}
        return {**example, **ids, **{f"{name}_pretokenized": text for name, text in texts.items()}}

    return dataset.map(encoded, num_parallel_calls=tf.data.AUTOTUNE)


TOKENISE = (_tokenise,)

# Lines of `samples.jsonl` before they are answered.
Records = Iterable[Mapping[str, Any]]


def answer_metrics(targets: Sequence[Mapping[str, Any]], predictions: Sequence[str]) -> dict[str, float]:
    """The figures of `results.json` from 0 to 100, as SeqIO's metrics are. Other conditions than the plain one
    prefix theirs, as in `flipped/rouge_l`.
    """
    samples = [results.answered(*pair) for pair in zip(targets, predictions, strict=True)]
    figures: dict[str, float | None] = {}
    for condition, rows in results.grouped(samples, "condition").items():
        templates = {name: results.shares(some) for name, some in results.grouped(rows, "template").items()}
        own = results.shares(rows)
        if len(templates) > 1:
            metric = rows[0]["metrics"][0]
            scores = {f"template/{name}": one[metric] or 0.0 for name, one in templates.items()}
            own |= {**scores, "best_template": max(scores.values())}
        figures |= {name if condition == RANDOM else f"{condition}/{name}": value for name, value in own.items()}
    return {name: 100 * value for name, value in figures.items() if value is not None}


def _what_is_scored(output: str, example: Mapping[str, Any], is_target: bool = False) -> Any:
    return json.loads(to_python(example["scoring"])) if is_target else output


def task_records(task: EvaluationTask, protocol: Protocol | None = None) -> Records:
    """The prompts that `coat eval` asks by default."""
    files = VOCABULARY.files
    protocol = protocol or Protocol(prompt_format=files.prompt_format)
    if isinstance(protocol.prompt_format, ChatFormat):
        files = with_format(files, protocol.prompt_format)
        VOCABULARY.use(files)
        protocol = dataclasses.replace(protocol, prompt_format=files.prompt_format)
    return Prompts(task, protocol, files.fitting(Rules.max_target_tokens)).records


def episode_records(episodes: EpisodeSet) -> Records:
    """A prompt for each usable sample, built by a training run's own rules, in a fixed random order."""
    for position in range(episodes.size):
        episode = episodes.at(position)
        record = episode.record(episode.unpicked())
        yield {
            **{name: record[name] for name in ("id", "demonstrations")},
            "prompt": record["inputs"],
            "references": episode.sample.targets,
            "labels": [],
            "condition": RANDOM,
            "template": PLAIN,
            "family": OWN,
            "metrics": list(ANSWER_METRICS),
        }


def register_few_shot(name: str, make_records: Callable[[], Records]) -> seqio.Task:
    """Registers a Task whose `validation` split has these prompts. They are made when it is read."""

    def dataset(split: str, shuffle_files: bool, seed: int | None = None) -> tf.data.Dataset:
        # Made outside TensorFlow, where an error keeps its message.
        records = list(make_records())

        def rows() -> Iterator[dict[str, Any]]:
            for record in records:
                scoring = json.dumps({key: value for key, value in record.items() if key != "prompt"})
                yield {**record, "inputs": record["prompt"], "targets": record["references"][0], "scoring": scoring}

        texts = dict.fromkeys(["id", "inputs", "targets", "scoring"], TEXT)
        return dataset_of(rows, texts | {"references": TEXTS, "demonstrations": TEXTS})

    return seqio.TaskRegistry.add(
        name,
        source=seqio.FunctionDataSource(dataset, splits=["validation"]),
        preprocessors=TOKENISE,
        output_features=FEATURES,
        postprocess_fn=_what_is_scored,
        metric_fns=[answer_metrics],
    )
