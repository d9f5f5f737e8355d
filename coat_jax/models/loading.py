"""Opens a model wherever it is: on the Hub, in a Hugging Face folder, in a run folder or in a T5X checkpoint."""

import dataclasses
import logging
import os
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import jax
import numpy as np
from etils import epath

from coat_jax.data.prompt import PromptFormat
from coat_jax.devices.layout import Params
from coat_jax.errors import CoatError, did_you_mean
from coat_jax.models import adapters, checkpoints, families, hf_files, lora
from coat_jax.models.adapters import LoraAdapter
from coat_jax.models.config import Lora
from coat_jax.models.family import Architecture, Family
from coat_jax.models.hf_files import GENERATION_KEY, read_generation
from coat_jax.models.hf_weights import read_tensors
from coat_jax.models.history import HISTORY_KEY, History
from coat_jax.models.model import Model, ModelFiles, RunAdapter, with_format
from coat_jax.models.tensors import checksum
from coat_jax.storage.files import StrPath, as_path
from coat_jax.storage.run_folder import VALIDATION, RunFolder, best_step, checkpoint_step
from coat_jax.text.tokenizer import Tokenizer

logger = logging.getLogger(__name__)

# The key in `config.json` under which an exported model keeps its prompt format.
PROMPT_FORMAT_KEY = "coat_prompt_format"

_Family = TypeVar("_Family", bound=Architecture)


def open_model(name: StrPath, tokenizer: str | None = None) -> ModelFiles:
    """Finds a model. A run folder gives its best checkpoint; name a `checkpoint_N` in it for another.

    `tokenizer` is the Hugging Face name or folder to take one from when a T5X checkpoint comes without.
    """
    return with_format(find_model(name, tokenizer, families.FAMILIES))


def load_model(name: StrPath, tokenizer: str | None = None) -> Model:
    """Reads a model with its weights, so that several calls can share them.

    Args:
        name: A Hugging Face name or folder, an adapter, a run's folder or a T5X checkpoint.
        tokenizer: Where to take one from, for a T5X checkpoint that comes without.

    >>> loaded = coat_jax.load_model(model)
    >>> len(coat_jax.predict(loaded, None, ["Who won?"], max_target_tokens=8))
    1
    """
    return open_model(name, tokenizer).load()


def find_model(name: StrPath, tokenizer: str | None, kinds: Mapping[str, type[_Family]]) -> ModelFiles[_Family]:
    """`open_model` for a model of one of these `kinds`."""
    path = as_path(name)
    if checkpoint_step(path) is not None and not path.exists():
        raise CoatError(f"There is no checkpoint {path}. The steps kept there are {RunFolder(path.parent).steps()}.")
    if checkpoints.is_checkpoint(path):
        return _open_checkpoint(path, tokenizer, kinds)
    for run in (RunFolder(path), RunFolder(path.parent)):
        if path in (run.path, run.final) and run.exists() and run.final.exists():
            return _open_final_weights(run, kinds)
    run = RunFolder(path)
    if run.exists() or (run.steps() and not (path / "config.json").exists()):
        return _open_checkpoint(run.best_checkpoint(), tokenizer, kinds)
    return _open_hugging_face(os.fspath(name), kinds)


def _open_hugging_face(name: str, kinds: Mapping[str, type[_Family]]) -> ModelFiles[_Family]:
    given = hf_files.Repository(name)
    given.find("config.json")  # First, so that a failure of the Hub names a file that the user expects.
    adapter = LoraAdapter.find(given)
    repository = adapter.base() if adapter else given
    raw = hf_files.read_json(repository.require("config.json"))
    kind = families.kind_of(raw, kinds, name)
    generation = read_generation(repository, raw) if issubclass(kind, Family) else {}
    config = {**raw, GENERATION_KEY: generation}
    family = kind.from_config(config, name)
    # An adapter's folder may have a tokenizer of its own.
    holder = given if adapter and any(map(given.find, kind.tokenizer_class.file_names)) else repository
    tokenizer = kind.tokenizer_class.from_files(holder.find, holder.name, raw | family.config.architecture())
    given.warn_if_unreachable()
    repository.warn_if_unreachable()
    notes = raw | (given.optional_json(adapters.NOTES_FILE) if adapter else {})

    def read_weights(product: lora.Product = lora.exact_product) -> tuple[_Family, Params]:
        tensors = read_tensors(repository, raw)
        # Whoever has named another base in the adapter's config means to use that one.
        trained_on = notes.get(adapters.BASE_KEY, {}) if adapter else {}
        expected = trained_on["checksum"] if trained_on.get("name") == repository.name else None
        if expected is not None and checksum(kind.from_hugging_face(config, tensors, name)[1]) != expected:
            raise CoatError(
                f"{name} is an adapter for {repository.name}, whose weights have changed since it was trained. "
                f"Restore that model, or put its new place as base_model_name_or_path in {adapters.CONFIG_FILE}."
            )
        return kind.from_hugging_face(
            config, adapter.merged(tensors, family.inputs_first, product) if adapter else tensors, name
        )

    prompt_format = PromptFormat.from_json(notes.get(PROMPT_FORMAT_KEY, {}))
    history = History.from_json(notes[HISTORY_KEY], name) if HISTORY_KEY in notes else None
    files = ModelFiles(
        name, family, tokenizer, prompt_format, read_weights, raw, generation, history, plain=not adapter
    )
    return dataclasses.replace(files, first_merge=lambda: read_weights(np.matmul)[1]) if adapter else files


