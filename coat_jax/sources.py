"""Finds the source that a name stands for: a task file, a data file, a built-in task or a registered SeqIO Task."""

import dataclasses
import importlib
import logging
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from coat_jax.data import concepts
from coat_jax.data.concept_functions import FunctionConcepts
from coat_jax.data.example import Example, Source, has_labels
from coat_jax.data.functions import import_function
from coat_jax.data.holdout import View
from coat_jax.data.in_memory import as_file
from coat_jax.data.readers.files import STANDARD_INPUT_NAMES, named_file, read_lines
from coat_jax.data.readers.records import Record, composed
from coat_jax.data.readers.rows import DATA_SUFFIXES, is_plain_text, names_a_file
from coat_jax.data.task_file import TaskSpec, builtin_tasks, load_task_file
from coat_jax.data.task_source import NAMED_ROLES, DataOptions, TaskSource, file_source
from coat_jax.errors import CoatError
from coat_jax.storage import paths

logger = logging.getLogger(__name__)

TASK_SUFFIXES = (".yaml", ".yml")


def _read_tfds(name: str, split: str) -> Iterator[Record]:
    from coat_jax.tf_data import tfds_records  # TensorFlow is imported only for the sources that need it.

    return tfds_records.read(name, split)


def builtin_source(spec: TaskSpec, data_dir: str | os.PathLike[str] | None = None) -> TaskSource:
    return TaskSource(spec, (paths.data_dir(data_dir),), _read_tfds, published=True)


def fetch_missing(name: str, data_dir: str | os.PathLike[str] | None, splits: Iterable[str]) -> None:
    """Downloads a built-in task's official files if one of these splits has none, unless `HF_HUB_OFFLINE` is set."""
    if not (spec := builtin_tasks().get(name)):
        return
    folder, files = paths.data_dir(data_dir), [spec.splits[split].file for split in splits if split in spec.splits]
    missing = [names for names in files if names and not any((folder / one).is_file() for one in names)]
    if not missing:
        return
    from huggingface_hub import is_offline_mode

    from coat_jax.data import downloads

    if is_offline_mode():
        return
    dataset = Path(missing[0][0]).parts[0]
    try:
        for download in downloads.downloads_of(dataset):
            downloads.fetch_announced(download, data_dir)
    except CoatError as error:
        raise CoatError(
            f"The files of {name} aren't in {folder}, and couldn't be fetched. {error} Set the data folder with "
            f"--data-dir or COAT_DATA_DIR. {spec.obtain}"
        ) from error


def task_file_source(path: str | os.PathLike[str], data_dir: str | os.PathLike[str] | None = None) -> TaskSource:
    """A user's task file. The files that it names are looked for beside it, then in the data folder."""
    file = Path(path).expanduser()
    return TaskSource(load_task_file(file), (file.parent, paths.data_dir(data_dir)), _read_tfds)


def _is_data_file(name: str) -> bool:
    """Whether the name is meant as a bare data file rather than a task."""
    if os.sep in name or name.lower().endswith(DATA_SUFFIXES):
        return True
    return os.path.exists(os.path.expanduser(name)) or name in STANDARD_INPUT_NAMES


def _is_replaced(name: str) -> bool:
    """Whether a user has registered a SeqIO Task of their own under a built-in task's name."""
    if "seqio" not in sys.modules:  # Then there is none, and TensorFlow needn't be imported.
        return False
    from coat_jax.tf_data.seqio_source import is_replaced

    return is_replaced(name)


def _with_options(source: TaskSource, options: DataOptions, model: str | None) -> Source:
    rule = concepts.parse(options.concept or concepts.FIRST_WORD)
    if rule.kind not in concepts.COMPUTED:
        return source.with_options(options)
    rows = dataclasses.replace(
        source.with_options(dataclasses.replace(options, concept=None)), roles=("input", "target"), finds_labels=False
    )
    if rule.kind == concepts.PYTHON:
        return FunctionConcepts(rows, options.concept if callable(options.concept) else import_function(rule.argument))
    if not (model := rule.model or model):
        raise CoatError(
            f"Clusters need a model's encoder. Name one, as in {concepts.CLUSTERS}:20:google/flan-t5-small."
        )
    from coat_jax.inference.clusters import ClusterConcepts  # JAX is imported only for this concept.

    return ClusterConcepts(rows, model, rule.count)


def open_source(
    name: Any,
    data_dir: str | os.PathLike[str] | None = None,
    options: DataOptions | None = None,
    module: str | None = None,
    model: str | None = None,
) -> Source:
    """The source of a name, a path, or rows in memory. A source stays as it is.

    `module` is imported first, to register a SeqIO Task of the user's. `model` makes the embeddings for
    a `clusters` concept that names no model of its own.

    A name is looked up among SeqIO's Tasks first. Where that is one of ours unchanged, its files are read directly.
    """
    if isinstance(name, Source):
        return name
    name, options = as_file(name, "data"), options or DataOptions()
    if module:
        import_task_module(module)
    if name.lower().endswith(TASK_SUFFIXES):
        return _with_options(task_file_source(name, data_dir), options, model)
    if (spec := builtin_tasks().get(name)) and not _is_replaced(name):
        return _with_options(builtin_source(spec, data_dir), options, model)
    if not spec and _is_data_file(name):
        return _with_options(file_source(name), options, model)
    if spec and spec.concept == concepts.LABEL_MAPPING:
        options = dataclasses.replace(options, concept=options.concept or spec.concept)
    from coat_jax.tf_data.seqio_source import SeqioSource

    return SeqioSource.named(name, options, data_dir, model)


