"""A model of sentence-transformers on BERT, RoBERTa, XLM-R or MPNet: its encoder, and how it pools its states."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from coat_jax.devices.layout import Params
from coat_jax.errors import CoatError
from coat_jax.models.encoder import hf_names
from coat_jax.models.encoder.family import RobertaFamily
from coat_jax.models.encoder.network import RobertaConfig, RobertaEncoder, sequence_means
from coat_jax.models.hf_files import Repository, read_json
from coat_jax.models.hf_settings import unsupported
from coat_jax.models.layers import Key, dropout_rngs
from coat_jax.models.slots import Arrays, SlotBatch
from coat_jax.models.tensors import weights_digest
from coat_jax.storage.identity import json_key
from coat_jax.text.hf_tokenizer import FAST_FILE, SETTINGS_FILE, SETTINGS_FILES, TransformersTokenizer

MODEL_TYPES = ("bert", "roberta", "xlm-roberta", "mpnet")


class SentenceTokenizer(TransformersTokenizer):
    model_type, usual_classes = "bert", ("BertTokenizer", "RobertaTokenizer", "XLMRobertaTokenizer", "MPNetTokenizer")
    vocabulary_files = (FAST_FILE, "vocab.txt", "vocab.json", "sentencepiece.bpe.model")
    file_names = (*vocabulary_files, "merges.txt", *SETTINGS_FILES)

    def __init__(self, files: dict[str, bytes], source: str = "the model", config: Mapping[str, Any] = {}) -> None:
        super().__init__(files, source, config)
        self.start, _, self.prompt_end = self.frame()

    def encode(self, text: str) -> list[int]:
        return list(self.backend.encode(text, add_special_tokens=False).ids)


@dataclasses.dataclass(frozen=True)
class SentenceModel:
    """`pooling` is "mean" or "cls". A text is read up to `max_tokens`, its frame included.

    Only the first `dimensions` of a vector are given out.
    """

    config: RobertaConfig
    params: Params = dataclasses.field(repr=False)
    tokenizer: SentenceTokenizer
    pooling: str
    normalises: bool
    max_tokens: int
    lower_case: bool
    dimensions: int

    @property
    def family(self) -> RobertaFamily:
        return RobertaFamily(self.config)

    @property
    def head(self) -> "PooledHead":
        return PooledHead(self.pooling)

    def digest(self) -> str:
        """Changes with anything that changes a vector."""
        reading = [self.pooling, self.normalises, self.max_tokens, self.lower_case, self.dimensions]
        return json_key([weights_digest(self.params), self.tokenizer.fingerprint_of(None), reading])

    def vectors(self, batch: SlotBatch) -> np.ndarray:
        """`[N, E]`, of the batch's members, before they are normalised."""
        found_SE = _pooled(self.config, self.pooling, batch.capacity, self.params, batch.arrays)
        return np.asarray(found_SE)[: len(batch.members)]


@dataclasses.dataclass(frozen=True)
class PooledHead:
    """The vectors `[S, E]` for training, with the signature of PET's heads."""

    pooling: str

    def __call__(self, family: Any, params: Params, arrays: Arrays, _: None, key: Key) -> jax.Array:
        return jnp.asarray(_pooled(family.config, self.pooling, len(arrays.slots_S), params, arrays, key))


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _pooled(
    config: RobertaConfig, pooling: str, count: int, params: Params, arrays: Arrays, key: Key = None
) -> jax.Array:
    """The vectors `[count, E]` of a packed batch's sequences, whose slots are their first tokens."""
    inputs = arrays.tokens_BL, arrays.positions_BL, arrays.segments_BL
    weights = {"params": params["encoder"]}
    states_NE = jnp.asarray(RobertaEncoder(config).apply(weights, *inputs, None, rngs=dropout_rngs(key)))
    firsts_S = arrays.slots_S[:count]
    if pooling == "cls":
        return states_NE[firsts_S]
    return sequence_means(states_NE, jnp.asarray(arrays.segments_BL), jnp.asarray(firsts_S))


def load_sentence_model(name: str) -> SentenceModel:
    # The self-test imports the families, and runs without the libraries that this one needs.
    from coat_jax.models.encoder.sentence_settings import read_sentence_settings
    from coat_jax.models.hf_weights import read_tensors

    repository = Repository(name)
    raw = read_json(repository.require("config.json"))
    if raw.get("model_type") not in MODEL_TYPES:
        raise CoatError(
            f"{name} has the model_type {raw.get('model_type')!r}, and an embedder must be a BERT, RoBERTa, XLM-R or "
            "MPNet. Use one such as sentence-transformers/all-MiniLM-L6-v2."
        )
    family, settings = RobertaFamily.from_config(raw, name), read_sentence_settings(repository)
    tokenizer = SentenceTokenizer.from_files(repository.find, name, raw)
    if tokenizer.auto.truncation_side != "right" or tokenizer.auto.padding_side != "right":
        raise unsupported(name, "truncation_side or padding_side", "left", "right", SETTINGS_FILE)
    max_tokens = min(settings.max_tokens or tokenizer.auto.model_max_length, family.max_length)
    if (size := tokenizer.backend.get_vocab_size()) > family.config.vocab_size:
        raise CoatError(f"The tokenizer has {size} pieces, but {name} has only {family.config.vocab_size} embeddings.")
    tensors = hf_names.of_the_encoder(family.config, read_tensors(repository, raw))
    shapes = {"encoder": family.param_shapes["encoder"]}
    params = hf_names.params_from_hugging_face(family.config, shapes, tensors, name)
    repository.warn_if_unreachable()
    dimensions = min(settings.dimensions or family.config.width, family.config.width)
    reading = settings.pooling, settings.normalises, max_tokens, settings.lower_case, dimensions
    return SentenceModel(family.config, jax.device_put(params), tokenizer, *reading)
