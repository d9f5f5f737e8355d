"""Compares published models' token ids and logits with PyTorch Transformers', on real rows in the task's patterns.

    python benchmarks/pet_parity.py [MODEL ...] [--rows 5]

Logits are compared over the whole vocabulary, at every position. It exits with 1 if an id differs, or a logit by 1e-3.
PyTorch's own gap between float32 and float64 shows how much a model magnifies rounding.
"""

import argparse
import sys
from collections.abc import Iterator, Sequence

import jax
import numpy as np
import torch
import transformers

from coat_jax.models.cloze import Query
from coat_jax.pet.modelling.cloze import Cloze, encode_plain
from coat_jax.pet.modelling.language_models import open_language_model
from coat_jax.pet.splits import Files
from coat_jax.pet.task import load_task
from coat_jax.text.tokenizer import Ids

MODELS = {
    "FacebookAI/roberta-base": "ag_news",
    "FacebookAI/xlm-roberta-base": "xstance",
    "google-bert/bert-base-uncased": "ag_news",
    "distilbert/distilbert-base-uncased": "ag_news",
    "answerdotai/ModernBERT-base": "ag_news",
}


def pytorch_logits(name: str, dtype: torch.dtype, sequences: Sequence[Ids], separator: int) -> Iterator[np.ndarray]:
    """`[L, V]` for each sequence."""
    model = transformers.AutoModelForMaskedLM.from_pretrained(name, dtype=dtype).eval().requires_grad_(False)
    for tokens in sequences:
        given = {"input_ids": torch.tensor([tokens])}
        if model.config.model_type == "bert":
            given["token_type_ids"] = (torch.arange(len(tokens))[None] > tokens.index(separator)).long()
        yield model(**given).logits[0].numpy()


def compare(name: str, task_name: str, rows_a_pattern: int) -> bool:
    task, model = load_task(task_name), open_language_model(name).load("float32")
    rows, network = Files().read(task, "test")[:1000], model.family
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    differing = sum(
        list(encode_plain(row, model.tokenizer, 256)) != tokenizer.encode(*row.texts, truncation=True, max_length=256)
        for row in rows
    )
    clozes = [Cloze(task, pair, model.tokenizer, 256) for pair in task.pairs] * rows_a_pattern
    sequences = [cloze.encode(row).tokens for cloze, row in zip(clozes, rows, strict=False)]
    theirs = list(pytorch_logits(name, torch.float32, sequences, tokenizer.sep_token_id))
    exact = pytorch_logits(name, torch.float64, sequences, tokenizer.sep_token_id)
    their_gap = max(np.abs(rounded_LV - exact_LV).max() for rounded_LV, exact_LV in zip(theirs, exact, strict=True))
    logits = jax.jit(lambda params, arrays: network.word_logits(params, network.states(params, arrays, None)))
    gaps, tokens = list[float](), list[int]()
    for batch in network.batches([Query(ids, tuple(range(len(ids)))) for ids in sequences], 2048):
        expected_SV = np.concatenate([theirs[i] for i in batch.members])
        ours_SV = np.asarray(logits(model.params, batch.arrays))[: len(expected_SV)]
        gaps += np.abs(ours_SV - expected_SV).max(axis=1).tolist()
        tokens += [token for i in batch.members for token in sequences[i]]
    at_masks = max(gap for gap, token in zip(gaps, tokens, strict=True) if token == model.tokenizer.mask)
    print(
        f"{name}: ids differ in {differing} of {len(rows)} rows of {task_name}; logits by at most {max(gaps):.2e} at "
        f"{len(gaps)} positions, {np.median(gaps):.1e} at the median one, and {at_masks:.1e} at the masks. "
        f"PyTorch's float32 is up to {their_gap:.1e} from its float64."
    )
    return differing == 0 and max(gaps) < 1e-3


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--rows", type=int, default=1, help="for each pattern")
    args = parser.parse_args()
    agreements = [compare(name, MODELS.get(name, "ag_news"), args.rows) for name in args.models]
    sys.exit(not all(agreements))
