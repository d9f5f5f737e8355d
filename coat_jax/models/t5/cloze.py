"""T5 behind the `ClozeFamily` interface. A word is read after the decoder has written the mask."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from coat_jax.devices.layout import Params
from coat_jax.errors import CoatError
from coat_jax.models.cloze import CLASS_HEAD, HEAD_LAYERS, ClozeFamily, is_classifier
from coat_jax.models.execution import device_dtype
from coat_jax.models.layers import Key, log_prob_of
from coat_jax.models.products import einsum
from coat_jax.models.slots import Arrays, Query, SlotBatch, padded_batches
from coat_jax.models.t5.family import T5Architecture
from coat_jax.models.t5.network import T5, apply
from coat_jax.models.t5.tokenizer import PAD, T5ClozeTokenizer
from coat_jax.models.tensors import Tensors
from coat_jax.storage.formats import Json
from coat_jax.text.tokenizer import Ids

_DROPOUT = 0.1
# In Transformers' classifier, the names of the network's own tensors start with the first, and the head's the second.
_BODY_SCOPE, _HEAD_SCOPE = "transformer.", "classification_head"


def _take_head(tensors: Tensors, source: str) -> Params:
    """Moves a classifier's head out of Hugging Face's tensors."""
    try:
        head = {
            layer: {
                "kernel": tensors.pop(f"{_HEAD_SCOPE}.{layer}.weight").T,
                "bias": tensors.pop(f"{_HEAD_SCOPE}.{layer}.bias"),
            }
            for layer in HEAD_LAYERS
        }
    except KeyError as error:
        raise CoatError(f"{source} lacks the tensor {error.args[0]}.") from error
    return {CLASS_HEAD: jax.tree.map(lambda tensor: np.ascontiguousarray(tensor, np.float32), head)}


def _head_tensors(params: Params) -> Tensors:
    """The reverse of `_take_head`; none for a model that isn't a classifier."""
    tensors = {}
    for layer, weights in params.get(CLASS_HEAD, {}).items():
        tensors[f"{_HEAD_SCOPE}.{layer}.weight"] = np.ascontiguousarray(weights["kernel"].T)
        tensors[f"{_HEAD_SCOPE}.{layer}.bias"] = np.asarray(weights["bias"])
    return tensors


class T5ClozeFamily(T5Architecture, ClozeFamily):
    tokenizer_class = T5ClozeTokenizer

    @classmethod
    def from_hugging_face(cls, raw: Mapping[str, Any], tensors: Tensors, source: str) -> tuple[Self, Params]:
        if not is_classifier(raw):
            return super().from_hugging_face(raw, tensors, source)
        head = _take_head(tensors, source)
        body = {name.removeprefix(_BODY_SCOPE): tensor for name, tensor in tensors.items()}
        family, params = super().from_hugging_face({**raw, "tie_word_embeddings": True}, body, source)
        return family, {**params, **head}

    def to_hugging_face(self, params: Params) -> tuple[Tensors, Json]:
        tensors, raw = super().to_hugging_face(params)
        if CLASS_HEAD in params:
            raw["architectures"] = [f"{self.config.model_type.upper()}ForSequenceClassification"]
            tensors = {_BODY_SCOPE + name: tensor for name, tensor in tensors.items()}
        return tensors | _head_tensors(params), raw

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