def under_first_defaults(source: Source) -> Source:
    """The source as the first edition of the defaults read it."""
    if isinstance(source, View):
        return dataclasses.replace(source, source=under_first_defaults(source.source))
    if isinstance(source, TaskSource):
        return dataclasses.replace(source, finds_labels=False, whole_inputs=False)
    return source


def columns_read(file: str, options: DataOptions) -> set[str] | None:
    """The fields of a data file that training reads. None is all, which a concept function sees."""
    if (kind := concepts.parse(options.concept or concepts.FIRST_WORD).kind) == concepts.PYTHON:
        return None
    source = file_source(file).with_options(options)
    if kind in concepts.COMPUTED:
        source = dataclasses.replace(source, roles=("input", "target"))
    return source.columns_read("train")


def members_of(name: str, module: str | None = None) -> dict[str, float]:
    """The Tasks of a SeqIO Mixture, with their shares. Any other name is its own only member."""
    if module:
        import_task_module(module)
    is_file = _is_data_file(name) or name.lower().endswith(TASK_SUFFIXES)
    if is_file or (name in builtin_tasks() and not _is_replaced(name)):
        return {name: 1.0}
    from coat_jax.tf_data.seqio_source import mixture_shares

    return mixture_shares(name) or {name: 1.0}


def named_fields(name: str, options: DataOptions) -> dict[str, str]:
    """The fields that a task file or the options name for the input, the context and the target."""
    spec = task_file_source(name).spec if name.lower().endswith(TASK_SUFFIXES) else builtin_tasks().get(name)
    names = {role: getattr(options, f"{role}_field") or (spec and getattr(spec.fields, role)) for role in NAMED_ROLES}
    return {role: field for role, field in names.items() if field}


def import_task_module(module: str) -> None:
    try:
        importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise CoatError(f"The module {module} can't be imported ({error}). Put it on PYTHONPATH.") from error


def with_default_fields(source: Source, fields: Mapping[str, str]) -> Source:
    """For answering: its rows need no concept, and these fields are read where a file has them."""
    if isinstance(source, TaskSource):
        return dataclasses.replace(source, roles=("input", "target"), likely_fields=fields)
    return source


def read_demonstrations(
    name: Any,
    data_dir: str | None = None,
    options: DataOptions | None = None,
    likely_fields: Mapping[str, str] = {},
) -> tuple[list[Example], str]:
    """The training split's examples, which need no concept here, and the source's instruction.

    Those of a table of labels have their labels as their concepts, by which `predict` knows to answer with one.
    `likely_fields` are read where the file has them and nothing names others, as a model's `history.fields` are.
    """
    source = with_default_fields(open_source(name, data_dir, options), likely_fields)
    examples = list(source.examples("train"))
    if has_labels(source):
        examples = [dataclasses.replace(one, concepts=one.targets) for one in examples]
    return examples, source.instruction


def _inputs_in(name: str, options: DataOptions, likely_fields: Mapping[str, str]) -> Iterable[Example]:
    source, path = file_source(name).with_options(options), named_file(name)
    source = dataclasses.replace(source, roles=("input",), likely_fields=likely_fields)
    if not is_plain_text(path, options.encoding, source.wanted_names):
        return source.examples("train")
    lines = enumerate(read_lines(path, options.encoding), 1)
    inputs = [Example(str(number), composed(line.strip())) for number, line in lines if line.strip()]
    if len(inputs) > 1 and all("\t" in one.input for one in inputs):
        raise CoatError(
            f"Each line of {path} has a tab, so it seems to be a table without a header. Add a first line that names "
            "its columns, with `text` for the input. If each line is one input, replace the tabs with spaces."
        )
    return inputs


def read_inputs(
    arguments: Sequence[str], options: DataOptions | None = None, likely_fields: Mapping[str, str] = {}
) -> list[Example]:
    """Inputs to answer. An argument is a data file, a `.txt` file with an input a line, `-`, or an input itself."""
    options = options or DataOptions()
    inputs: list[Example] = []
    for argument in arguments:
        if names_a_file(argument):
            inputs += _inputs_in(argument, options, likely_fields)
        elif argument.strip():
            inputs.append(Example(str(len(inputs) + 1), composed(argument.strip())))
        else:
            raise CoatError("An input is empty.")
    if not inputs:
        raise CoatError(f"There is no input in {', '.join(arguments)}.")
    return inputs
