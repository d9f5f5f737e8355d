"""Refuses a command that would write over one of its inputs, however the two are named or linked."""

import contextlib
import glob
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from coat_jax.errors import CoatError
from coat_jax.storage import paths

# The settings whose values name what a command reads: files, tasks, or rules such as `python:FILE:FUNCTION`.
DATA = (
    *("data", "inputs", "demos", "tasks", "task", "train", "unlabeled", "test", "study", "chains", "language"),
    *("concept", "mixture_or_task_name", "validation_file", "strategy"),
)
# Those that name a folder, with the files of it that count. A user may keep results of their own beside these.
_MODEL_FILES = (
    *("*config.json", "*.safetensors*", "*.bin", "*.bin.*", "*.msgpack*", "*.model", "*token*.json", "vocab.*"),
    *("merges.txt", "tokenizer/*", "checkpoint_*/**/*", "frozen_base/*", "classifier/*", "run.json", "pet.json"),
    "final_weights/*",
)
_MODELS = ("model", "pretrained_model", "initial_checkpoint_path", "tokenizer", "unseen_by", "embedder")
RUN_LOGS = ("metrics.jsonl", "validation.jsonl", "prompts.jsonl", "checksums.jsonl")
EVALUATION_FILES = ("results.json", "samples.jsonl", "answers.jsonl")
FOLDERS = {
    **dict.fromkeys(_MODELS, (*_MODEL_FILES, *RUN_LOGS)),
    "folders": EVALUATION_FILES,
}


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def _data_files(name: str, beside: Sequence[Path], data_dir: Path, seen: set[Path]) -> Iterator[Path]:
    """The files that a name may stand for, and in turn all those that such a task file names."""
    from coat_jax.data.readers.files import read_yaml

    places = [folder / os.path.expanduser(part) for folder in beside for part in {name, *name.split(":")}]
    if name.isidentifier():
        places += [paths.task_files_dir() / kind / f"{name}.yaml" for kind in ("", "pet")]
    for file in {place.resolve() for place in places if os.path.isfile(place)} - seen:
        seen.add(file)
        yield file
        if name.lower().endswith((".yaml", ".yml")) or file.suffix.lower() == ".yaml":
            for inner in _texts(read_yaml(file)):
                yield from _data_files(inner, [*beside, file.parent, data_dir], data_dir, seen)


def _inputs(settings: Mapping[str, Any]) -> Iterator[Path | int]:
    data_dir = paths.data_dir(settings.get("data_dir"))
    for name in _texts([settings.get(setting) for setting in DATA]):
        if name == "-":
            yield 0  # The descriptor of standard input, which a shell may have opened on a file.
        else:
            beside = [Path(), *([Path(name).expanduser().parent] if os.sep in name else [])]
            yield from _data_files(name, beside, data_dir, set())
    if (concept := settings.get("concept") or "").startswith("clusters:"):
        yield from _inputs({"model": concept.split(":", 2)[-1]})
    for setting, patterns in FOLDERS.items():
        for folder in _texts(settings.get(setting)):
            yield from (file for pattern in patterns for file in _matching(os.path.expanduser(folder), pattern))


def _matching(folder: str, pattern: str) -> list[Path]:
    return [Path(folder, name) for name in glob.glob(pattern, root_dir=folder, recursive=True)]


def _existing_outputs(out: str, writes: Sequence[str]) -> list[Path]:
    """With the drafts that writing makes beside them."""
    path = os.path.expanduser(out)
    spellings = {"out": glob.escape(path), "stem": glob.escape(os.path.splitext(path)[0])}
    patterns = [pattern.format(**spellings) + end for pattern in writes for end in ("", "*.partial")]
    return [Path(name) for pattern in patterns for name in glob.glob(pattern) if os.path.isfile(name)]


def in_out(*names: str) -> tuple[str, ...]:
    return tuple(f"{{out}}/{name}" for name in names)


def refuse_overwriting(settings: Mapping[str, Any], writes: Sequence[str] = ()) -> None:
    """Beside `out` itself a command `writes` the files of some patterns, in which `{stem}` is it without a suffix."""
    outputs = _existing_outputs(settings["out"], ["{out}", *writes]) if settings.get("out") else []
    if not outputs:
        return
    for source in _inputs(settings):
        for output in outputs:
            with contextlib.suppress(OSError):  # Such as a link that leads nowhere.
                if os.path.samestat(os.stat(source), output.stat()):
                    raise CoatError(f"{output} is an input, and would be overwritten. Name another place with --out.")
