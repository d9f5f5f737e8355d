"""T5 behind the `Family` interface."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp

from coat_jax.devices.layout import Params, RowLayout
from coat_jax.models.family import Architecture, Batch, Family, FamilyAnswerer
from coat_jax.models.layers import Key, log_prob_of
from coat_jax.models.lora import Place
from coat_jax.models.t5 import hf_names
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

    def matrices(self) -> dict[str, Place]:
        return hf_names.matrices(self.config)

    def shallow(self) -> Self:
        return self.with_config(num_layers=2, num_decoder_layers=2)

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
