"""Tiny models, a task and its rows for the PET tests, made without the code under test.

Run as a script, it writes `reference/pet_pytorch.json` with PyTorch Transformers.
"""

import functools
import io
import json
import random
import tempfile
from pathlib import Path

import numpy as np
import safetensors.numpy
import sentencepiece
import support
import tokenizers
import yaml

REFERENCE = Path(__file__).parent / "reference" / "pet_pytorch.json"

# All sizes differ, so that a transposed or swapped tensor can't pass. Dropout would take long to compile.
ROBERTA = {"model_type": "roberta", "vocab_size": 400, "hidden_size": 24, "intermediate_size": 40}
ROBERTA |= {"num_attention_heads": 2, "num_hidden_layers": 3, "max_position_embeddings": 258, "type_vocab_size": 1}
ROBERTA |= {"layer_norm_eps": 1e-5, "pad_token_id": 1, "hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
SENTINELS = 8

TOPICS = {"sport": ["goal", "team", "coach"], "food": ["soup", "bread", "salt"], "art": ["paint", "song", "poem"]}
TASK = {
    "patterns": ["{mask}: {text}", "{text} || It is {mask}."],
    "verbalizers": [{"sport": "sport", "food": "food", "art": "art"}],
    "group": "language",
}
# Two of the labels begin with the same token.
LONG_WORDS = {"sport": "very good sport", "food": "very food", "art": "art"}
_CORPUS = [f" It is very good {topic} . : {' '.join(words)} the a" for topic, words in TOPICS.items()] * 20


def topic_rows(count, seed=0, for_tests=False):
    """Those `for_tests` begin with a word that no other row does, so they are no copies."""
    rng, rows = random.Random(seed), []
    for i in range(count):
        topic = list(TOPICS)[i % 3]
        words = [*["the"] * for_tests, *rng.sample(TOPICS[topic], 3), *rng.choices(["the", "a"], k=rng.randrange(3))]
        rows.append({"text": " ".join(words), "label": topic, "language": ["de", "fr"][i % 2]})
    return rows


def write_task(path, **changes):
    path.write_text(yaml.safe_dump(TASK | changes, sort_keys=False, allow_unicode=True), encoding="utf-8")
    return path


@functools.cache
def tokenizer_json():
    fast = tokenizers.ByteLevelBPETokenizer()
    specials = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    corpus = _CORPUS + [word for words in TOPICS.values() for word in words] * 20
    fast.train_from_iterator(corpus, vocab_size=400, special_tokens=specials, show_progress=False)
    fast.post_processor = tokenizers.processors.RobertaProcessing(("</s>", 2), ("<s>", 0), add_prefix_space=False)
    return fast.to_str()


def roberta_tensors(config=ROBERTA):
    rng, tensors = np.random.RandomState(0), {}
    width, hidden = config["hidden_size"], config["intermediate_size"]

    def add(name, *shape, mean=0.0, scale=None, bias=True):
        tensors[f"{name}.weight"] = rng.normal(mean, scale or shape[-1] ** -0.5, shape).astype(np.float32)
        if bias:
            tensors[f"{name}.bias"] = rng.normal(0, 0.1, shape[0]).astype(np.float32)

    add("roberta.embeddings.word_embeddings", config["vocab_size"], width, bias=False)
    add("roberta.embeddings.position_embeddings", config["max_position_embeddings"], width, scale=0.05, bias=False)
    add("roberta.embeddings.token_type_embeddings", 1, width, scale=0.05, bias=False)
    norms = ["roberta.embeddings.LayerNorm", "lm_head.layer_norm"]
    for layer in (f"roberta.encoder.layer.{i}" for i in range(config["num_hidden_layers"])):
        for name in ("self.query", "self.key", "self.value", "output.dense"):
            add(f"{layer}.attention.{name}", width, width)
        add(f"{layer}.intermediate.dense", hidden, width)
        add(f"{layer}.output.dense", width, hidden)
        norms += [f"{layer}.attention.output.LayerNorm", f"{layer}.output.LayerNorm"]
    for name in norms:
        add(name, width, mean=1.0, scale=0.1)
    add("lm_head.dense", width, width)
    return tensors | {"lm_head.bias": rng.normal(0, 0.1, config["vocab_size"]).astype(np.float32)}


def write_roberta(folder, tensors=None, **changes):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(ROBERTA | changes))
    (folder / "tokenizer.json").write_text(tokenizer_json(), encoding="utf-8")
    safetensors.numpy.save_file(tensors or roberta_tensors(), folder / "model.safetensors", metadata={"format": "pt"})
    return folder


@functools.cache
def mt5_spiece():
    """Like mT5's, the file holds its own sentinels, the first of them last."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(_CORPUS),
        model_writer=model,
        vocab_size=100,
        hard_vocab_limit=False,
        user_defined_symbols=[
            *(f"▁{topic}" for topic in TOPICS),
            *(f"▁<extra_id_{n}>" for n in range(SENTINELS)[::-1]),
        ],
        **{"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1, "num_threads": 1, "minloglevel": 2},
    )
    return model.getvalue()


def write_t5(folder, config=support.MT5):
    support.write_model(folder, config | {"num_layers": 1})
    (folder / "spiece.model").write_bytes(mt5_spiece())
    return folder


def reference_sequences():
    rng = np.random.RandomState(1)
    return [(0, *rng.randint(5, ROBERTA["vocab_size"], length).tolist(), 2) for length in (3, 40, 17, 100, 9, 61)]


def _write_reference():
    import torch
    import transformers

    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        model = transformers.AutoModelForMaskedLM.from_pretrained(write_roberta(Path(folder))).eval()
        logits = [model(torch.tensor([tokens])).logits[0, 2, ::50].tolist() for tokens in reference_sequences()]
    REFERENCE.write_text(json.dumps({"every_50th_logit_at_position_2": np.round(logits, 6).tolist()}) + "\n")


if __name__ == "__main__":
    _write_reference()
