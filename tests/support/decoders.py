"""Small decoder-only models as Transformers saves them, made without the code under test, and PyTorch's results."""

import functools
import json

import numpy as np
import safetensors.numpy
import support
import tokenizers
from tokenizers import decoders, models, pre_tokenizers, processors, trainers

PUBLIC = ("HuggingFaceTB/SmolLM2-135M", "openai-community/gpt2")
END = "<|endoftext|>"
_ROTARY = {"vocab_size": 420, "hidden_size": 24, "intermediate_size": 40, "num_hidden_layers": 2, "eos_token_id": 0}
_ROTARY |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 512, "bos_token_id": 0}
_LLAMA_3_ROPE = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
CONFIGS = {
    "llama": _ROTARY
    | {"model_type": "llama", "rope_theta": 500.0, "tie_word_embeddings": False}
    | {"rope_scaling": _LLAMA_3_ROPE | {"original_max_position_embeddings": 128}},
    "qwen2": _ROTARY | {"model_type": "qwen2", "tie_word_embeddings": True, "sliding_window": 4},
    "qwen3": _ROTARY
    | {"model_type": "qwen3", "head_dim": 10, "rope_parameters": {"rope_type": "default", "rope_theta": 90.0}},
    "gpt2": {"model_type": "gpt2", "vocab_size": 420, "n_embd": 24, "n_head": 3, "n_layer": 2, "n_positions": 160}
    | {"bos_token_id": 0, "eos_token_id": 0, "resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0},
}


def _corpus():
    rows = support.qa_rows(200)
    lines = [f"Input: {row['question']} Context: {row['context']} Prediction: {row['answer']}\n" for row in rows]
    return [*lines, *["It is far.\n", "far \n"] * 50]


@functools.cache
def byte_level(starts):
    """Id 0 is the end token, and with `starts` the start token too. It has merges of line breaks and white space."""
    tokenizer = tokenizers.Tokenizer(models.BPE())
    words = pre_tokenizers.Split(tokenizers.Regex(r" ?\w+| ?[^\s\w]+\n*|\s+"), "isolated")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([words, pre_tokenizers.ByteLevel(False, use_regex=False)])
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=410, special_tokens=[END], initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(_corpus(), trainer)
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
    if starts:
        tokenizer.post_processor = processors.TemplateProcessing(f"{END} $A", f"{END} $A $B", [(END, 0)])
    return tokenizer.to_str()


@functools.cache
def like_llama_2():
    """SentencePiece's conventions: a space is added at a text's start, and a line break is a byte's token."""
    tokenizer = tokenizers.Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    trainer = trainers.BpeTrainer(vocab_size=150, show_progress=False)
    tokenizer.train_from_iterator([line.strip() for line in _corpus()], trainer)
    learnt = json.loads(tokenizer.to_str())["model"]
    pieces = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *learnt["vocab"]]
    vocabulary, merges = {piece: i for i, piece in enumerate(pieces)}, list(map(tuple, learnt["merges"]))
    tokenizer = tokenizers.Tokenizer(models.BPE(vocabulary, merges, byte_fallback=True))
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", "<s> $A <s> $B", [("<s>", 1)])
    return tokenizer.to_str()


def random_tensors(config, seed=0):
    """Large enough that positions and demonstrations matter."""
    rng, tensors, kind = np.random.RandomState(seed), {}, config["model_type"]

    def add(name, *shape, scale=None, mean=0.0, bias=None):
        tensors[f"{name}.weight"] = rng.normal(mean, scale or 1.5 * shape[-1] ** -0.5, shape).astype(np.float32)
        if bias:
            tensors[f"{name}.bias"] = rng.normal(0, 0.3, bias).astype(np.float32)

    if kind == "gpt2":
        width, hidden = config["n_embd"], config.get("n_inner") or 4 * config["n_embd"]
        add("transformer.wte", config["vocab_size"], width)
        add("transformer.wpe", config["n_positions"], width)
        add("transformer.ln_f", width, scale=0.1, mean=1.0, bias=width)
        for layer in (f"transformer.h.{i}" for i in range(config["n_layer"])):
            for name in ("ln_1", "ln_2"):
                add(f"{layer}.{name}", width, scale=0.1, mean=1.0, bias=width)
            sizes = {"attn.c_attn": (width, 3 * width), "attn.c_proj": (width, width)}
            for name, shape in (sizes | {"mlp.c_fc": (width, hidden), "mlp.c_proj": (hidden, width)}).items():
                add(f"{layer}.{name}", *shape, scale=1.5 * shape[0] ** -0.5, bias=shape[1])
        return tensors
    width, hidden = config["hidden_size"], config["intermediate_size"]
    size = config.get("head_dim", width // config["num_attention_heads"])
    inner, keys = size * config["num_attention_heads"], size * config["num_key_value_heads"]
    add("model.embed_tokens", config["vocab_size"], width)
    add("model.norm", width, scale=0.1, mean=1.0)
    if not config.get("tie_word_embeddings"):
        add("lm_head", config["vocab_size"], width)
    for layer in (f"model.layers.{i}" for i in range(config["num_hidden_layers"])):
        for name in ("input_layernorm", "post_attention_layernorm"):
            add(f"{layer}.{name}", width, scale=0.1, mean=1.0)
        for name, shape in {"q": (inner, width), "k": (keys, width), "v": (keys, width), "o": (width, inner)}.items():
            biased = name != "o" if kind == "qwen2" else config.get("attention_bias")
            add(f"{layer}.self_attn.{name}_proj", *shape, bias=biased and shape[0])
        for name in ("q", "k") if kind == "qwen3" else ():
            add(f"{layer}.self_attn.{name}_norm", size, scale=0.2, mean=1.0)
        for name, shape in {"gate": (hidden, width), "up": (hidden, width), "down": (width, hidden)}.items():
            add(f"{layer}.mlp.{name}_proj", *shape, bias=config.get("mlp_bias") and shape[0])
    return tensors


def write(folder, kind, tensors=None, **changes):
    built_as = "GPT2LMHeadModel" if kind == "gpt2" else f"{kind.capitalize()}ForCausalLM"
    config = CONFIGS[kind] | {"architectures": [built_as]} | changes
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_text(byte_level(starts=kind == "llama"), encoding="utf-8")
    named = {"llama": "PreTrainedTokenizerFast", "gpt2": "GPT2Tokenizer"}.get(kind, "Qwen2Tokenizer")
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": named, "eos_token": END}))
    safetensors.numpy.save_file(tensors or random_tensors(config), folder / "model.safetensors", {"format": "pt"})
    return folder


def write_llama_2(folder):
    write(folder, "llama", bos_token_id=1, eos_token_id=2)
    (folder / "tokenizer.json").write_text(like_llama_2(), encoding="utf-8")
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "LlamaTokenizer", "legacy": False}))
    return folder


