"""Writes a model as a Hugging Face folder, or a run's adapter as PEFT's, with a card that says how to use it."""

import dataclasses
import json
import logging
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import yaml
from tabulate import tabulate

from coat_jax.data.prompt import ChatFormat
from coat_jax.errors import CoatError
from coat_jax.models import adapters
from coat_jax.models.hf_files import GENERATION_FILE, SPECIAL_IDS, write_files
from coat_jax.models.history import HISTORY_KEY
from coat_jax.models.loading import PROMPT_FORMAT_KEY, Model, ModelFiles
from coat_jax.storage.formats import Json
from coat_jax.storage.paths import local_output

logger = logging.getLogger(__name__)

CARD_FILE = "README.md"

_USAGE = """\
from {library} import {loader}
from transformers import AutoTokenizer

folder = "."  # this folder, or its name on the Hub
tokenizer = AutoTokenizer.from_pretrained(folder)
model = {loader}.from_pretrained(folder)
prompt = {prompt!r}
inputs = tokenizer(prompt, add_special_tokens={framed}, return_tensors="pt")
tokens = model.generate(**inputs, max_new_tokens=64, do_sample=False)[0]
{answer}"""
_UNTIE = (
    "Set `model.config.tie_word_embeddings = False` before you hand the loaded model to a tool that calls "
    "`tie_weights`, such as lm-evaluation-harness. Under Transformers 5 that call would overwrite its output layer."
)
_ANSWER = "print(tokenizer.decode(tokens, skip_special_tokens=True))"
_CHAT_ANSWER = "print(tokenizer.decode(tokens[inputs.input_ids.shape[1] :], skip_special_tokens=True))"
_CAUSAL_ANSWER = """\
text = tokenizer.decode(tokens[inputs.input_ids.shape[1] :], skip_special_tokens=True)
print(text.split("\\n")[0].strip())"""


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(value: object) -> str:
    """A user's text stays text, in a table too."""
    text = " ".join(str(value).split()).replace("|", "\\|")
    space = " " * ("`" in text)
    return f"{_ticks(text, 1)}{space}{text}{space}{_ticks(text, 1)}"


def _block(text: str, language: str) -> str:
    return f"{_ticks(text, 3)}{language}\n{text}\n{_ticks(text, 3)}"


def _table(headers: tuple[str, str], rows: Mapping[str, Any]) -> str:
    return tabulate([(name, _code(value)) for name, value in rows.items()], headers, "github", disable_numparse=True)


def _training(model: Model) -> list[str]:
    if (history := model.history) is None:
        return ["These weights were exported by coat_jax, which has no record of their training."]
    facts: dict[str, Any] = {"Base model": history.base_model, "Data": ", then ".join(history.data)}
    facts["Updates"] = history.updates
    losses = {"Validation loss before": history.validation_loss_before, "Validation loss": history.validation_loss}
    facts |= {name: f"{loss:.4f}" for name, loss in losses.items() if loss is not None}
    return [
        "This model was trained by coat_jax to answer from a few demonstrations. The method is Concept-aware Training "
        "(CoAT), or one of its ablations if `STRATEGY` isn't `coat`. The licences of the base model and of the data "
        "still apply.",
        _table(("Training", ""), facts),
        "## Recipe",
        _table(("Setting", "Value"), {name.upper(): value for name, value in history.recipe.items()}),
    ]


def model_card(model: Model, adapter_base: str | None = None) -> str:
    """With an `adapter_base`, the card is that of PEFT's folder."""
    history, causal = model.history, model.family.causal
    shown = [("What is 2 + 2?", "4"), ("What is 3 + 3?", "6")]
    prompt = model.prompt_format.prompt(shown, "What is 4 + 1?", history.instruction if history else "")
    kind = "CausalLM" if causal else "Seq2SeqLM"
    loader = f"AutoPeftModelFor{kind}" if adapter_base else f"AutoModelFor{kind}"
    library, answer = "peft" if adapter_base else "transformers", _CAUSAL_ANSWER if causal else _ANSWER
    layout = "Each demonstration starts a line, and the last line has the input to answer."
    layout += " The answer is a space, one line of text and a line break." * causal
    if chat := isinstance(model.prompt_format, ChatFormat):
        layout, answer = "Each demonstration is a user's turn and the assistant's.", _CHAT_ANSWER
    metadata: dict[str, Any] = {"library_name": library, "tags": ["coat", "few-shot"]}
    # The Hub refuses a card whose base model isn't one of its names.
    if re.fullmatch(r"[\w.-]+/[\w.-]+", base := adapter_base or (history.base_model if history else "")):
        metadata["base_model"] = base
    parts = [
        f"---\n{yaml.safe_dump(metadata)}---",
        "# A LoRA adapter for few-shot learning" if adapter_base else "# A few-shot learner",
        *_training(model),
        "## Prompt format",
        f"{layout} An input that has a context is written `INPUT Context: CONTEXT`.",
        _block(prompt, "text"),
        "## Use",
        _block("coat predict --model . --demos demonstrations.jsonl inputs.jsonl", "sh"),
    ]
    if history and history.fields:
        parts += ["It reads these fields where a file has them.", _table(("Part", "Field"), history.fields)]
    usage = _USAGE.format(library=library, loader=loader, prompt=prompt, answer=answer, framed=not chat)
    return "\n\n".join([*parts, "Or, in Python:", _block(usage, "python"), *[_UNTIE] * (not causal)]) + "\n"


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
    written = {adapters.CONFIG_FILE: _json(config), adapters.NOTES_FILE: _json(notes)}
    written |= {**model.tokenizer.files, CARD_FILE: model_card(model, adapter.base).encode()}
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
    write_files(folder, files, tensors)
