"""Finds, reads and writes the files of a Hugging Face model: in a folder, in a bucket or on the Hub."""

import contextlib
import functools
import json
import logging
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from coat_jax.errors import CoatError
from coat_jax.models.decoding_rules import HONOURED
from coat_jax.models.tensors import Tensors
from coat_jax.storage.files import as_path, is_local
from coat_jax.storage.formats import Json, json_object
from coat_jax.text.hf_tokenizer import quiet_transformers, transformers_reading

if TYPE_CHECKING:  # The families import this module, and the self-test runs without etils.
    from etils import epath

logger = logging.getLogger(__name__)

_OR_A_FOLDER = "or download the model and give its folder."
GENERATION_FILE, ADAPTER_FILE = "generation_config.json", "adapter_config.json"
SPECIAL_IDS = ("decoder_start_token_id", "bos_token_id", "eos_token_id", "pad_token_id")
# Where the generation config stands in the config that a family is given.
GENERATION_KEY = "generation_config"

_UNSUPPORTED_IN_CONFIG = ("quantization_config", "configuration_files", "per_layer_config", "pruned_heads")
# What `generate(do_sample=False, num_beams=1, max_new_tokens=N)` overrides, or what changes none of its tokens.
_WITHOUT_EFFECT = {
    *(
        "max_length",
        "max_new_tokens",
        "max_time",
        "num_return_sequences",
        "remove_invalid_values",
        "renormalize_logits",
    ),
    *("do_sample", "temperature", "top_k", "top_p", "top_h", "min_p", "typical_p", "epsilon_cutoff", "eta_cutoff"),
    *("num_beams", "num_beam_groups", "early_stopping", "length_penalty", "diversity_penalty", "low_memory"),
    *("use_cache", "cache_implementation", "cache_config", "max_cache_len", "prefill_chunk_size"),
    *("compile_config", "disable_compile", "continuous_batching_config"),
    *("output_attentions", "output_hidden_states", "output_scores", "output_logits", "return_dict_in_generate"),
    *("num_assistant_tokens", "num_assistant_tokens_schedule", "assistant_confidence_threshold", "speculation_type"),
    *("assistant_lookbehind", "target_lookbehind", "prompt_lookup_num_tokens", "max_matching_ngram_size"),
}
# The value that turns a setting off, where that isn't zero or false.
_OFF = {"guidance_scale": 1, "encoder_repetition_penalty": 1}


class Repository:
    """A model's files by name. On the Hub, a file is downloaded when it is first asked for.

    A file is absent only when the Hub says so. When the Hub can't be reached at all, the cache stands in for it.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.unreachable = self._warned = False
        self._folder = as_path(name)
        self.on_hub = not self._folder.is_dir()
        if self.on_hub and self._folder.exists():
            raise CoatError(f"{name} is a file. Give the folder that holds the model.")
        if self.on_hub and (name.startswith((".", "/", "~")) or name.count("/") > 1 or not is_local(name)):
            raise CoatError(f"There is no model folder at {name}.")

    @functools.cached_property
    def _revision(self) -> str | None:
        """One commit for all files."""
        with quiet_transformers() as transformers:
            return transformers.utils.hub.resolve_revision(self.name)

    def find(self, filename: str) -> "epath.Path | None":
        if not self.on_hub:
            path = self._folder / filename
            return path if path.exists() and not path.is_dir() else None
        with self._asking_hub(filename), quiet_transformers() as transformers:
            cached = transformers.utils.cached_file(
                self.name, filename, revision=self._revision, local_files_only=self.unreachable
            )
            return as_path(cached) if cached else None
        return None

    def has(self, filename: str) -> bool:
        """Downloads nothing."""
        if not self.on_hub or self.unreachable:
            return self.find(filename) is not None
        import huggingface_hub

        with self._asking_hub(filename):
            return bool(huggingface_hub.hf_hub_download(self.name, filename, revision=self._revision, dry_run=True))
        return False

    def require(self, filename: str) -> "epath.Path":
        if path := self.find(filename):
            return path
        if self.unreachable:
            raise CoatError(
                f"{self.name} isn't a folder, Hugging Face can't be reached, and its {filename} isn't in the cache. "
                f"Check the name and the connection, {_OR_A_FOLDER}"
            )
        if self.on_hub:
            raise CoatError(f"{self.name} isn't a folder, and Hugging Face has no {filename} for it. Check the name.")
        raise CoatError(f"{self.name} has no {filename}, so it isn't a whole Hugging Face model.")

    def optional_json(self, filename: str) -> Json:
        """The file's fields, or none if it is absent."""
        return read_json(path) if (path := self.find(filename)) else {}

    def warn_if_unreachable(self) -> None:
        if self.unreachable and not self._warned:
            self._warned = True
            logger.warning("Hugging Face can't be reached, so only the cached files of %s count.", self.name)

    @contextlib.contextmanager
    def _asking_hub(self, filename: str) -> Iterator[None]:
        """Passes over a file that is absent, and words every other failure."""
        from huggingface_hub import errors

        try:
            yield
        except ImportError:
            raise
        except Exception as error:  # The errors of the Hub's HTTP client come through as they are.
            causes = _causes(error)
            answer = next((cause for cause in causes if isinstance(cause, errors.HfHubHTTPError)), None)
            not_found = answer and answer.response.status_code == 404
            # Transformers gives no cause for a file that the Hub or its cache knows to be absent.
            known_absent = type(error) is OSError and causes == [error] and error.errno is None
            if known_absent or (not_found and not isinstance(answer, errors.RepositoryNotFoundError)):
                return
            if answer is None and any(isinstance(cause, errors.LocalEntryNotFoundError) for cause in causes):
                self.unreachable = True
                return
            if any(isinstance(cause, OSError) and cause.filename for cause in causes):
                raise  # The cache can't be written.
            raise CoatError(_failure(self.name, filename, answer or causes[-1])) from error


