"""Writes a model as a Hugging Face folder, or a run's adapter as PEFT's."""

import dataclasses
import json
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax

from coat_jax.errors import CoatError
from coat_jax.models import adapters
from coat_jax.models.card import CARD_FILE, model_card
from coat_jax.models.hf_files import write_files
from coat_jax.models.hf_settings import GENERATION_FILE, SPECIAL_IDS
from coat_jax.models.history import HISTORY_KEY
from coat_jax.models.loading import PROMPT_FORMAT_KEY, Model, ModelFiles
from coat_jax.storage.formats import Json
from coat_jax.storage.paths import local_output

logger = logging.getLogger(__name__)


def free_folder(out: str | os.PathLike[str]) -> Path:
    folder = local_output(out)
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise CoatError(f"{folder} already holds something. Export to a new folder, or remove it first.")
    return folder


def export_model(model: Model, out: str | os.PathLike[str]) -> Path:
    """Writes a folder that Transformers loads: safetensors, the configs, the tokenizer and a card.

    Args:
        model: What `load_model` gave.
        out: A new or empty folder.

    >>> (coat_jax.export_model(coat_jax.load_model(model), "exported") / "model.safetensors").exists()
    True
    """
    folder = free_folder(out)
    write_model(model, folder, _notes(model), more_files={CARD_FILE: model_card(model).encode()})
    if model.tokenizer.export_warning:
        logger.warning("%s", model.tokenizer.export_warning)
    return folder


def export_adapter(files: ModelFiles, out: str | os.PathLike[str]) -> Path:
    """Writes the adapter of a run with LoRA as PEFT's folder, with the tokenizer and a card."""
    folder = free_folder(out)
    if not files.adapter and Path(files.name, adapters.CONFIG_FILE).is_file():
        raise CoatError(f"{files.name} is PEFT's folder already. Copy it, or merge it by leaving out --adapter.")
    if (adapter := files.adapter) is None:
        raise CoatError(f"{files.name} isn't a run that was trained with --lora. Export it without --adapter.")
    model = Model(files.family, adapter.read(), files.tokenizer, files.prompt_format, history=files.history)
    tensors, config = adapters.to_peft(model.family, model.params, adapter)
    notes = _notes(model) | {adapters.BASE_KEY: {"name": adapter.base, "checksum": adapter.base_checksum}}
    texts = {adapters.CONFIG_FILE: config, adapters.NOTES_FILE: notes}
    written = {name: _json(content) for name, content in texts.items()}
    written |= {**model.tokenizer.files, CARD_FILE: model_card(model, adapter.base).encode()}
    folder.mkdir(parents=True, exist_ok=True)
    write_files(folder, written, tensors, adapters.WEIGHTS_FILE, adapters.CONFIG_FILE)
    return folder


def _notes(model: Model) -> Json:
    history = {HISTORY_KEY: dataclasses.asdict(model.history)} if model.history else {}
    return {PROMPT_FORMAT_KEY: dataclasses.asdict(model.prompt_format), **history}


def _json(content: Mapping[str, Any]) -> bytes:
    return (json.dumps(content, indent=2) + "\n").encode()


def write_model(
    model: Model[Any],
    folder: Path,
    notes: Mapping[str, Any],
    max_length: int | None = None,
    more_files: Mapping[str, bytes] = {},
) -> None:
    """`notes` go into the config, and `max_length` is where Transformers' tokenizer will cut."""
    tensors, config = model.family.to_hugging_face(jax.device_get(model.params))
    files = {**model.tokenizer.files, **more_files, "config.json": _json({**config, **notes})}
    if model.generation:
        # Where this file is, Transformers takes no id from the config.
        special_ids = {name: config[name] for name in SPECIAL_IDS if name in config}
        files[GENERATION_FILE] = _json({**special_ids, **model.generation})
    if max_length:
        settings = json.loads(files.get("tokenizer_config.json", b"{}")) | {"model_max_length": max_length}
        files["tokenizer_config.json"] = json.dumps(settings, indent=2).encode()
    folder.mkdir(parents=True, exist_ok=True)
    write_files(folder, files, tensors)
