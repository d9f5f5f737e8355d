"""Compares published models' token ids and logits with PyTorch Transformers', on real rows in the task's patterns.

    python benchmarks/pet_parity.py [MODEL ...]

Logits are compared over the whole vocabulary, at every position. It exits with 1 if an id differs, or a logit by 1e-3.
"""

import sys

import jax
import numpy as np
import torch
import transformers

from coat_jax.models.slots import Query
from coat_jax.pet.modelling.cloze import Cloze, encode_plain
from coat_jax.pet.modelling.language_models import open_language_model
from coat_jax.pet.splits import Files
from coat_jax.pet.task import load_task

MODELS = {
    "FacebookAI/roberta-base": "ag_news",
    "FacebookAI/xlm-roberta-base": "xstance",
    "google-bert/bert-base-uncased": "ag_news",
    "distilbert/distilbert-base-uncased": "ag_news",
    "answerdotai/ModernBERT-base": "ag_news",
}


def compare(name: str, task_name: str) -> bool:
    task, model = load_task(task_name), open_language_model(name).load("float32")
    rows, network = Files().read(task, "test")[:1000], model.family
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    differing = sum(
        list(encode_plain(row, model.tokenizer, 256)) != tokenizer.encode(*row.texts, truncation=True, max_length=256)
        for row in rows
    )
    sequences = [Cloze(task, pair, model.tokenizer, 256).encode(rows[pair.id]).tokens for pair in task.pairs]
    logits = jax.jit(lambda params, arrays: network.word_logits(params, network.states(params, arrays, None)))
    theirs, gap = transformers.AutoModelForMaskedLM.from_pretrained(name).eval(), 0.0

    def inputs(tokens: tuple[int, ...]) -> dict[str, torch.Tensor]:
        given = {"input_ids": torch.tensor([tokens])}
        if theirs.config.model_type == "bert":
            given["token_type_ids"] = (torch.arange(len(tokens))[None] > tokens.index(tokenizer.sep_token_id)).long()
        return given

    for batch in network.batches([Query(tokens, tuple(range(len(tokens)))) for tokens in sequences], 2048):
        with torch.inference_mode():
            expected_SV = torch.cat([theirs(**inputs(sequences[i])).logits[0] for i in batch.members]).numpy()
        gap = max(gap, np.abs(np.asarray(logits(model.params, batch.arrays))[: len(expected_SV)] - expected_SV).max())
    print(
        f"{name}: ids differ in {differing} of {len(rows)} rows of {task_name}; "
        f"logits by at most {gap:.1e} at {sum(map(len, sequences))} positions"
    )
    return differing == 0 and gap < 1e-3


if __name__ == "__main__":
    agreements = [compare(name, MODELS.get(name, "ag_news")) for name in sys.argv[1:] or MODELS]
    sys.exit(not all(agreements))
