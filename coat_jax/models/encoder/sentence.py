"""A model of sentence-transformers on BERT, RoBERTa, XLM-R or MPNet, and what its files say of it.

Each setting that changes a vector is followed or refused.
"""

import dataclasses
import functools
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from coat_jax.devices.layout import Params
from coat_jax.errors import CoatError
from coat_jax.models.cloze import Arrays, SlotBatch
from coat_jax.models.encoder import hf_names
from coat_jax.models.encoder.family import RobertaFamily
from coat_jax.models.encoder.network import RobertaConfig, sequence_means
from coat_jax.models.hf_files import ADAPTER_FILE, Repository, read_json, unsupported
from coat_jax.models.hf_weights import read_tensors
from coat_jax.models.layers import Key
from coat_jax.models.tensors import weights_digest
from coat_jax.storage.identity import json_key
from coat_jax.text.hf_tokenizer import FAST_FILE, SETTINGS_FILE, SETTINGS_FILES, TransformersTokenizer

_MODULES, _OF_MODEL = "modules.json", "config_sentence_transformers.json"
# The first of these that holds anything counts.
_OF_TRANSFORMER = [
    f"sentence_{kind}_config.json"
    for kind in ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
]
# Before its version 6, sentence-transformers had a flag for each kind of pooling.
_POOLING_FLAGS = {"pooling_mode_mean_tokens": "mean", "pooling_mode_cls_token": "cls"}
_VECTOR = "sentence_embedding"
# Any other setting of the Transformer module must be off. The two lengths are for queries and documents alone.
_FOLLOWED = ("max_seq_length", "do_lower_case", "processing_kwargs", "unpad_inputs", "query_length", "document_length")
_USUAL = {
    "transformer_task": "feature-extraction",
    "backend": "torch",
    "module_output_name": "token_embeddings",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
}
_USUAL_PROCESSING = {"padding": (True, "longest", "max_length"), "truncation": (True, "longest_first")}
_USUAL_PROCESSING |= {"add_special_tokens": (True,), "return_tensors": ("pt",)}
MODEL_TYPES = ("bert", "roberta", "xlm-roberta", "mpnet")


class SentenceSettings(NamedTuple):
    """`pooling` is "mean" or "cls". A vector is cut to its first `dimensions` after it has been normalised."""

    pooling: str = "mean"
    normalises: bool = False
    dimensions: int | None = None
    max_tokens: int | None = None
    lower_case: bool = False


def _count(value: Any, source: str, field: str, file: str) -> int | None:
    if value is None or (type(value) is int and value > 0):
        return value
    raise unsupported(source, field, value, "a whole number above 0", file)


def _pooling(repository: Repository, folder: str) -> str:
    file = f"{folder}/config.json"
    settings = read_json(repository.require(file))
    flagged = [_POOLING_FLAGS.get(name, name) for name, on in settings.items() if "pooling_mode_" in name and on]
    modes = np.atleast_1d(settings.get("pooling_mode") or flagged).tolist()
    if modes not in (["mean"], ["cls"]):
        raise unsupported(repository.name, "the pooling", modes, "mean or cls", file)
    return str(modes[0])


def _check_normalize(repository: Repository, folder: str) -> None:
    for field, value in repository.optional_json(file := f"{folder}/config.json").items():
        if field in ("module_input_name", "module_output_name") and value not in (_VECTOR, None):
            raise unsupported(repository.name, field, value, _VECTOR, file)


def _modules(repository: Repository) -> tuple[str, bool]:
    """The pooling, and whether vectors get the length 1."""
    path = repository.require(_MODULES)
    try:
        modules = [(one["type"].split("."), one["path"]) for one in json.loads(path.read_bytes())]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise CoatError(f"{path} is damaged: it must list modules with a type and a path.") from error
    # A class of another package may share a name with one of these, and do anything.
    kinds = [parts[-1] if parts[0] == "sentence_transformers" else ".".join(parts) for parts, _ in modules]
    if kinds not in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]) or modules[0][1]:
        instead = "a Transformer in the top folder, a Pooling and at most a Normalize"
        raise unsupported(repository.name, "the modules", kinds, instead, _MODULES)
    if "Normalize" in kinds:
        _check_normalize(repository, modules[2][1])
    return _pooling(repository, modules[1][1]), "Normalize" in kinds


def _reading(repository: Repository) -> tuple[int | None, bool]:
    """The most tokens of a text, and whether it is put in lower case."""
    found = ((file, repository.optional_json(file)) for file in _OF_TRANSFORMER)
    file, settings = next(((file, settings) for file, settings in found if settings), ("", {}))
    for field, value in settings.items():
        if value and field not in _FOLLOWED and value != _USUAL.get(field):
            raise unsupported(repository.name, field, value, file=file)
    groups = settings.get("processing_kwargs") or {}
    processing = {**groups.get("text", {}), **groups.get("common", {})}
    for field, value in processing.items():
        if field != "max_length" and value not in _USUAL_PROCESSING.get(field, ()):
            raise unsupported(repository.name, f"processing_kwargs with {field}", value, file=file)
    most = processing.get("max_length") or settings.get("max_seq_length")
    return _count(most, repository.name, "a longest text of", file), bool(settings.get("do_lower_case"))


def read_sentence_settings(repository: Repository) -> SentenceSettings:
    """Without a list of modules, sentence-transformers reads none of its other files, and averages the states."""
    name = repository.name
    if repository.find(ADAPTER_FILE):
        raise CoatError(f"{name} has an {ADAPTER_FILE}, which isn't supported for an embedder. Merge the adapter.")
    if not repository.find(_MODULES):
        return SentenceSettings()
    of_model = repository.optional_json(_OF_MODEL)
    if (kind := of_model.get("model_type", "SentenceTransformer")) != "SentenceTransformer":
        raise unsupported(name, "model_type", kind, "SentenceTransformer", _OF_MODEL)
    if prompt := of_model.get("default_prompt_name"):
        raise unsupported(name, "default_prompt_name", prompt, "null", _OF_MODEL)
    dimensions = _count(of_model.get("truncate_dim"), name, "truncate_dim", _OF_MODEL)
    return SentenceSettings(*_modules(repository), dimensions, *_reading(repository))


class SentenceTokenizer(TransformersTokenizer):
    model_type, usual_classes = "bert", ("BertTokenizer", "RobertaTokenizer", "XLMRobertaTokenizer", "MPNetTokenizer")
    vocabulary_files = (FAST_FILE, "vocab.txt", "vocab.json", "sentencepiece.bpe.model")
    file_names = (*vocabulary_files, "merges.txt", *SETTINGS_FILES)

    def __init__(self, files: dict[str, bytes], source: str = "the model", config: Mapping[str, Any] = {}) -> None:
        super().__init__(files, source, config)
        self.start, _, self.prompt_end = self.frame()
        self.unknown = self.auto.unk_token_id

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
    states_NE = RobertaFamily(config).encode(params, arrays, None, key)
    firsts_S = arrays.slots_S[:count]
    if pooling == "cls":
        return states_NE[firsts_S]
    return sequence_means(states_NE, jnp.asarray(arrays.segments_BL), jnp.asarray(firsts_S))


def load_sentence_model(name: str) -> SentenceModel:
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
