"""Decoder-only models against PyTorch Transformers, in float32."""

import decoders
import jax
import numpy as np
import pytest
import support
from model_folders import auto_tokenizer, edit

from coat_jax.devices.layout import PmapLayout
from coat_jax.errors import CoatError
from coat_jax.inference.prediction import answer
from coat_jax.inference.scoring import Scorer
from coat_jax.models.export import export_model
from coat_jax.models.families import KNOWN_MODELS
from coat_jax.models.family import Request
from coat_jax.models.loading import load_model

pytestmark = pytest.mark.torch

ONE_DEVICE = PmapLayout(tuple(jax.devices()[:1]))


def assert_same_scores(model, folder, pairs, tolerance=1e-4):
    requests = [Request(prompt[:40], prompt[40:], (target,)) for prompt, target in pairs]
    ours, theirs = Scorer(model.family, ONE_DEVICE).log_probs(model.params, requests), decoders.load(folder)
    for got, pair in zip(ours, pairs, strict=True):
        np.testing.assert_allclose(got, decoders.target_log_probs(theirs, *pair).detach(), atol=tolerance, rtol=0)


def their_answers(folder, prompts, max_tokens=10):
    theirs, tokenizer = decoders.load(folder), auto_tokenizer(folder)
    return [decoders.greedy_answer(theirs, tokenizer, prompt, max_tokens) for prompt in prompts]


@pytest.mark.parametrize("kind", decoders.CONFIGS)
def test_scores_answers_and_the_export(kind, tmp_path):
    folder = decoders.write(tmp_path / "model", kind)
    model, prompts = load_model(folder), decoders.prompts()
    assert_same_scores(model, folder, decoders.pairs())
    expected = their_answers(folder, prompts)
    assert len(set(expected)) > 1
    assert list(answer(model, prompts, max_target_tokens=10)) == expected

    exported = export_model(model, tmp_path / "export")
    assert_same_scores(model, exported, decoders.pairs())
    assert their_answers(exported, prompts) == expected
    assert load_model(exported).config == model.config


@pytest.mark.pretrained
@pytest.mark.parametrize("name", decoders.PUBLIC)
def test_public_models(name):
    model, tokenizer, prompts = support.pretrained(name).load(), auto_tokenizer(name), decoders.prompts(3)
    target = np.array(tokenizer(" in Oslo\n").input_ids)
    assert_same_scores(model, name, [(np.array(tokenizer(prompt).input_ids), target) for prompt in prompts], 1e-3)
    assert list(answer(model, prompts, max_target_tokens=8, layout=ONE_DEVICE)) == their_answers(name, prompts, 8)
    if name in KNOWN_MODELS:
        assert KNOWN_MODELS[name].config == model.family.with_config(start_id=None, end_ids=()).config


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("llama", {"attention_bias": True, "mlp_bias": True, "hidden_act": "gelu_pytorch_tanh", "head_dim": 8}),
        ("llama", {"rope_scaling": {"type": "linear", "factor": 4.0}, "rms_norm_eps": 0.1, "num_key_value_heads": 1}),
        ("qwen3", {"attention_bias": True, "use_sliding_window": True, "max_window_layers": 2, "sliding_window": 4}),
        ("gpt2", {"n_inner": 10, "activation_function": "relu", "layer_norm_epsilon": 0.1}),
    ],
)
def test_a_config_s_options_are_honoured_and_exported(kind, changes, tmp_path):
    model = load_model(decoders.write(tmp_path / "model", kind, **changes))
    for folder in (tmp_path / "model", export_model(model, tmp_path / "export")):
        assert_same_scores(model, folder, decoders.pairs()[1:2])


@pytest.mark.parametrize(
    ("kind", "changes", "named"),
    [
        ("llama", {"rope_scaling": {"rope_type": "yarn", "factor": 4.0}}, "rope_scaling of rope_type 'yarn'"),
        ("llama", {"rope_scaling": {"rope_type": "dynamic", "factor": 2.0}}, "rope_scaling"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("llama", {"sliding_window": 8}, "sliding_window"),
        ("llama", {"is_causal": False}, "is_causal"),
        ("llama", {"hidden_act": "tanh"}, "hidden_act"),
        ("llama", {"num_key_value_heads": 3}, "num_key_value_heads"),
        ("llama", {"num_hidden_layers": 3}, "num_hidden_layers"),
        ("llama", {"attention_bias": True}, "attention_bias"),
        ("llama", {"model_type": "mistral"}, "model_type 'mistral'"),
        ("qwen2", {"use_sliding_window": True, "max_window_layers": 1}, "use_sliding_window"),
        ("qwen2", {"tie_word_embeddings": False}, "tie_word_embeddings"),
        ("qwen2", {"quantization_config": {"quant_method": "awq"}}, "quantization_config"),
        ("gpt2", {"scale_attn_weights": False}, "scale_attn_weights"),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx"),
        ("gpt2", {"add_cross_attention": True}, "add_cross_attention"),
        ("gpt2", {"n_positions": 100}, "n_positions"),
        ("gpt2", {"min_length": 30}, "min_length"),
    ],
)
def test_anything_else_is_refused_by_name(kind, changes, named, tmp_path):
    edit(decoders.write(tmp_path, kind) / "config.json", **changes)
    with pytest.raises(CoatError, match=named):
        load_model(tmp_path)


def test_generation_settings_count_the_prompt_as_transformers_does(tmp_path):
    folder, prompts = decoders.write(tmp_path, "qwen2"), decoders.prompts()
    tokenizer, plain = auto_tokenizer(folder), their_answers(folder, prompts)
    first, second = tokenizer(plain[0]).input_ids[-1], tokenizer(plain[-1]).input_ids[-1]
    settings = {"repetition_penalty": 1.8, "no_repeat_ngram_size": 2, "suppress_tokens": [first], "do_sample": True}
    edit(folder / "generation_config.json", **settings, eos_token_id=[0, second])
    expected = their_answers(folder, prompts)
    assert expected != plain
    assert list(answer(load_model(folder), prompts, max_target_tokens=10, penalties=True)) == expected
    unasked = list(answer(load_model(folder), prompts, max_target_tokens=10))
    edit(folder / "generation_config.json", repetition_penalty=1.0, no_repeat_ngram_size=0)
    assert unasked == their_answers(folder, prompts) != expected


def test_a_body_without_its_head_and_with_old_buffers_loads(tmp_path):
    tensors = decoders.random_tensors(decoders.CONFIGS["gpt2"])
    bare = {name.removeprefix("transformer."): t for name, t in tensors.items()} | {"h.0.attn.bias": np.ones(3, "f")}
    whole, body = decoders.write(tmp_path / "whole", "gpt2"), decoders.write(tmp_path / "body", "gpt2", bare)
    assert load_model(body).identity().key == load_model(whole).identity().key


def test_a_head_that_differs_from_tied_embeddings_is_kept(tmp_path):
    edit(decoders.write(tmp_path, "llama") / "config.json", tie_word_embeddings=True)
    assert_same_scores(load_model(tmp_path), tmp_path, decoders.pairs()[1:2])


def test_a_classifier_is_refused(tmp_path):
    tensors = decoders.random_tensors(decoders.CONFIGS["qwen2"]) | {"score.weight": np.ones((2, 24), "f")}
    with pytest.raises(CoatError, match=r"no place for .*score\.weight"):
        load_model(decoders.write(tmp_path, "qwen2", tensors))


def test_the_recipe_s_large_model_has_its_published_size():
    assert round(KNOWN_MODELS["Qwen/Qwen2.5-1.5B"].parameter_count / 1e9, 2) == 1.54
