"""What the files of sentence-transformers say of a model. Each setting that changes a vector is followed or refused."""

import json
from typing import Any, NamedTuple

import numpy as np

from coat_jax.errors import CoatError
from coat_jax.models.adapters import CONFIG_FILE as ADAPTER_FILE
from coat_jax.models.hf_files import Repository, read_json
from coat_jax.models.hf_settings import unsupported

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


class SentenceSettings(NamedTuple):
    """`pooling` is "mean" or "cls". A vector is cut to its first `dimensions` after it has been normalised."""

    pooling: str = "mean"
    normalises: bool = False
    dimensions: int | None = None
    max_tokens: int | None = None
    lower_case: bool = False


def _optional_json(repository: Repository, file: str) -> dict[str, Any]:
    return read_json(path) if (path := repository.find(file)) else {}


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
    for field, value in _optional_json(repository, file := f"{folder}/config.json").items():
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
    found = ((file, _optional_json(repository, file)) for file in _OF_TRANSFORMER)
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
    of_model = _optional_json(repository, _OF_MODEL)
    if (kind := of_model.get("model_type", "SentenceTransformer")) != "SentenceTransformer":
        raise unsupported(name, "model_type", kind, "SentenceTransformer", _OF_MODEL)
    if prompt := of_model.get("default_prompt_name"):
        raise unsupported(name, "default_prompt_name", prompt, "null", _OF_MODEL)
    dimensions = _count(of_model.get("truncate_dim"), name, "truncate_dim", _OF_MODEL)
    return SentenceSettings(*_modules(repository), dimensions, *_reading(repository))
