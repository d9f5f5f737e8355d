"""SeqIO Tasks that ask a model few-shot questions and score its answers."""

import dataclasses
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import seqio
import tensorflow as tf

from coat_jax.data.example import Source
from coat_jax.data.holdout import PassageHoldout
from coat_jax.data.store_builder import open_store
from coat_jax.evaluation.metrics import exact_match, token_f1
from coat_jax.selection import picking
from coat_jax.selection.episodes import Episodes
from coat_jax.selection.rules import Rules
from coat_jax.tasks.datasets import TEXT, TEXTS, dataset_of, to_python
from coat_jax.tasks.vocabulary import VOCABULARY

logger = logging.getLogger(__name__)

FEATURES = {name: seqio.Feature(VOCABULARY, add_eos=True) for name in ("inputs", "targets")}
# Not `append_eos_after_trim`: a prompt ends in its question, which must never be cut to make room for an EOS.
TOKENISE = (seqio.preprocessors.tokenize, seqio.preprocessors.append_eos)

# The paper evaluates with three demonstrations.
_EVALUATION = dataclasses.replace(Rules(), strategy="info", k_min=3, k_max=3)


def answer_metrics(targets: Sequence[Sequence[str]], predictions: Sequence[str]) -> dict[str, float]:
    """Exact match and token F1 from 0 to 100, as SeqIO's metrics are, and the share of answers with a sentinel."""
    pairs = list(zip(predictions, targets, strict=True))
    return {
        "exact_match": 100 * float(np.mean([exact_match(*pair) for pair in pairs])),
        "token_f1": 100 * float(np.mean([token_f1(*pair) for pair in pairs])),
        "with_sentinel": 100 * float(np.mean(["<extra_id_" in prediction for prediction in predictions])),
    }


def _references(output: str, example: Mapping[str, Any], is_target: bool = False) -> Any:
    return to_python(example["references"]) if is_target else output


def evaluation_episodes(source: Source) -> Episodes:
    """Validation samples, with three demonstrations of their concept from the training split."""
    source, model = source if "validation" in source.splits else PassageHoldout(source), VOCABULARY.files
    train, held_out = (
        open_store(source, split, model.tokenizer, model.prompt_format, allow_unknown=True)
        for split in ("train", "validation")
    )
    episodes = Episodes(held_out, _EVALUATION, pool=train)
    logger.log(logging.WARNING if any(episodes.left_out.values()) else logging.INFO, "%s", episodes.summary())
    return episodes


def register_few_shot(name: str, make_episodes: Callable[[], Episodes]) -> seqio.Task:
    """Registers a Task whose `validation` split has a prompt for each usable sample, in a fixed random order."""

    def dataset(split: str, shuffle_files: bool, seed: int | None = None) -> tf.data.Dataset:
        episodes = make_episodes()

        def rows() -> Iterator[dict[str, Any]]:
            for position in range(len(episodes.usable)):
                (episode,) = episodes.at_step(position, 1)
                record = picking.to_record(episodes, picking.pick_in_order(episodes, episode))
                yield record | {"references": episodes.samples.example(episode.sample).targets}

        return dataset_of(
            rows, {"id": TEXT, "inputs": TEXT, "targets": TEXT, "references": TEXTS, "demonstrations": TEXTS}
        )

    return seqio.TaskRegistry.add(
        name,
        source=seqio.FunctionDataSource(dataset, splits=["validation"]),
        preprocessors=TOKENISE,
        output_features=FEATURES,
        postprocess_fn=_references,
        metric_fns=[answer_metrics],
    )
