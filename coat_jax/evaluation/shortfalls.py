"""What kept a model from the right answer, whatever it knew: references that it can't write, and answers cut short."""

import collections
import functools
import logging
from collections.abc import Sequence

from coat_jax.data import unknown_tokens
from coat_jax.data.unknown_tokens import WARN_UNKNOWN
from coat_jax.evaluation import results
from coat_jax.evaluation.results import Sample
from coat_jax.text.tokenizer import Tokenizer

logger = logging.getLogger(__name__)

CUT = "cut_answers"
SHORTFALLS = {fault: f"references {text}" for fault, text in unknown_tokens.FAULTS.items()}
SHORTFALLS[CUT] = "answers are cut at --max-target-tokens"

_PROMPTS_CHECKED = 200


def warn_of_unknown_tokens(task: str, records: Sequence[Sample], tokenizer: Tokenizer) -> None:
    ids = [i for record in records[:_PROMPTS_CHECKED] for i in tokenizer.encode(record["prompt"])]
    if (share := tokenizer.count_unknown(ids) / len(ids)) > WARN_UNKNOWN:
        logger.warning("%s: %.1f%% of the prompts' tokens are unknown to the model.", task, 100 * share)


def count_unwritable(
    task: str, records: Sequence[Sample], tokenizer: Tokenizer, max_target_tokens: int
) -> collections.Counter[str]:
    """Counts the prompts none of whose references the model can write, by the first one's fault, and warns of them."""

    def counts_as(written: str, reference: str) -> bool:
        return results.score({"metrics": records[0]["metrics"], "references": [reference]}, written) == 1

    @functools.cache
    def fault_of(reference: str) -> str | None:
        return unknown_tokens.fault_of(reference, tokenizer, max_target_tokens, counts_as)

    lost = collections.defaultdict(list)
    for references in (record["references"] for record in records):
        if (fault := fault_of(references[0])) and all(map(fault_of, references)):
            lost[fault].append(references[0])
    for fault, some in lost.items():
        logger.warning("%s: %d %s, such as %.60r.", task, len(some), SHORTFALLS[fault], some[0])
    return collections.Counter({fault: len(some) for fault, some in lost.items()})
