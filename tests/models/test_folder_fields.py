"""Whatever a folder's fields say, we give Transformers' ids and answers, also after an export, or name the field."""

import random
import shutil

import jax
import model_folders
import numpy as np
import pytest
import support
import tokenizers
import torch_reference
from model_folders import ABSENT, add_tokens, auto_tokenizer, edit
from networks import greedy_answers

from coat_jax.errors import CoatError
from coat_jax.models.cloze import Query
from coat_jax.models.export import export_model
from coat_jax.models.loading import load_model
from coat_jax.pet.modelling.cloze import encode_plain
from coat_jax.pet.modelling.language_models import open_language_model, save_language_model
from coat_jax.pet.rows import Row

CONFIG, GENERATION = "config.json", "generation_config.json"
SETTINGS, PIPELINE = "tokenizer_config.json", "tokenizer.json"
ANSWER_TOKENS = 12
TEXTS = [
    "Input: Who lives in Oslo? Prediction: [SPAM]\nInput: Is New York far? Prediction:",
    "a[SPAM]b  [spam] <sep> New  York, cats Tomcats <extra>.",
    " The ﬁrst CAFÉ\tin Rome\x1cand Bern\xa0has ２ 猫猫 ",
    "It is very good sport: goal team",
]

ADDED = {
    "added": lambda folder: add_tokens(folder, "[SPAM]"),
    "added with a space": lambda folder: add_tokens(folder, "New York"),
    "added special": lambda folder: add_tokens(folder, "<sep>", special=True),
    "single_word": lambda folder: add_tokens(folder, tokenizers.AddedToken("cats", single_word=True)),
    "lstrip": lambda folder: add_tokens(folder, tokenizers.AddedToken("Rome", lstrip=True, rstrip=True)),
    "added line break": lambda folder: add_tokens(folder, tokenizers.AddedToken("\n", normalized=False)),
}
TOKENIZER = [
    *(("tokens", name, add) for name, add in ADDED.items()),
    (SETTINGS, "tokenizer_class", "PreTrainedTokenizerFast"),
    (SETTINGS, "split_special_tokens", True),
    (SETTINGS, "add_prefix_space", True),
    (SETTINGS, "clean_up_tokenization_spaces", True),
    (SETTINGS, "model_max_length", 5),
    (SETTINGS, "padding_side", "left"),
    (SETTINGS, "do_lower_case", True),
    (SETTINGS, "legacy", False),
    (PIPELINE, "normalizer", {"type": "Lowercase"}),
    (PIPELINE, "truncation", {"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0}),
    ("added_tokens.json", "Oslo", 239),
]
# A generation setting in `config.json` counts only where there is no generation config.
ONLY_IN_CONFIG = [(CONFIG, "repetition_penalty", 1.7), (CONFIG, "min_length", 9), (CONFIG, "num_beams", 4)]
T5_HONOURED = [
    *TOKENIZER,
    (CONFIG, "model_type", "mt5"),
    (CONFIG, "layer_norm_epsilon", 0.5),
    (CONFIG, "relative_attention_max_distance", 20),
    (CONFIG, "feed_forward_proj", "gated-swish"),
    (CONFIG, "dense_act_fn", "gelu_pytorch_tanh"),
    (CONFIG, "tie_word_embeddings", ABSENT),
    (CONFIG, "scale_decoder_outputs", True),
    (CONFIG, "torch_dtype", "bfloat16"),
    (CONFIG, "is_decoder", True),
    *ONLY_IN_CONFIG,
    (GENERATION, "repetition_penalty", 3.0),
    (GENERATION, "no_repeat_ngram_size", 2),
    (GENERATION, "min_length", 7),
    (GENERATION, "min_new_tokens", 9),
    (GENERATION, "forced_bos_token_id", 17),
    (GENERATION, "forced_eos_token_id", 1),
    (GENERATION, "exponential_decay_length_penalty", [2, 1.6]),
    (GENERATION, "suppress_tokens", list(range(3, 240, 2))),
    (GENERATION, "begin_suppress_tokens", list(range(100))),
    (GENERATION, "bad_words_ids", [[1], *([i] for i in range(5, 240, 3)), *([i, i] for i in range(240))]),
    (GENERATION, "sequence_bias", [[[1], 1.5], [[0, 9], 9.0], [[9, 11], 9.0], [[9, 11, 12], 9.0]]),
    (GENERATION, "do_sample", True),
    (GENERATION, "temperature", 0.3),
    (GENERATION, "num_beams", 3),
    (GENERATION, "length_penalty", 2.0),
    (GENERATION, "max_length", 4),
    (GENERATION, "renormalize_logits", True),
    (GENERATION, "guidance_scale", 1.0),
]
T5_REFUSED = [
    (CONFIG, "d_ff", 41),
    (CONFIG, "d_model", "wide"),
    (CONFIG, "num_heads", 0),
    (CONFIG, "num_layers", 2),
    (CONFIG, "is_gated_act", False),
    (CONFIG, "feed_forward_proj", "gated-mish"),
    (CONFIG, "dense_act_fn", "tanh"),
    (CONFIG, "relative_attention_num_buckets", 16),
    (CONFIG, "relative_attention_max_distance", 16),
    (CONFIG, "is_encoder_decoder", False),
    (CONFIG, "decoder_start_token_id", 5),
    (CONFIG, "quantization_config", {"quant_method": "bitsandbytes", "load_in_8bit": True}),
    (CONFIG, "transformers_weights", "../model.safetensors"),
    (GENERATION, "decoder_start_token_id", 5),
    (GENERATION, "eos_token_id", [1, 7]),
    (GENERATION, "eos_token_id", None),
    (GENERATION, "forced_eos_token_id", 7),
    (GENERATION, "forced_bos_token_id", 240),
    (GENERATION, "bad_words_ids", "none"),
    (GENERATION, "repetition_penalty", 0.0),
    (GENERATION, "encoder_repetition_penalty", 1.5),
    (GENERATION, "encoder_no_repeat_ngram_size", 2),
    (GENERATION, "guidance_scale", 2.0),
    (GENERATION, "penalty_alpha", 0.6),
    (GENERATION, "force_words_ids", [[7]]),
    (GENERATION, "stop_strings", ["."]),
    (GENERATION, "token_healing", True),
    (GENERATION, "watermarking_config", {"bias": 2.0}),
    (SETTINGS, "eos_token", "<extra_id_0>"),
    (SETTINGS, "tokenizer_class", "ByT5Tokenizer"),
    (SETTINGS, "fast_tokenizer_files", ["tokenizer.4.0.0.json"]),
]
ROBERTA_HONOURED = [
    *TOKENIZER,
    (CONFIG, "layer_norm_eps", ABSENT),
    (CONFIG, "num_attention_heads", 4),
    (CONFIG, "classifier_dropout", 0.3),
    (CONFIG, "chunk_size_feed_forward", 1),
    (SETTINGS, "mask_token", "[MASK]"),
    (SETTINGS, "sep_token", "[SEP]"),
    (SETTINGS, "cls_token", "[CLS]"),
]
ROBERTA_REFUSED = [
    (CONFIG, "hidden_act", "gelu_new"),
    (CONFIG, "is_decoder", True),
    (CONFIG, "add_cross_attention", True),
    (CONFIG, "position_embedding_type", "relative_key"),
    (CONFIG, "tie_word_embeddings", False),
    (CONFIG, "pad_token_id", 0),
    (CONFIG, "type_vocab_size", ABSENT),
    (CONFIG, "num_attention_heads", 5),
    (CONFIG, "num_hidden_layers", 1),
    (SETTINGS, "pad_token", "<unk>"),
    (SETTINGS, "tokenizer_class", "XLMRobertaTokenizer"),
]


def dealt(changes, hands, seed):
    """Every change is in one hand."""
    shuffled = random.Random(seed).sample(changes, len(changes))
    return [shuffled[i::hands] for i in range(hands)]


def names_of(changes):
    return ",".join(field for _, field, _ in changes)


def changed(original, folder, changes):
    shutil.copytree(original, folder)
    # Adding a token rewrites the tokenizer's files, so it comes first.
    for file, field, value in sorted(changes, key=lambda change: change[0] != "tokens"):
        if file == GENERATION and not (folder / file).exists():
            edit(folder / file, decoder_start_token_id=0, eos_token_id=1, pad_token_id=0)
        if file == "tokens":
            value(folder)
        else:
            edit(folder / file, **{field: value})
    return folder


@pytest.fixture(scope="module")
def t5_dir(tmp_path_factory):
    tensors = support.random_tensors(model_folders.T5, seed=3)
    # Some answers must end early and some repeat themselves, or the rules against either would not show.
    tensors["lm_head.weight"][1] *= 2
    return model_folders.write_t5(tmp_path_factory.mktemp("t5"), tensors)


@pytest.fixture(scope="module")
def roberta_dir(tmp_path_factory):
    return model_folders.write_roberta(tmp_path_factory.mktemp("roberta"))


def transformers_answers(folder):

    tokenizer, model = auto_tokenizer(folder), torch_reference.load(folder)
    prompts, answers = [tokenizer(text).input_ids for text in TEXTS], []
    for prompt in prompts:
        ids = torch_reference.greedy(model, prompt, ANSWER_TOKENS)
        answers.append([i for i in ids if i > 1])
    texts = [tokenizer.decode([i for i in ids if 2 < i < len(tokenizer)]).strip() for ids in answers]
    return prompts, answers, texts


@pytest.mark.torch
@pytest.mark.parametrize("changes", [*dealt(T5_HONOURED, 6, seed=1), ONLY_IN_CONFIG], ids=names_of)
def test_t5_answers_as_transformers_does(t5_dir, tmp_path, changes):
    folder = changed(t5_dir, tmp_path / "model", changes)
    model, (prompts, answers, texts) = load_model(folder), transformers_answers(folder)
    assert [model.tokenizer.encode_prompt(text) for text in TEXTS] == prompts
    ours = greedy_answers(model, [np.array(ids) for ids in prompts], ANSWER_TOKENS)
    assert [[i for i in ids if i > 1] for ids in ours] == answers
    assert list(map(model.tokenizer.decode, ours)) == texts

    exported = export_model(model, tmp_path / "exported")
    assert transformers_answers(exported) == (prompts, answers, texts)
    assert load_model(exported).identity().key == model.identity().key


def transformers_logits(folder):
    import torch
    import transformers

    tokenizer, model = auto_tokenizer(folder), transformers.AutoModelForMaskedLM.from_pretrained(folder)
    rows = [tokenizer(*texts).input_ids for texts in (*((text,) for text in TEXTS), TEXTS[2:])]
    return tokenizer.mask_token_id, rows, model(torch.tensor(rows[:1])).logits[0, 2].tolist()


@pytest.mark.torch
@pytest.mark.parametrize("changes", dealt(ROBERTA_HONOURED, 3, seed=0), ids=names_of)
def test_roberta_scores_as_transformers_does(roberta_dir, tmp_path, changes):
    folder = changed(roberta_dir, tmp_path / "model", changes)
    model, (mask, rows, logits) = open_language_model(folder).load(), transformers_logits(folder)
    assert model.tokenizer.mask == mask
    texts = (*((text,) for text in TEXTS), tuple(TEXTS[2:]))
    assert [list(encode_plain(Row("1", some), model.tokenizer, 256)) for some in texts] == rows
    (batch,) = model.family.batches([Query(tuple(rows[0]), (2,))], 128)
    ours = jax.jit(lambda p, a: model.family.word_logits(p, model.family.states(p, a, None)))(
        model.params, batch.arrays
    )
    np.testing.assert_allclose(ours[0], logits, atol=1e-4)

    save_language_model(model, tmp_path / "saved")
    assert transformers_logits(tmp_path / "saved") == (mask, rows, pytest.approx(logits, abs=1e-4))


def with_others(refused, honoured):
    """Each beside a seeded change that mustn't hide it."""
    rng, others = random.Random(0), [change for change in honoured if change[0] == CONFIG]
    return [[rng.choice(others), change] for change in refused]


@pytest.mark.parametrize("changes", with_others(T5_REFUSED, T5_HONOURED), ids=names_of)
def test_t5_refuses_the_rest_by_name(t5_dir, tmp_path_factory, changes):
    if changes[0][1] == "dense_act_fn":  # It would stand in for feed_forward_proj.
        changes = changes[1:]
    with pytest.raises(CoatError, match=changes[-1][1]):
        load_model(changed(t5_dir, tmp_path_factory.mktemp("refused") / "model", changes))


@pytest.mark.parametrize("changes", with_others(ROBERTA_REFUSED, ROBERTA_HONOURED), ids=names_of)
def test_roberta_refuses_the_rest_by_name(roberta_dir, tmp_path_factory, changes):
    with pytest.raises(CoatError, match=changes[-1][1]):
        open_language_model(changed(roberta_dir, tmp_path_factory.mktemp("refused") / "model", changes)).load()
