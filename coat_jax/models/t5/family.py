"""T5 behind the `Family` interface."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp

from coat_jax.devices.buckets import length_bucket, pad_rows, real_mask, round_up, target_bucket
from coat_jax.devices.layout import Params, RowLayout
from coat_jax.models.family import Architecture, Batch, Family, FamilyAnswerer, Request
from coat_jax.models.layers import Key, log_prob_of
from coat_jax.models.lora import Place
from coat_jax.models.t5 import hf_names, kernels
from coat_jax.models.t5.config import T5Config, from_hugging_face, to_hugging_face
from coat_jax.models.t5.decoding import greedy_from_states, make_answerer
from coat_jax.models.t5.network import T5, apply, init_variables
from coat_jax.models.t5.scoring import T5Scorer
from coat_jax.models.t5.tokenizer import EOS, T5Tokenizer
from coat_jax.models.tensors import Tensors
from coat_jax.storage.formats import Json


class T5Architecture(Architecture):
    title, example, config_class = "T5 or mT5", "google/flan-t5-small", T5Config
    config: T5Config

    @classmethod
    def from_config(cls, raw: Mapping[str, Any], source: str) -> Self:
        config = from_hugging_face(raw, source)
        # Transformers 5 calls every output layer tied, but only T5 1.0's is, and that has no gates.
        return cls(dataclasses.replace(config, tied_output=config.tied_output and not config.gated))

    @classmethod
    def from_hugging_face(cls, raw: Mapping[str, Any], tensors: Tensors, source: str) -> tuple[Self, Params]:
        config, params = hf_names.params_from_hugging_face(from_hugging_face(raw, source), tensors, source)
        return cls(config), params

    def to_hugging_face(self, params: Params) -> tuple[Tensors, Json]:
        return hf_names.params_to_hugging_face(self.config, params), to_hugging_face(self.config)

    def init(self, key: jax.Array) -> Mapping[str, Any]:
        return init_variables(self.config, key)


class T5Family(T5Architecture, Family):
    tokenizer_class = T5Tokenizer

    def for_training(self, dtype: str, dropout_rate: float, remat: bool) -> Self:
        """`remat` saves memory within attention too."""
        return super().for_training(dtype, dropout_rate, remat).with_config(attention="blocks" if remat else "whole")

    def tuned_for(self, platform: str) -> Self:
        tuned = super().tuned_for(platform)
        return tuned.with_config(attention="heads") if platform == "cpu" and not self.config.remat else tuned

    def matrices(self) -> dict[str, Place]:
        return hf_names.matrices(self.config)

    def shallow(self) -> Self:
        return self.with_config(num_layers=2, num_decoder_layers=2)

    def attention_errors(self, platform: str) -> dict[str, float]:
        scoring = kernels.wanted_config(self.config, platform, "auto")
        training = self.for_training(scoring.dtype, dropout_rate=0.0, remat=True).config
        # At 640 tokens, each path that takes its queries in blocks has several.
        return {config.attention: kernels.fused_error(config, 640) for config in (training, scoring)}

    def for_inference(self, platform: str, dtype: str | None = None) -> Self:
        return type(self)(self.config.for_inference(platform, dtype))

    def batch(self, requests: Sequence[Request], rows: int) -> Batch:
        prompts, targets = [one.prompt for one in requests], [one.targets[0] for one in requests]
        long, short = max(map(len, prompts)), max(map(len, targets))
        # A step takes far longer to compile than the scorer and far less of the run, so it has fewer buckets.
        if self.config.fine_padding:
            long, short = round_up(length_bucket(long, per_doubling=4, shortest=96), 32), target_bucket(short, 8)
        else:
            long, short = length_bucket(long, per_doubling=2), target_bucket(short, 16)
        prompts_BL, targets_BT = pad_rows(prompts, rows, long), pad_rows(targets, rows, short)
        return Batch(prompts_BL, real_mask(prompts, rows, long), targets_BT, real_mask(targets, rows, short))

    def log_probs(self, params: Params, batch: Batch, key: Key = None) -> jax.Array:
        inputs = batch.tokens_BL, batch.mask_BL, batch.targets_BT
        return log_prob_of(apply(T5(self.config), params, "__call__", *inputs, dropout_key=key), batch.targets_BT)

    def states(self, params: Params, tokens_BL: jax.Array, mask_BL: jax.Array) -> jax.Array:
        return apply(T5(self.config), params, "encode", tokens_BL, mask_BL)

    def greedy(self, params: Params, tokens_BL: jax.Array, mask_BL: jax.Array, max_tokens: int) -> Batch:
        answers_BT = greedy_from_states(
            T5(self.config), params, self.states(params, tokens_BL, mask_BL), mask_BL, max_tokens
        )
        ends_BT = answers_BT == EOS
        return Batch(tokens_BL, mask_BL, answers_BT, (jnp.cumsum(ends_BT, axis=1) == ends_BT) & mask_BL[:, :1])

    def scorer(self, layout: RowLayout, memory_mb: int) -> T5Scorer:
        return T5Scorer(self.config, layout, memory_mb)

    def answerer(self, layout: RowLayout, max_tokens: int, batch_size: int) -> FamilyAnswerer:
        return make_answerer(self.config, layout, max_tokens, batch_size)

    def flops(self, prompt_tokens: float, target_tokens: float) -> float:
        config = self.config
        width, inner = config.d_model, config.num_heads * config.d_kv
        mlp = (3 if config.gated else 2) * width * config.d_ff
        encoder = config.num_layers * (4 * width * inner + mlp + 2 * prompt_tokens * inner)
        attended = 2 * target_tokens * inner + 2 * prompt_tokens * config.num_heads * width
        decoder = config.num_decoder_layers * (8 * width * inner + mlp + attended) + width * config.vocab_size
        return 2 * (prompt_tokens * encoder + target_tokens * decoder)
