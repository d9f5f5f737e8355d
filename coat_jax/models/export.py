"""Writes a model as a Hugging Face folder."""

import dataclasses
import json
import os
import shutil
from pathlib import Path

import safetensors.numpy

from coat_jax.errors import CoatError
from coat_jax.models.config import to_hugging_face
from coat_jax.models.hf_names import params_to_hugging_face
from coat_jax.models.loading import PROMPT_FORMAT_KEY, Model
from coat_jax.paths import local_output


def free_folder(out: str | os.PathLike[str]) -> Path:
    folder = local_output(out)
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise CoatError(f"{folder} already holds something. Export to a new folder, or remove it first.")
    return folder


def export_model(model: Model, out: str | os.PathLike[str]) -> Path:
    """Writes safetensors, the config and the tokenizer into a new or empty folder. The config comes last."""
    folder = free_folder(out)
    folder.mkdir(parents=True, exist_ok=True)
    config = to_hugging_face(model.config) | {PROMPT_FORMAT_KEY: dataclasses.asdict(model.prompt_format)}
    try:
        for name, content in model.tokenizer.files.items():
            (folder / name).write_bytes(content)
        tensors = params_to_hugging_face(model.config, model.params)
        safetensors.numpy.save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
        (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
        # safetensors writes for the owner alone.
        shutil.copymode(folder / "config.json", folder / "model.safetensors")
    except BaseException:
        for file in folder.iterdir():
            file.unlink()
        raise
    return folder
