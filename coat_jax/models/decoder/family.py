"""Decoder-only models behind the `Family` interface."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp

from coat_jax.devices.buckets import length_bucket, round_up, target_bucket
from coat_jax.devices.layout import Params, RowLayout
from coat_jax.models.decoder import decoding, hf_names, network
from coat_jax.models.decoder.config import DecoderConfig
from coat_jax.models.decoder.scoring import DecoderScorer
from coat_jax.models.decoder.tokenizer import DecoderTokenizer
from coat_jax.models.execution import TILE
from coat_jax.models.family import Batch, Family, FamilyAnswerer, Request
from coat_jax.models.layers import Key, log_prob_of
from coat_jax.models.tensors import Places, Tensors, params_of, tensors_of
from coat_jax.storage.formats import Json
from coat_jax.text.tokenizer import Tokenizer


class DecoderFamily(Family):
    title, example = "Llama, Qwen 2, Qwen 3 or GPT-2", "HuggingFaceTB/SmolLM2-135M"
    config_class, tokenizer_class, causal = DecoderConfig, DecoderTokenizer, True
    config: DecoderConfig

    @classmethod
    def from_config(cls, raw: Mapping[str, Any], source: str) -> Self:
        return cls(hf_names.from_hugging_face(raw, source))

    @classmethod
    def from_hugging_face(cls, raw: Mapping[str, Any], tensors: Tensors, source: str) -> tuple[Self, Params]:
        config, tensors = hf_names.settled(hf_names.from_hugging_face(raw, source), tensors)
        family, kind = cls(config), f"{config.model_type} model"
        return family, params_of(family.places(), family.param_shapes, tensors, source, kind, hf_names.SHAPING)

    @classmethod
    def defaults_for(cls, tokenizer: Tokenizer) -> Json:
        """Transformers reads a tokenizer's files by the model's type, so that has to stay."""
        tokenizer = tokenizer.in_turns(None)
        assert isinstance(tokenizer, DecoderTokenizer)
        return {"vocab_size": tokenizer.size, "model_type": tokenizer.of_model_type, "end_ids": tokenizer.end_ids}

    def to_hugging_face(self, params: Params) -> tuple[Tensors, Json]:
        return tensors_of(self.places(), params), hf_names.to_hugging_face(self.config)

    def places(self) -> Places:
        return hf_names.places(self.config, self.with_config(lora=None).param_shapes)

    @property
    def inputs_first(self) -> bool:
        return self.config.is_gpt2

    @property
    def usual_dropout(self) -> float:
        return 0.1 if self.config.is_gpt2 else 0.0

    def init(self, key: jax.Array) -> Mapping[str, Any]:
        return network.CausalNetwork(self.config).init(key, jnp.ones((1, 2), jnp.int32))

    def shallow(self) -> Self:
        return self.with_config(num_layers=2)

    def ending_at(self, tokenizer: Tokenizer) -> Self:
        return self.with_config(line_ends=tokenizer.answer_ends)

    def step_lengths(self, prompt_length: int, target_length: int) -> tuple[int, int]:
        """A prompt and its target are one row, so it is their sum that has few lengths, or is whole tiles."""
        execution = self.config.execution
        if execution.on_cpu:
            short = target_bucket(target_length, 16)
            return length_bucket(prompt_length + short, per_doubling=4) - short, short
        long, short = execution.step_lengths(prompt_length, target_length)
        return round_up(long + short, TILE) - short, short

    def batch(self, requests: Sequence[Request], rows: int) -> Batch:
        for one in requests:
            self.config.check_positions(one.length, len(one.targets[0]))
        return super().batch(requests, rows)

    def log_probs(self, params: Params, batch: Batch, key: Key = None) -> jax.Array:
        """Each target is moved up to its prompt, so that all the padding comes last."""
        rows, short = batch.targets_BT.shape
        places_BT = batch.mask_BL.sum(axis=1, keepdims=True) + jnp.arange(short)
        long, multiple = batch.tokens_BL.shape[1], 1 if self.config.execution.on_cpu else TILE
        tokens_BQ = jnp.pad(batch.tokens_BL, ((0, 0), (0, round_up(long + short, multiple) - long)))
        tokens_BQ = tokens_BQ.at[jnp.arange(rows)[:, None], places_BT].set(batch.targets_BT)
        return self.log_probs_at(params, tokens_BQ, places_BT, key)

    def log_probs_at(self, params: Params, tokens_BL: jax.Array, places_BT: jax.Array, key: Key = None) -> jax.Array:
        states_BTE = network.states_at(network.read(self.config, params, tokens_BL, key=key)[0], places_BT - 1)
        targets_BT = jnp.take_along_axis(tokens_BL, places_BT, axis=1, mode="clip")
        return log_prob_of(network.logits(self.config, params, states_BTE), targets_BT)

    def states(self, params: Params, tokens_BL: jax.Array, mask_BL: jax.Array) -> jax.Array:
        return network.read(self.config, params, tokens_BL)[0]

    def greedy(self, params: Params, tokens_BL: jax.Array, mask_BL: jax.Array, max_tokens: int) -> Batch:
        answers_BT = decoding.greedy(self.config, params, tokens_BL, mask_BL, max_tokens)
        ends_BT = decoding.is_end(self.config, answers_BT)
        return Batch(tokens_BL, mask_BL, answers_BT, (jnp.cumsum(ends_BT, axis=1) == ends_BT) & mask_BL[:, :1])

    def scorer(self, layout: RowLayout, memory_mb: int) -> DecoderScorer:
        return DecoderScorer(self.config, layout, memory_mb)

    def answerer(self, layout: RowLayout, max_tokens: int, batch_size: int) -> FamilyAnswerer:
        return decoding.DecoderAnswerer(self.config, layout, max_tokens, batch_size)

    def flops(self, prompt_tokens: float, target_tokens: float) -> float:
        config, tokens = self.config, prompt_tokens + target_tokens
        inner, keys = config.num_heads * config.d_kv, config.num_kv_heads * config.d_kv
        mlp = (2 if config.is_gpt2 else 3) * config.d_model * config.d_ff
        # A token attends to half of the others on average, in two products.
        layer = 2 * config.d_model * (inner + keys) + mlp + tokens * inner
        return 2 * (tokens * config.num_layers * layer + target_tokens * config.d_model * config.vocab_size)
