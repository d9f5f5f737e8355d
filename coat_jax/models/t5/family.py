"""T5 behind the `Family` and `ClozeFamily` interfaces, and what a T5X checkpoint's weights alone tell of it.

For PET, a word is read after the decoder has written the mask.
"""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from coat_jax.devices.layout import Params, RowLayout
from coat_jax.errors import CoatError
from coat_jax.models.cloze import CLASS_HEAD, Arrays, ClozeFamily, Query, SlotBatch, is_classifier, padded_batches
from coat_jax.models.execution import device_dtype
from coat_jax.models.family import Architecture, Batch, Family, FamilyAnswerer
from coat_jax.models.layers import Key, einsum, log_prob_of
from coat_jax.models.t5 import hf_names
from coat_jax.models.t5.config import T5Config, from_hugging_face, to_hugging_face
from coat_jax.models.t5.inference import T5Scorer, greedy_from_states, make_answerer
from coat_jax.models.t5.network import T5, apply
from coat_jax.models.t5.tokenizer import EOS, PAD, T5ClozeTokenizer, T5Tokenizer
from coat_jax.models.tensors import Places, Tensors, params_of, tensors_of
from coat_jax.storage.formats import Json
from coat_jax.text.tokenizer import Ids

_DROPOUT = 0.1
MT5_ROWS = 250_112
# By the rows of the embedding table.
PUBLIC_TOKENIZERS = {MT5_ROWS: "google/mt5-small", 32_128: "google-t5/t5-small"}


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
        config, tensors = hf_names.settled(from_hugging_face(raw, source), tensors, source)
        family = cls(config)
        return family, params_of(hf_names.places(config), family.param_shapes, tensors, source, "T5", hf_names.SHAPING)

    def to_hugging_face(self, params: Params) -> tuple[Tensors, Json]:
        return hf_names.params_to_hugging_face(self.config, params), to_hugging_face(self.config)

    def init(self, key: jax.Array) -> Mapping[str, Any]:
        tokens_BL = jnp.ones((1, 2), jnp.int32)
        return T5(self.config).init(key, tokens_BL, tokens_BL.astype(bool), tokens_BL)


class T5Family(T5Architecture, Family):
    tokenizer_class = T5Tokenizer

    def places(self) -> Places:
        return hf_names.places(self.config)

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


