"""The encoders behind the `ClozeFamily` interface."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn

from coat_jax.devices.layout import Params
from coat_jax.models.cloze import CLASS_HEAD, Arrays, ClozeFamily, Query, SlotBatch, is_classifier, packed_batches
from coat_jax.models.encoder import hf_names
from coat_jax.models.encoder.modern_network import ModernBertConfig, ModernBertEncoder, ModernClassHead, ModernWordHead
from coat_jax.models.encoder.network import EncoderConfig, RobertaConfig, RobertaEncoder, WordHead, sequence_means
from coat_jax.models.encoder.tokenizer import BertTokenizer, RobertaTokenizer
from coat_jax.models.execution import device_dtype
from coat_jax.models.layers import ClassHead, Key, dropout_rngs
from coat_jax.models.tensors import Tensors, tensors_of
from coat_jax.storage.formats import Json
from coat_jax.text.tokenizer import ClozeTokenizer, Ids, Tokenizer


def _cpu_has_bfloat16() -> bool:
    info = Path("/proc/cpuinfo")
    return info.exists() and "avx512_bf16" in info.read_text()


class EncoderFamily(ClozeFamily):
    """Its weights are `encoder`, and `word_head` or a classifier's head."""

    encoder_class: ClassVar[Callable[..., nn.Module]]
    word_head_class: ClassVar[Callable[..., nn.Module]]
    config: EncoderConfig

    @classmethod
    def from_hugging_face(cls, raw: Mapping[str, Any], tensors: Tensors, source: str) -> tuple[Self, Params]:
        family = cls.from_config(raw, source)
        shapes = family.param_shapes
        if is_classifier(raw):
            bias = hf_names.their_name(family.config, f"{CLASS_HEAD}/out_proj/bias")
            _, shapes = family.as_classifier(shapes, len(tensors.get(bias, ())), np.random.default_rng(0))
        return family, hf_names.params_from_hugging_face(family.config, shapes, tensors, source)

    def to_hugging_face(self, params: Params) -> tuple[Tensors, Json]:
        head = "SequenceClassification" if CLASS_HEAD in params else "MaskedLM"
        return tensors_of(hf_names.places(self.config, params), params), hf_names.to_hugging_face(self.config, head)

    def init(self, key: jax.Array) -> Mapping[str, Any]:
        tokens_BL = jnp.ones((1, 2), jnp.int32)
        encoder = self.encoder_class(self.config).init(key, tokens_BL, tokens_BL, tokens_BL, tokens_BL[0])["params"]
        table_VE = encoder["words"]["embedding"]
        word_head = self.word_head_class(self.config).init(key, table_VE[:1], table_VE)["params"]
        return {"params": {"encoder": encoder, "word_head": word_head}}

    @property
    def max_length(self) -> int:
        return self.config.max_position_embeddings - self.config.first_position

    def for_cloze(self, platform: str, dtype: str) -> Self:
        fastest = "bfloat16" if _cpu_has_bfloat16() else "auto"
        dtype = device_dtype(fastest if dtype == "fastest" else dtype, platform)
        return self.with_execution(platform=platform, dtype=dtype)

    def without_word_head(self, params: Params) -> tuple[Self, Params]:
        return self, {"encoder": params["encoder"]}

    def batches(self, queries: Sequence[Query], batch_tokens: int) -> Iterator[SlotBatch]:
        return packed_batches(queries, batch_tokens)

    def at_summary(self, tokens: Ids) -> Query:
        return Query(tokens, (0,))

    def encode(self, params: Params, arrays: Arrays, slots_S: np.ndarray | None, key: Key) -> jax.Array:
        """The states at these slots, or else of all the batch's tokens."""
        encoder, inputs = self.encoder_class(self.config), (arrays.tokens_BL, arrays.positions_BL, arrays.segments_BL)
        return jnp.asarray(encoder.apply({"params": params["encoder"]}, *inputs, slots_S, rngs=dropout_rngs(key)))

    def states(self, params: Params, arrays: Arrays, key: Key) -> jax.Array:
        return self.encode(params, arrays, arrays.slots_S, key)

    def word_logits(self, params: Params, states_SE: jax.Array, words_W: jax.Array | None = None) -> jax.Array:
        table_VE = params["encoder"]["words"]["embedding"]
        head = self.word_head_class(self.config)
        return jnp.asarray(head.apply({"params": params["word_head"]}, states_SE, table_VE, words_W))

    def label_log_probs(self, params: Params, arrays: Arrays, tokens_CK: jax.Array, key: Key) -> jax.Array:
        """A label's k-th token is read at the k-th mask."""
        log_probs_SV = jax.nn.log_softmax(self.word_logits(params, self.states(params, arrays, key)))
        masks = tokens_CK.shape[1]
        return log_probs_SV.reshape(-1, masks, log_probs_SV.shape[1])[:, jnp.arange(masks), tokens_CK]


class RobertaFamily(EncoderFamily):
    title, example = "RoBERTa, XLM-R", "FacebookAI/roberta-base"
    config_class = RobertaConfig
    tokenizer_class: ClassVar[type[Tokenizer]] = RobertaTokenizer
    encoder_class, word_head_class = RobertaEncoder, WordHead
    config: RobertaConfig

    @classmethod
    def from_config(cls, raw: Mapping[str, Any], source: str) -> Self:
        return cls(hf_names.roberta_config(raw, source))

    def class_head(self, classes: int) -> nn.Module:
        cfg = self.config
        rate = cfg.hidden_dropout_prob if cfg.classifier_dropout is None else cfg.classifier_dropout
        return ClassHead(classes, rate, jax.nn.relu if cfg.model_type == "distilbert" else jnp.tanh)


class BertFamily(RobertaFamily):
    title, example = "BERT, DistilBERT", "google-bert/bert-base-uncased"
    tokenizer_class = BertTokenizer

    def reading(self, tokenizer: ClozeTokenizer) -> Self:
        return self.with_config(separator=tokenizer.second_type_after if self.config.type_vocab_size > 1 else None)


class ModernBertFamily(EncoderFamily):
    title, example = "ModernBERT", "answerdotai/ModernBERT-base"
    config_class, tokenizer_class = ModernBertConfig, BertTokenizer
    encoder_class, word_head_class = ModernBertEncoder, ModernWordHead
    config: ModernBertConfig

    @classmethod
    def from_config(cls, raw: Mapping[str, Any], source: str) -> Self:
        return cls(hf_names.modernbert_config(raw, source))

    def as_classifier(self, params: Params, classes: int, rng: np.random.Generator) -> tuple[Self, Params]:
        """As in Transformers, the new head keeps all of the old one but its output layer."""
        family, new = super().as_classifier(params, classes, rng)
        old = params.get("word_head") or params[CLASS_HEAD]
        head = {"dense": old["dense"], "norm": old["norm"], "out_proj": new[CLASS_HEAD]["out_proj"]}
        return family, {**new, CLASS_HEAD: head}

    def class_head(self, classes: int) -> nn.Module:
        return ModernClassHead(self.config, classes)

    def summaries(self, params: Params, arrays: Arrays, key: Key) -> jax.Array:
        if self.config.classifier_pooling == "cls":
            return self.states(params, arrays, key)
        states_NE = self.encode(params, arrays, None, key)
        return sequence_means(states_NE, jnp.asarray(arrays.segments_BL), jnp.asarray(arrays.slots_S))
