"""The evaluation tasks and their groups by name. `coat eval` and SeqIO's registry both take them from here."""

import dataclasses
import functools
import logging
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from coat_jax import sources
from coat_jax.data.collections import task_files
from coat_jax.data.concepts import CLUSTERS, LABEL_MAPPING
from coat_jax.data.concepts import parse as parse_concept
from coat_jax.data.example import Source
from coat_jax.data.readers.files import STANDARD_INPUT_NAMES
from coat_jax.data.task_file import builtin_tasks
from coat_jax.data.task_source import DataOptions
from coat_jax.errors import CoatError, did_you_mean
from coat_jax.evaluation.official import SCRIPTS
from coat_jax.evaluation.suites import concepts, natural_instructions, new_labels, own, super_glue
from coat_jax.evaluation.suites.files import Folders
from coat_jax.evaluation.task import CONCEPTS, LABELS, NEW_LABELS, SUPER_GLUE, EvaluationTask, MissingData
from coat_jax.models.history import History
from coat_jax.storage.migrations import has_first_defaults
from coat_jax.storage.run_folder import RunFolder

logger = logging.getLogger(__name__)

FEW_SHOT = "_few_shot"
SYNTHETIC_CONCEPTS = ("concepts_teabreac", "concepts_generated")


def _unseen_chains(name: str, folders: Folders) -> EvaluationTask:
    return own.unseen_concepts(name, sources.open_source(name.removeprefix("concepts_"), folders.data_dir))


@functools.cache
def built_in() -> dict[str, Callable[[Folders], EvaluationTask]]:
    """How to read each built-in task."""
    natural = (concepts.glue_diagnostics, concepts.hotpot_qa, concepts.openbookqa, concepts.worldtree)
    readers: list[tuple[str, Callable[[str, Folders], EvaluationTask], Sequence[str]]] = [
        ("super_glue_", super_glue.quality, list(super_glue.DATASETS)),
        ("", natural_instructions.built_in, list(natural_instructions.known_tasks())),
        ("label_reliance_", super_glue.label_reliance, super_glue.WITH_DISCRETE_LABELS),
        ("", _unseen_chains, SYNTHETIC_CONCEPTS),
        (f"{NEW_LABELS}_", new_labels.built_in, new_labels.DATASETS),
    ]
    tasks = {prefix + name: functools.partial(read, name) for prefix, read, names in readers for name in names}
    return {**tasks, **{f"concepts_{read.__name__}": read for read in natural}}


@functools.cache
def groups() -> dict[str, list[str]]:
    """The tasks of each group. `paper` is everything that the paper evaluates."""
    by_family = {
        family: [name for name in built_in() if name.startswith(family)] for family in (SUPER_GLUE, CONCEPTS, LABELS)
    }
    of_instructions = natural_instructions.groups()
    everything = [name for names in (*by_family.values(), of_instructions["natural_instructions"]) for name in names]
    of_new_labels = [name for name in built_in() if name.startswith(NEW_LABELS)]
    return {NEW_LABELS: of_new_labels, "paper": everything, **by_family, **of_instructions}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Reading:
    """How to read tasks that aren't built in.

    With `options.concept` a task is asked with concept-sharing demonstrations too. `unseen_by` is a run folder: only
    the concepts that it held out are asked about. `metric` names a benchmark, such as "squad", whose official
    metrics are given too. `model` makes the embeddings for `clusters` that name no model of their own.
    With `as_predict`, a model's history, rows are read as `coat predict` reads them for that model: by the fields that
    it was trained on, and under the instruction of the demonstrations' task or else of its training.
    """

    options: DataOptions = dataclasses.field(default_factory=DataOptions)
    demos: str | None = None
    split: str | None = None
    unseen_by: str | None = None
    module: str | None = None
    metric: str | None = None
    model: str | None = dataclasses.field(default=None, compare=False)
    as_predict: History | None = dataclasses.field(default=None, compare=False)

    def __post_init__(self) -> None:
        if self.metric is not None and self.metric not in SCRIPTS:
            raise CoatError(f"--metric takes one of {', '.join(SCRIPTS)}, not {self.metric!r}.")
        if self.unseen_by and (self.demos or self.split):
            logger.warning("--unseen-by takes its rows from every split, so --demos and --split aren't used.")


def _held_out_concepts(run: str) -> list[str]:
    if not RunFolder(run).exists():
        raise CoatError(f"{run} isn't a run folder.")
    if not (held_out := RunFolder(run).read_manifest()["held_out_concepts"]):
        raise CoatError(f"{run} held out no concept. Train with HELD_OUT_CONCEPTS above 0.")
    return list(held_out)


def _in_clusters_of(demos: Source, source: Source) -> Source:
    from coat_jax.inference.clusters import ClusterConcepts  # JAX is imported only for this concept.

    if not (isinstance(source, ClusterConcepts) and isinstance(demos, ClusterConcepts)):
        raise CoatError("Clusters are made of files and task files, not of SeqIO Tasks.")
    return dataclasses.replace(source, fitted_on=demos)