class T5ClozeFamily(T5Architecture, ClozeFamily):
    tokenizer_class = T5ClozeTokenizer

    @classmethod
    def from_hugging_face(cls, raw: Mapping[str, Any], tensors: Tensors, source: str) -> tuple[Self, Params]:
        if not is_classifier(raw):
            return super().from_hugging_face(raw, tensors, source)
        head = {name: tensor for name, tensor in tensors.items() if name in hf_names.CLASS_HEAD_PLACES}
        body = {name.removeprefix(hf_names.BODY_SCOPE): tensor for name, tensor in tensors.items() if name not in head}
        family, params = super().from_hugging_face({**raw, "tie_word_embeddings": True}, body, source)
        classes = len(head.get("classification_head.out_proj.bias", ()))
        shapes = {CLASS_HEAD: family.as_classifier(params, classes, np.random.default_rng(0))[1][CLASS_HEAD]}
        return family, {**params, **params_of(hf_names.CLASS_HEAD_PLACES, shapes, head, source, "T5 classifier")}

    def to_hugging_face(self, params: Params) -> tuple[Tensors, Json]:
        tensors, raw = super().to_hugging_face(params)
        if CLASS_HEAD in params:
            raw["architectures"] = [f"{self.config.model_type.upper()}ForSequenceClassification"]
            tensors = {hf_names.BODY_SCOPE + name: tensor for name, tensor in tensors.items()}
            tensors |= tensors_of(hf_names.CLASS_HEAD_PLACES, params)
        return tensors, raw

    def for_cloze(self, platform: str, dtype: str) -> Self:
        """On a CPU, its products aren't arranged to gain from bfloat16."""
        dtype = device_dtype("auto" if dtype == "fastest" else dtype, platform)
        return self.with_execution(platform=platform, dtype=dtype).with_config(dropout_rate=_DROPOUT)

    def without_word_head(self, params: Params) -> tuple[Self, Params]:
        decoder = {name: part for name, part in params["decoder"].items() if name != "logits_dense"}
        return self.with_config(tied_output=True), {**params, "decoder": decoder}

    def batches(self, queries: Sequence[Query], batch_tokens: int) -> Iterator[SlotBatch]:
        return padded_batches(queries, batch_tokens)

    def at_mask(self, cloze: Query) -> Query:
        return Query(cloze.tokens, (1,), decoded=(cloze.tokens[cloze.slots[0]], PAD))

    def at_summary(self, tokens: Ids) -> Query:
        """As in Transformers: the decoder repeats the text, and its last state is read."""
        return Query(tokens, (len(tokens) - 1,), decoded=tokens)

    def _apply(self, params: Params, method: str, *args: object, key: Key = None, stream: int = 0) -> jax.Array:
        key = None if key is None else jax.random.fold_in(key, stream)
        return apply(T5(self.config), params, method, *args, dropout_key=key)

    def states(self, params: Params, arrays: Arrays, key: Key) -> jax.Array:
        encoded_BLE = self._apply(params, "encode", arrays.tokens_BL, arrays.mask_BL, key=key)
        states_BTE = self._apply(params, "decode", encoded_BLE, arrays.mask_BL, arrays.decoded_BT, key=key, stream=1)
        return states_BTE.reshape(-1, self.config.width)[arrays.slots_S]

    def word_logits(self, params: Params, states_SE: jax.Array, words_W: jax.Array | None = None) -> jax.Array:
        if words_W is None:
            return self._apply(params, "logits", states_SE)
        if self.config.tied_output:
            table_WE = params["token_embedder"]["embedding"][words_W]
        else:
            table_WE = params["decoder"]["logits_dense"]["kernel"][:, words_W].T
        scale = self.config.width**-0.5 if self.config.scale_output else 1
        return einsum("se,we->sw", states_SE * scale, table_WE, jnp.float32)

    def label_log_probs(self, params: Params, arrays: Arrays, tokens_CK: jax.Array, key: Key) -> jax.Array:
        """Each of a label's tokens is read after the mask and those before it."""
        encoded_BLE = self._apply(params, "encode", arrays.tokens_BL, arrays.mask_BL, key=key)

        def of_label(tokens_K: jax.Array) -> jax.Array:
            decoded_BT = jnp.hstack([arrays.decoded_BT[:, :1], jnp.tile(tokens_K, (len(encoded_BLE), 1))])
            states_BTE = self._apply(params, "decode", encoded_BLE, arrays.mask_BL, decoded_BT, key=key, stream=1)
            return log_prob_of(self._apply(params, "logits", states_BTE[:, 1:]), decoded_BT[:, 1:])

        return jax.lax.map(of_label, tokens_CK).swapaxes(0, 1)


def infer_config(tensors: Mapping[str, np.ndarray], source: str) -> T5Config:
    """The architecture that the shapes imply. A gated network is taken as T5 1.1 and a plain one as T5 1.0."""
    needed = ["token_embedder/embedding", "encoder/relpos_bias/rel_embedding"]
    needed += ["encoder/layers_0/attention/out/kernel", "encoder/layers_0/mlp/wo/kernel"]
    if missing := [name for name in needed if name not in tensors]:
        raise CoatError(
            f"{source} isn't a T5 or mT5 with one set of weights a layer: it lacks {', '.join(missing)}, and has names "
            f"such as {min(tensors, default='none')}. Scanned (stacked) layers and umT5 aren't supported."
        )
    (rows, width), (heads, buckets), (inner, _), (hidden, _) = (tensors[name].shape for name in needed)
    gated, tied = "encoder/layers_0/mlp/wi_0/kernel" in tensors, "decoder/logits_dense/kernel" not in tensors

    def depth(stack: str) -> int:
        return sum(name.startswith(f"{stack}/") and name.endswith("/mlp/wo/kernel") for name in tensors)

    return T5Config(
        vocab_size=rows,
        d_model=width,
        d_ff=hidden,
        d_kv=inner // heads,
        num_heads=heads,
        num_layers=depth("encoder"),
        num_decoder_layers=depth("decoder"),
        activation="gelu_new" if gated else "relu",
        gated=gated,
        tied_output=tied,
        scale_output=tied,
        relative_buckets=buckets,
        model_type="mt5" if rows == MT5_ROWS and not tied else "t5",
    )


FAMILIES = dict.fromkeys(["t5", "mt5"], T5Family)
CLOZE_FAMILIES = dict.fromkeys(FAMILIES, T5ClozeFamily)
