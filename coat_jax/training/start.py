"""The weights that a run starts from: a whole model, or a frozen base with an adapter."""

import logging
from pathlib import Path
from typing import NamedTuple

import jax

from coat_jax.devices.layout import Params
from coat_jax.errors import CoatError
from coat_jax.models import lora
from coat_jax.models.export import write_model
from coat_jax.models.family import Family
from coat_jax.models.loading import Model, ModelFiles, open_model, random_model
from coat_jax.models.tensors import checksum
from coat_jax.storage.files import is_local
from coat_jax.storage.formats import Json
from coat_jax.storage.paths import lasting_name
from coat_jax.storage.run_folder import RunFolder
from coat_jax.training.guards import check_earlier_stage
from coat_jax.training.recipe import Recipe

logger = logging.getLogger(__name__)


class Start(NamedTuple):
    """`adapter` is what the manifest says of one. Where that names no base, the run has to keep `own_base`."""

    family: Family
    params: Params | None
    adapter: Json | None = None
    own_base: Model | None = None


def starting_model(recipe: Recipe) -> ModelFiles:
    if path := recipe.initial_checkpoint_path:
        check_earlier_stage(path, recipe)
        return open_model(path, recipe.tokenizer)
    files = open_model(recipe.pretrained_model, recipe.tokenizer)
    if recipe.random_model:
        return random_model(
            type(files.family), files.tokenizer, recipe.random_model, recipe.random_seed, files.prompt_format
        )
    return files


def lineage(files: ModelFiles) -> Json:
    """For the model card: the Hugging Face model that the earliest stage began with, and the data of those stages."""
    if files.plain or files.history is None:
        return {"base_model": lasting_name(files.name), "data": []}
    return {"base_model": files.history.base_model, "data": list(files.history.data)}


def resumed(files: ModelFiles, manifest: Json) -> Start:
    """The engine restores the checkpoint, which for an adapter lacks the base."""
    return Start(files.family, files.adapter.read() if files.adapter else None, manifest.get("adapter"))


def fresh(recipe: Recipe, files: ModelFiles) -> Start:
    logger.info("Starting from %s.", files.name)
    if (wanted := recipe.workload.lora) is None:
        model = files.load()
        return Start(model.family, model.params)
    note: Json = {"rank": wanted.rank, "alpha": wanted.alpha}
    if files.adapter and files.adapter.lora == wanted:  # A second stage goes on with the first one's adapter.
        note |= {"base": files.adapter.base, "checksum": files.adapter.base_checksum}
        return Start(files.family, files.adapter.read(), note)
    if not (files.plain or is_local(RunFolder(recipe.model_dir).path)):
        raise CoatError(
            f"A run with LoRA in a bucket needs a Hugging Face model as its base, and {files.name} isn't one. "
            "Write it as one with `coat export`, and start from that."
        )
    model = files.load()
    adapter = lora.new_adapter(model.family.with_config(lora=wanted).param_shapes, recipe.random_seed)
    note |= {"base": lasting_name(files.name) if files.plain else None, "checksum": checksum(model.params)}
    return Start(model.family, lora.with_trained(model.params, adapter), note, None if files.plain else model)


def keep_base(start: Start, folder: RunFolder) -> None:
    """A checkpoint of another run may be pruned, and PEFT can't read one, so such a base is copied."""
    if start.own_base and jax.process_index() == 0:
        folder.frozen_base.rmtree(missing_ok=True)
        write_model(start.own_base, Path(folder.frozen_base), {})