def _own_task(name: str, folders: Folders, reading: Reading) -> EvaluationTask:
    options, path = reading.options, Path(name).expanduser()
    if options.concept == LABEL_MAPPING:
        raise CoatError(
            f"Demonstrations that share a sample's {LABEL_MAPPING} concept would all have its label. Use --rank."
        )
    if path.is_file() and (task := natural_instructions.read_file(path, options.encoding)):
        if reading.demos or options.concept or reading.unseen_by:
            raise CoatError(f"{name} is a Natural-Instructions task, which has its own demonstrations and no concept.")
        return task if options.instruction is None else dataclasses.replace(task, instruction=options.instruction)
    # A run's held-out clusters were made by the model that it started from, and another's would only share their names.
    model = None if reading.unseen_by else reading.model
    source = sources.open_source(name, folders.data_dir, options, reading.module, model)
    bare = source.name == "file"
    label = re.sub(r"(\.\w+)(\.gz)?$", "", path.name) if bare else source.name
    label = "stdin" if name in STANDARD_INPUT_NAMES else label
    if reading.unseen_by:
        held_out = _held_out_concepts(reading.unseen_by)
        if has_first_defaults(RunFolder(reading.unseen_by).read_manifest()):
            source = sources.under_first_defaults(source)
        return own.unseen_concepts(label, source, held_out)
    demos = sources.open_source(reading.demos, folders.data_dir, options, model=model) if reading.demos else None
    if demos and options.concept and parse_concept(options.concept).kind == CLUSTERS:
        source = _in_clusters_of(demos, source)
    split = reading.split or ("train" if bare else None)
    if not reading.as_predict or options.concept:
        return own.from_source(label, source, split=split, demos=demos, compare_concepts=bool(options.concept))
    history, instruction = reading.as_predict, (demos and demos.instruction) or source.instruction
    task = own.from_source(label, source, split=split, demos=demos, fields=history.fields)
    return dataclasses.replace(task, instruction=history.instruction_to_use(instruction, options.instruction))


def canonical(name: str) -> str:
    """Takes `CB`, `super_glue/AX-b` and Natural-Instructions' own names too."""
    short = name.lower().removeprefix("super_glue/").replace("-", "")
    if short in super_glue.DATASETS:
        return f"super_glue_{short}"
    if re.fullmatch(r"task\d+(_[\w.-]+)?", name) and not name.endswith((".json", ".gz")) and not os.path.exists(name):
        return natural_instructions.task_name(f"{name}_")
    return name.removesuffix(FEW_SHOT) if name.removesuffix(FEW_SHOT) in builtin_tasks() else name


def _is_built_in(name: str) -> bool:
    return name in built_in() or name in groups() or bool(re.fullmatch(r"ni_task\d+", name))


def _of_group(group: str, folders: Folders) -> Iterator[EvaluationTask]:
    missing = {}
    for name in groups()[group]:
        try:
            yield built_in()[name](folders)
        except MissingData as error:
            missing[name] = error
    if len(missing) == len(groups()[group]):
        raise next(iter(missing.values()))
    if missing:
        logger.warning("%s goes on without %s. %s", group, ", ".join(missing), next(iter(missing.values())))


def _named(name: str, folders: Folders, reading: Reading) -> Iterator[EvaluationTask]:
    if name in groups():
        yield from _of_group(name, folders)
    elif _is_built_in(name):
        yield built_in().get(name, functools.partial(natural_instructions.built_in, name))(folders)
    elif re.fullmatch(r"\w+", name) and not (name in builtin_tasks() or reading.module or os.path.exists(name)):
        close = did_you_mean(name, [*groups(), *built_in(), *builtin_tasks()])
        raise CoatError(f"{name} isn't a file or a task.{close} `coat data list` shows the tasks.")
    elif (files := task_files(Path(name).expanduser())) and not (reading.unseen_by or reading.options.concept):
        yield from (task for file in files for task in _named(os.fspath(file), folders, reading))
    else:
        task = _own_task(name, folders, reading)
        official = SCRIPTS[reading.metric] if reading.metric else ()
        yield dataclasses.replace(task, metrics=tuple(dict.fromkeys(task.metrics + official)))


def find_tasks(
    names: Sequence[str | os.PathLike[str]] | str | os.PathLike[str],
    folders: Folders | None = None,
    reading: Reading | Callable[[str], Reading] | None = None,
) -> list[EvaluationTask]:
    """The tasks that the names of tasks, groups and files stand for, each once. A group skips what is missing.

    `reading` is one for all names, or gives each name's own.
    """
    names = [names] if isinstance(names, str | os.PathLike) else names
    wanted, reading = list(dict.fromkeys(canonical(os.fspath(name)) for name in names)), reading or Reading()
    if isinstance(reading, Reading) and reading != Reading() and all(map(_is_built_in, wanted)):
        raise CoatError(
            "--demos, --metric and the flags for reading data are for your own files, and these tasks are built in."
        )
    tasks: dict[str, EvaluationTask] = {}
    for name in wanted:
        for task in _named(name, folders or Folders(), reading(name) if callable(reading) else reading):
            if task.name in tasks and not _is_built_in(name):
                raise CoatError(f"{name} would be the second task called {task.name}. Rename it.")
            tasks[task.name] = task
    return list(tasks.values())


def limit_templates(
    tasks: Sequence[EvaluationTask], most: int | None, by_task: Mapping[str, int | None]
) -> list[EvaluationTask]:
    """The tasks with only their first `most` templates, or as many as `by_task` says. None keeps all."""
    limits = {canonical(name): count for name, count in by_task.items()}
    if unknown := sorted(limits.keys() - {task.name for task in tasks}):
        raise CoatError(f"--templates names {unknown[0]}, which isn't among the tasks.")
    return [
        dataclasses.replace(task, templates=dict(list(task.templates.items())[: limits.get(task.name, most)]))
        for task in tasks
    ]