def pairs():
    """Prompts of one and of two blocks of queries, with the id 0 among them, and targets of very different lengths."""
    rng, lengths = np.random.RandomState(1), [(1, 1), (40, 2), (141, 9), (97, 30)]
    return [tuple(np.append(rng.randint(0, 400, n - 1), 0).astype(np.int32) for n in pair) for pair in lengths]


def load(folder):
    import torch
    import transformers

    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()


def target_log_probs(model, prompt, target):
    """A tensor `[T]`, from the whole prompt and target."""
    import torch

    ids = torch.tensor([*prompt, *target]).long()
    table = model(input_ids=ids[None]).logits[0, len(prompt) - 1 : -1].log_softmax(-1)
    return table[torch.arange(len(target)), ids[len(prompt) :]]


def greedy_answer(model, tokenizer, prompt, max_tokens):
    """The first line of what Transformers writes."""
    ids = tokenizer(prompt, return_tensors="pt").input_ids
    whole = model.generate(ids, attention_mask=ids * 0 + 1, max_new_tokens=max_tokens, do_sample=False)
    ends = np.atleast_1d(model.generation_config.eos_token_id).tolist()
    return tokenizer.decode([i for i in whole[0, ids.shape[1] :].tolist() if i not in ends]).split("\n")[0].strip()


def prompts(count=5, shown=3):
    """Few-shot prompts with the same demonstrations, and one that has none."""
    rows = support.qa_rows(count + shown)
    lines = [f"Input: {row['question']} Context: {row['context']} Prediction:" for row in rows]
    start = "".join(f"{line} {row['answer']}\n" for line, row in zip(lines[:shown], rows, strict=False))
    return [*(start + line for line in lines[shown + 1 :]), lines[shown]]


# Two kinds of chat template. Qwen 3's gives only the last answer a block of thoughts. Llama 3's begins with the start
# token and a dated system turn, and trims each text.
_QWEN_3_TURNS = """\
{%- for turn in messages %}{{ '<|im_start|>' ~ turn.role ~ '\\n' }}
{%- if turn.role == 'assistant' and loop.last %}{{ '<think>\\n\\n</think>\\n\\n' }}{% endif %}
{{- turn.content ~ '<|im_end|>\\n' }}{% endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}
{%- if enable_thinking is false %}{{ '<think>\\n\\n</think>\\n\\n' }}{% endif %}{% endif %}"""
_LLAMA_3_TURNS = """\
{%- macro head(role) %}{{ '<|start_header_id|>' ~ role ~ '<|end_header_id|>\\n\\n' }}{% endmacro %}
{{- bos_token ~ head('system') ~ 'Today: ' ~ strftime_now('%Y') ~ '\\n\\n' }}
{%- if messages[0].role == 'system' %}{{ messages[0].content | trim }}{% endif %}{{ '<|eot_id|>' }}
{%- for turn in messages if turn.role != 'system' %}{{ head(turn.role) ~ turn.content | trim ~ '<|eot_id|>' }}
{%- endfor %}{% if add_generation_prompt %}{{ head('assistant') }}{% endif %}"""


def write_chat(folder, kind, template=None):
    """A "qwen3" or a "llama" with its kind of chat template, whose last control token ends an answer."""
    write(folder, kind)
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    controls = ["<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"]
    controls = controls if kind == "llama" else ["<|im_start|>", "<|im_end|>"]
    tokenizer.add_special_tokens(controls)
    tokenizer.add_tokens(["<think>", "</think>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = json.loads((folder / "tokenizer_config.json").read_text()) | {"eos_token": controls[-1]}
    settings |= {"pad_token": END} | ({"bos_token": END} if kind == "llama" else {})
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    (folder / "chat_template.jinja").write_text(template or (_LLAMA_3_TURNS if kind == "llama" else _QWEN_3_TURNS))
    return folder


def chat_ids(tokenizer, messages):
    """Transformers' ids of the prompt, and of the last message up to the token that ends its turn."""

    def ids(some, **more):
        return tokenizer.apply_chat_template(some, enable_thinking=False, return_dict=False, **more)

    prompt, whole = ids(messages[:-1], add_generation_prompt=True), ids(messages)
    assert whole[: len(prompt)] == prompt
    return prompt, whole[len(prompt) : whole.index(tokenizer.eos_token_id, len(prompt)) + 1]