def _causes(error: BaseException) -> list[BaseException]:
    return [error, *(_causes(error.__cause__) if error.__cause__ else [])]


def _failure(name: str, filename: str, error: BaseException) -> str:
    from huggingface_hub import errors

    if isinstance(error, errors.GatedRepoError):
        return f"{name} is gated. Ask for access on its page on Hugging Face, and log in with `hf auth login`."
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        return (
            f"{name} isn't a folder, and Hugging Face has no public model of that name. "
            "Check the name, or for a private model log in with `hf auth login`."
        )
    if not isinstance(error, errors.HfHubHTTPError):
        reason = str(error).partition("\n")[0].rstrip(".") or type(error).__name__
        return f"The download of {filename} of {name} broke off ({reason}). Run this again, {_OR_A_FOLDER}"
    status = error.response.status_code
    mend = {
        401: "Log in again with `hf auth login`",
        403: "Check the name and that your token may read it",
        429: "That means too many requests. Wait a few minutes, log in with `hf auth login` for a higher limit",
    }.get(status, "Try again later")
    return f"Hugging Face answered {status} when asked for {filename} of {name}. {mend}, {_OR_A_FOLDER}"


def read_json(path: "epath.Path") -> dict[str, Any]:
    return json_object(path.read_bytes(), path)


def write_files(
    folder: Path,
    files: Mapping[str, bytes],
    tensors: Tensors,
    weights_file: str = "model.safetensors",
    config_file: str = "config.json",
) -> None:
    """Fills a folder, or leaves it empty. The config, which makes it a model, comes last."""
    import safetensors.numpy

    folder.mkdir(parents=True, exist_ok=True)
    weights = folder / weights_file
    try:
        try:
            safetensors.numpy.save_file(tensors, weights, metadata={"format": "pt"})
        except safetensors.SafetensorError as error:
            raise CoatError(f"{weights} couldn't be written ({error}). Free some space, and try again.") from error
        for name in sorted(files, key=lambda name: name == config_file):
            (folder / name).write_bytes(files[name])
        # safetensors writes for the owner alone.
        shutil.copymode(folder / config_file, weights)
    except BaseException:
        for file in folder.iterdir():
            file.unlink()
        raise


def unsupported(source: str, field: str, value: object, instead: str = "", file: str = "config.json") -> CoatError:
    mend = f"It must be {instead}." if instead else "Use a copy of the model without it."
    return CoatError(f"{source} has {field} {value!r:.80} in its {file}, which isn't supported. {mend}")


def read_config(raw: Mapping[str, Any], source: str) -> Any:
    """Transformers' config, with its defaults and its other names for fields."""
    for field in _UNSUPPORTED_IN_CONFIG:
        if raw.get(field):
            raise unsupported(source, field, raw[field])
    # Weights are float32 here whatever the file says, and Transformers would import PyTorch to read a dtype.
    fields = {name: value for name, value in raw.items() if name not in ("dtype", "torch_dtype", GENERATION_KEY)}
    with transformers_reading(f"the config.json of {source}") as transformers:
        return transformers.AutoConfig.for_model(**fields)


def check_sizes(config: Any, fields: tuple[str, ...], source: str) -> None:
    for field in fields:
        if getattr(config, field) < 1:
            raise unsupported(source, field, getattr(config, field), "at least 1")


def read_generation(repository: Repository, raw: Mapping[str, Any]) -> Json:
    """The settings that differ from the defaults. Those in `config.json` count only without a file of their own.

    Any that would change a greedy answer and that `DecodingRules` lacks is refused, a later Transformers' included.
    """
    source, path = repository.name, repository.find(GENERATION_FILE)
    file, fields = (GENERATION_FILE, read_json(path)) if path else ("config.json", {**raw, "_from_model_config": True})
    with transformers_reading(f"the {file} of {source}") as transformers:
        settings = json.loads(transformers.GenerationConfig.from_dict(fields).to_json_string())
        known = transformers.GenerationConfig().to_dict()
    settings = {
        name: value for name, value in settings.items() if name not in ("transformers_version", "_from_model_config")
    }
    for name in sorted(settings.keys() & known.keys() - {*HONOURED, *SPECIAL_IDS, *_WITHOUT_EFFECT}):
        is_off = settings[name] == _OFF[name] if name in _OFF else not settings[name]
        if not is_off:
            raise unsupported(source, name, settings[name], file=file)
    if settings.get("cache_implementation") == "quantized":
        raise unsupported(source, "cache_implementation", "quantized", file=file)
    if "eos_token_id" in fields and fields["eos_token_id"] is None:
        raise unsupported(source, "eos_token_id", None, "the id that ends an answer", file)
    if path and "eos_token_id" not in fields:
        logger.warning(
            "%s has no eos_token_id in its %s. Answers end all the same, unlike Transformers'.", source, file
        )
    return settings