def _open_checkpoint(
    path: epath.Path, tokenizer: str | None, kinds: Mapping[str, type[_Family]]
) -> ModelFiles[_Family]:
    name, run = str(path), RunFolder(checkpoints.absolute(path).parent)
    if not run.exists():
        return _open_bare_checkpoint(path, tokenizer, kinds)

    def read(family: Architecture) -> Params:
        return checkpoints.to_params(family, checkpoints.read_tensors(path), name)

    return _open_in_run(run, path, checkpoint_step(path) or 0, read, kinds)


def _open_final_weights(run: RunFolder, kinds: Mapping[str, type[_Family]]) -> ModelFiles[_Family]:
    """They are an export of the best checkpoint, and are checked as that was. The run says where its base is."""
    name, step = os.fspath(run.final), best_step(run.log(VALIDATION).rows()) or 0
    if run.read_manifest().get("adapter"):
        return _open_in_run(run, run.final, step, lambda family: adapters.from_peft(family, name), kinds)
    files = _open_hugging_face(name, kinds)

    def read_weights() -> tuple[_Family, Params]:
        family, params = files.read_weights()
        run.verify(step, run.final, weights=checksum(params))
        return family, params

    return dataclasses.replace(files, read_weights=read_weights)


def _open_in_run(
    run: RunFolder, path: epath.Path, step: int, read: Callable[[Any], Params], kinds: Mapping[str, type[_Family]]
) -> ModelFiles[_Family]:
    """`read` gives a family's trained weights from the `path`."""
    name, manifest = str(path), run.read_manifest()
    kind = families.kind_of(manifest["architecture"], kinds, name)
    family, note = kind(kind.config_class(**manifest["architecture"])), manifest.get("adapter") or {}

    def read_trained(of: Architecture) -> Params:
        params = read(of)
        run.verify(step, path, weights=checksum(params))
        return params

    def read_adapted() -> Params:
        assert adapter is not None
        base = _base_weights(adapter.base, note["checksum"], run)
        return dict(lora.with_trained(base, read_trained(family.with_config(lora=adapter.lora))))

    def read_weights(product: lora.Product = lora.exact_product) -> tuple[_Family, Params]:
        return family, lora.merged(adapter.read(), adapter.lora, product) if adapter else read_trained(family)

    adapter = None
    if note:
        base = note["base"] or os.fspath(checkpoints.absolute(run.frozen_base))
        adapter = RunAdapter(base, Lora(note["rank"], note["alpha"]), read_adapted, note["checksum"])
    own = kind.tokenizer_class.from_files(run.tokenizer_file, str(run.path), manifest["architecture"])
    prompt_format, generation = PromptFormat.from_json(manifest["prompt_format"]), manifest.get("generation", {})
    files = ModelFiles(
        name, family, own, prompt_format, read_weights, {}, generation, History.of_run(run, step), adapter
    )
    return dataclasses.replace(files, first_merge=lambda: read_weights(np.matmul)[1]) if adapter else files


def _base_weights(name: str, expected_checksum: int, run: RunFolder) -> Params:
    whose = f"{run.path} holds an adapter for {name}"
    mend = f"Restore that model, or put its new place as `base` in the run's {run.manifest}."
    try:
        params = load_model(name).params
    except CoatError as error:
        raise CoatError(f"{whose}, which can't be read. {error} {mend}") from error
    if checksum(params) != expected_checksum:
        raise CoatError(f"{whose}, whose weights have changed since it was trained. {mend}")
    return params


def _open_bare_checkpoint(
    path: epath.Path, tokenizer: str | None, kinds: Mapping[str, type[_Family]]
) -> ModelFiles[_Family]:
    name, tensors = str(path), checkpoints.read_tensors(path)
    config = families.bare_config(tensors, name)
    family, tokenizer = kinds[config.model_type](config), tokenizer or families.BARE_TOKENIZERS.get(config.vocab_size)
    if tokenizer is None:
        raise CoatError(f"{name} comes without a tokenizer. Name a model or folder that has it with --tokenizer.")
    logger.info("%s comes without a tokenizer; using that of %s.", name, tokenizer)
    repository = hf_files.Repository(tokenizer)
    taken = family.tokenizer_class.from_files(repository.find, tokenizer, config.architecture())
    repository.warn_if_unreachable()
    return ModelFiles(
        name, family, taken, PromptFormat(), lambda: (family, checkpoints.to_params(family, tensors, name))
    )


def random_model(
    kind: type[Family],
    tokenizer: Tokenizer,
    sizes: Mapping[str, Any],
    seed: int,
    prompt_format: PromptFormat | None = None,
) -> ModelFiles:
    """An untrained model, with `sizes` as the fields of its config."""
    known = [field.name for field in dataclasses.fields(kind.config_class)]
    if unknown := sorted(sizes.keys() - known):
        raise CoatError(f"A model has no size called {unknown[0]!r}.{did_you_mean(unknown[0], known)}")
    try:
        family = kind(kind.config_class(**{**kind.defaults_for(tokenizer), **sizes}))
    except TypeError as error:
        raise CoatError(f"A model with random weights needs all its sizes: {error}.") from error

    def initialise() -> tuple[Family, Params]:
        return family, jax.device_get(jax.jit(family.init)(jax.random.key(seed))["params"])

    return ModelFiles("a model with random weights", family, tokenizer, prompt_format or PromptFormat(), initialise)
