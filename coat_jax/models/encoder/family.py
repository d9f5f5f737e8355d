"""RoBERTa behind the `ClozeFamily` interface."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp

from coat_jax.devices.layout import Params
from coat_jax.models.cloze import CLASS_HEAD, ClozeFamily, head_tensors, is_classifier, take_head
from coat_jax.models.config import device_dtype
from coat_jax.models.encoder import hf_names
from coat_jax.models.encoder.network import RobertaConfig, RobertaEncoder, WordHead
from coat_jax.models.encoder.tokenizer import RobertaTokenizer
from coat_jax.models.layers import Key, dropout_rngs
from coat_jax.models.slots import Arrays, Query, SlotBatch, packed_batches
from coat_jax.models.tensors import Tensors
from coat_jax.storage.formats import Json
from coat_jax.storage.identity import first_spelling
from coat_jax.text.tokenizer import Ids, Tokenizer

_HEAD_SCOPE = "classifier"


def _cpu_has_bfloat16() -> bool:
    info = Path("/proc/cpuinfo")
    return info.exists() and "avx512_bf16" in info.read_text()


class RobertaFamily(ClozeFamily):
    """Its weights are `encoder`, and `word_head` or a classifier's head."""

    title, example = "RoBERTa, XLM-R", "FacebookAI/roberta-base"
    config_class, tokenizer_class = RobertaConfig, RobertaTokenizer
    config: RobertaConfig

    @classmethod
    def from_config(cls, raw: Mapping[str, Any], source: str) -> Self:
        return cls(hf_names.config_from_hugging_face(raw, source))

    @classmethod
    def from_hugging_face(cls, raw: Mapping[str, Any], tensors: Tensors, source: str) -> tuple[Self, Params]:
        family = cls.from_config(raw, source)
        head = take_head(tensors, _HEAD_SCOPE, source) if is_classifier(raw) else {}
        shapes = family.without_word_head(family.param_shapes)[1] if head else family.param_shapes
        return family, {**hf_names.params_from_hugging_face(family.config, shapes, tensors, source), **head}

    def to_hugging_face(self, params: Params) -> tuple[Tensors, Json]:
        body = {name: part for name, part in params.items() if name != CLASS_HEAD}
        tensors = hf_names.params_to_hugging_face(self.config, body) | head_tensors(params, _HEAD_SCOPE)
        head = "SequenceClassification" if CLASS_HEAD in params else "MaskedLM"
        return tensors, hf_names.config_to_hugging_face(self.config, head)

    def init(self, key: jax.Array) -> Mapping[str, Any]:
        tokens_BL = jnp.ones((1, 2), jnp.int32)
        encoder = RobertaEncoder(self.config).init(key, tokens_BL, tokens_BL, tokens_BL, tokens_BL[0])["params"]
        table_VE = encoder["words"]["embedding"]
        word_head = WordHead(self.config).init(key, table_VE[:1], table_VE)["params"]
        return {"params": {"encoder": encoder, "word_head": word_head}}

    def first_description(self, tokenizer: Tokenizer) -> bytes:
        network = f"RobertaNetwork(config={first_spelling(self.config)})"
        return network.encode() + tokenizer.files.get("tokenizer.json", b"")

    @property
    def max_length(self) -> int:
        return self.config.max_position_embeddings - self.config.first_position

    @property
    def head_dropout(self) -> float:
        own = self.config.classifier_dropout
        return self.config.hidden_dropout_prob if own is None else own

    def for_cloze(self, platform: str, dtype: str) -> Self:
        fastest = "bfloat16" if _cpu_has_bfloat16() else "auto"
        return self.with_config(dtype=device_dtype(fastest if dtype == "fastest" else dtype, platform))

    def without_word_head(self, params: Params) -> tuple[Self, Params]:
        return self, {"encoder": params["encoder"]}

    def batches(self, queries: Sequence[Query], batch_tokens: int) -> Iterator[SlotBatch]:
        return packed_batches(queries, batch_tokens)

    def at_summary(self, tokens: Ids) -> Query:
        return Query(tokens, (0,))

    def states(self, params: Params, arrays: Arrays, key: Key) -> jax.Array:
        inputs = (arrays.tokens_BL, arrays.positions_BL, arrays.segments_BL, arrays.slots_S)
        states_SE = RobertaEncoder(self.config).apply({"params": params["encoder"]}, *inputs, rngs=dropout_rngs(key))
        return jnp.asarray(states_SE)

    def word_logits(self, params: Params, states_SE: jax.Array, words_W: jax.Array | None = None) -> jax.Array:
        table_VE = params["encoder"]["words"]["embedding"]
        head = WordHead(self.config)
        return jnp.asarray(head.apply({"params": params["word_head"]}, states_SE, table_VE, words_W))

    def label_log_probs(self, params: Params, arrays: Arrays, tokens_CK: jax.Array, key: Key) -> jax.Array:
        """A label's k-th token is read at the k-th mask."""
        log_probs_SV = jax.nn.log_softmax(self.word_logits(params, self.states(params, arrays, key)))
        masks = tokens_CK.shape[1]
        return log_probs_SV.reshape(-1, masks, log_probs_SV.shape[1])[:, jnp.arange(masks), tokens_CK]
