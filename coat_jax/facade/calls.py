"""One call for each of the commands `train`, `construct`, `predict` and `eval`, which go through the same code.

Wherever they take data, that is a path, a built-in task's name, a pandas DataFrame, a Hugging Face Dataset, a source
from `open_source`, or a list of dictionaries or of pairs of a text and its answer.
A model is a Hugging Face name or folder, or a run's folder. Each call imports its heavy libraries when it is made.
"""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import PositiveInt

from coat_jax import runtime
from coat_jax.data.example import Example, Source
from coat_jax.data.in_memory import TWO_TEXTS, WITH_ANSWER, as_file_for_now, as_lasting_file, split_rows
from coat_jax.data.predictions import Abstaining, Prediction
from coat_jax.data.prompt import PromptFormat, Template
from coat_jax.data.task_source import DataOptions, TaskSource
from coat_jax.data.validation import taking_settings
from coat_jax.errors import CoatError
from coat_jax.evaluation.prompts import Protocol
from coat_jax.inference.choice import Answering, Choice
from coat_jax.progress import OnProgress, ignore_progress
from coat_jax.selection.rules import LabelRules, Rules
from coat_jax.settings import built, fields_of, picked
from coat_jax.sources import columns_read, open_source, read_demonstrations, read_inputs, with_default_fields
from coat_jax.storage.files import StrPath
from coat_jax.training.recipe import CONSTRUCTING, FIELDS, READING, Recipe

if TYPE_CHECKING:
    from coat_jax.evaluation.catalogue import Reading
    from coat_jax.models.history import History
    from coat_jax.selection.construct import Construction
    from coat_jax.training.run import Outcome

_Settings = Mapping[str, Any]

# The settings that each job takes, as flags and as arguments.
_OF_A_CLASSIFIER = ("input_field", "context_field", "target_field", "encoding", *fields_of(Abstaining))
_ASKING = fields_of(Choice) | fields_of(Answering) | fields_of(Recipe, READING, "validation_file concept")
PREDICTING = _ASKING | fields_of(Abstaining)
EVALUATING = _ASKING | fields_of(Protocol, "limit max_prompt_chars") | fields_of(Recipe, "concept")


def _with_template(settings: _Settings, template: Template | None, data: Any) -> dict[str, Any]:
    """A source is passed on as rows, so its instruction becomes a setting too, unless one is given."""
    if template and (twice := settings.keys() & {"prompt_format", "instruction"}):
        raise CoatError(f"The template has the {min(twice)}. Give it there alone.")
    words = {"prompt_format": template.words.name, "instruction": template.instruction or None} if template else {}
    merged = {**settings, **words}
    if isinstance(data, Source) and data.instruction and merged.get("instruction") is None:
        merged["instruction"] = data.instruction
    return merged


def _demos_file(rows: Any) -> contextlib.AbstractContextManager[str | None]:
    return contextlib.nullcontext() if rows is None else as_file_for_now(rows, "demonstrations")


@taking_settings(FIELDS)
def train(
    recipe: Any = None,
    on_start: Callable[[Recipe, int], None] = lambda recipe, step: None,
    on_update: Callable[[Mapping[str, Any]], None] = lambda row: None,
    *,
    data: Any = None,
    model: StrPath | None = None,
    out: StrPath | None = None,
    validation: Any = None,
    template: Template | None = None,
    final_weights_only: bool = False,
    **settings: Any,
) -> "Outcome":
    """Trains a model with CoAT. The same call resumes a run that was stopped.

    Args:
        recipe: A whole `Recipe`, which needs no other argument, or else the `data`.
        on_start: Gets the recipe as it was fitted to the data, and the number of updates already made.
        on_update: Gets each update's figures as a dictionary, such as its `step` and `loss`. An update that was
            validated also has `validation_loss`.
        data: The rows to learn from, such as questions with their contexts and answers.
        model: The model to start from.
        out: The run's folder. Any call here takes that folder as its `model`.
        validation: The rows that decide when to stop. By default, a tenth of the data is held out.
        template: The prompts' words and instruction.
        final_weights_only: At the end, keep the best weights in place of all checkpoints, which are far larger.

    >>> outcome = coat_jax.train(questions, model=model, out="run", steps=1, batch_size=2, k=2, candidates=2)
    >>> outcome.step
    1
    """
    from coat_jax.training import embedded

    rows = data if recipe is None else recipe
    given: dict[str, Any] = {"pretrained_model": model, "model_dir": out} | _with_template(settings, template, rows)
    if isinstance(recipe, Recipe):
        if any(one is not None for one in (data, validation, *given.values())):
            raise CoatError("A Recipe holds all the settings. With one, leave out model, out and the others.")
        return embedded.train(recipe, on_start, on_update, final_weights_only=final_weights_only)
    if not ((given["pretrained_model"] or given.get("initial_checkpoint_path")) and given["model_dir"]):
        raise CoatError(f"train needs the argument {'out' if given['pretrained_model'] else 'model'}.")
    runtime.configure()
    read = functools.partial(columns_read, options=built(DataOptions, settings))
    if isinstance(rows, Source) and "validation" in rows.splits and validation is None:
        validation = split_rows(rows, "validation")
    if "mixture_or_task_name" not in given:
        given["mixture_or_task_name"] = as_lasting_file(rows, "data", read)
    if validation is not None:
        given["validation_file"] = as_lasting_file(validation, "validation", read)
    made = Recipe(**{name: value for name, value in given.items() if value is not None or name in settings})
    return embedded.train(made, on_start, on_update, final_weights_only=final_weights_only)


def construction(data: str | Source, model: StrPath | None, settings: _Settings, **choices: Any) -> "Construction":
    """`choices` are further arguments of `Construction`."""
    if "tokenizer" in settings and not model:
        raise CoatError("--tokenizer goes with a bare checkpoint. To count a model's tokens, name it with --model.")
    rules, label_rules, name = built(Rules, settings), built(LabelRules, settings), os.fspath(model) if model else None
    source = open_source(data, settings.get("data_dir"), built(DataOptions, settings), model=name)
    source.describe(choices.get("split", "train"))
    from coat_jax.models.loading import open_model
    from coat_jax.selection.construct import Construction

    files, seed = open_model(model, settings.get("tokenizer")) if model else None, settings.get("random_seed", 0)
    more = picked(settings, ["prompt_format", "dtype", "allow_unknown", "scorer_memory_mb"])
    return Construction(source, files, rules, seed=seed, label_rules=label_rules, **more, **choices)


@taking_settings(CONSTRUCTING)
def construct(
    data: Any,
    *,
    model: StrPath | None = None,
    split: str = "train",
    limit: PositiveInt | None = None,
    scores: bool = False,
    format: str | None = None,
    template: Template | None = None,
    **settings: Any,
) -> list[dict[str, Any]]:
    """CoAT's few-shot training prompts under a model's present weights, for any other trainer.

    Args:
        data: The rows to make prompts of.
        model: The model for which demonstrations are picked. A rule that doesn't score them needs none.
        split: The split of a task.
        limit: Stop after this many prompts.
        scores: Score the picks of any rule.
        format: "prompt-completion" or "messages", for rows as TRL reads them.
        template: The prompts' words and instruction.

    >>> prompts = coat_jax.construct(questions, model=model, limit=2, k=2, candidates=2)
    >>> [len(prompt["demonstrations"]) for prompt in prompts]
    [2, 2]
    """
    runtime.configure()
    settings, choices = _with_template(settings, template, data), {"limit": limit, "scores": scores}
    rows, split = (split_rows(data, split), "train") if isinstance(data, Source) else (data, split)
    with as_file_for_now(rows, "data") as file:
        return list(construction(file, model, settings, split=split, format=format, **choices).records())


def _by_few_shot(folder: StrPath, inputs: Sequence[str], settings: _Settings, _: OnProgress) -> Iterable[Prediction]:
    from coat_jax.facade.classifier import FewShotClassifier

    classifier = FewShotClassifier.load(folder).set_params(**picked(settings, fields_of(Abstaining)))
    return classifier.records(read_inputs(inputs, built(DataOptions, settings), classifier.text_fields))


def _by_pet(folder: StrPath, inputs: Sequence[str], settings: _Settings, report: OnProgress) -> Iterable[Prediction]:
    from coat_jax.pet.predict import label_rows, open_predictor, read_by, rows_to_label
    from coat_jax.pet.splits import Files

    predictor = open_predictor(folder)
    rows = rows_to_label(read_by(predictor.task, built(DataOptions, settings)), inputs, Files())
    return label_rows(predictor, rows, on_progress=report, abstaining=built(Abstaining, settings))[0]


def _saved_classifier(folder: Path) -> Callable[..., Iterable[Prediction]] | None:
    """What labels rows with the classifier in this folder, if it holds one."""
    if (folder / "few_shot.json").is_file():
        return _by_few_shot
    config = folder / "config.json"
    is_pet = (folder / "pet.json").is_file() or (config.is_file() and b'"coat_pet"' in config.read_bytes())
    return _by_pet if is_pet else None


def predictions(
    model: Any, demos: str | None, inputs: Sequence[str], settings: _Settings, on_progress: OnProgress
) -> Iterator[Prediction]:
    """The records as they are made. Each of the `inputs` is a file or a text."""
    from coat_jax.inference.prediction import predict
    from coat_jax.models.history import NO_HISTORY
    from coat_jax.models.loading import Model, open_model

    if not isinstance(model, str | os.PathLike | Model):
        raise CoatError(f"model must be a name, a folder or a loaded model, not {model!r:.60}.")
    if not isinstance(model, Model) and (kind := _saved_classifier(Path(model).expanduser())):
        if extra := [name for name in [*settings, *["demos"] * bool(demos)] if name not in _OF_A_CLASSIFIER]:
            raise CoatError(f"{model} is a saved classifier, with its own rows and settings. Leave out {extra[0]}.")
        yield from kind(model, inputs, settings, on_progress)
        return
    files = model if isinstance(model, Model) else open_model(model, settings.get("tokenizer"))
    history, options = files.history or NO_HISTORY, built(DataOptions, settings)
    shown, instruction, fields = list[Example](), options.instruction, dict(history.fields)
    if demos:
        source = with_default_fields(open_source(demos, settings.get("data_dir"), options), fields)
        shown, instruction = read_demonstrations(source, likely_fields=fields)
        # Without a label beside them, an input's two texts may not look like a pair.
        fields = fields | (source.pair_fields("train") if isinstance(source, TaskSource) else {})
    asked = read_inputs(inputs, options, fields)
    instruction = history.instruction_to_use(instruction, options.instruction)
    template = Template(settings.get("prompt_format") or files.prompt_format, instruction)
    how = picked(settings, fields_of(Choice) | fields_of(Abstaining) | fields_of(Answering))
    records = predict(files if isinstance(files, Model) else files.load(), shown, asked, template=template, **how)
    on_progress(0, len(asked), "")
    for done, record in enumerate(records, 1):
        yield record
        on_progress(done, len(asked), "")


def _parts_of_pairs(inputs: Any, demos: str | None, settings: _Settings) -> tuple[str, str]:
    """An input that is a pair is two texts, unless all pairs end in a demonstration's answer, which is then theirs."""
    pairs = [one for one in inputs if isinstance(one, tuple | list)] if isinstance(inputs, list | tuple) else []
    shown = read_demonstrations(demos, options=built(DataOptions, settings))[0] if pairs and demos else []
    answers = {target for one in shown for target in one.targets}
    return WITH_ANSWER if shown and all(str(one[-1]) in answers for one in pairs if one) else TWO_TEXTS


@taking_settings(PREDICTING)
def predict(
    model: Any,
    demonstrations: Any,
    inputs: Any,
    *,
    template: Template | None = None,
    on_progress: OnProgress = ignore_progress,
    **settings: Any,
) -> list[Prediction]:
    """Answers inputs from a few demonstrations. Each record has an input's `id`, `input` and `prediction`.

    Args:
        model: The model that answers, what `load_model` gave, or the folder of a saved classifier.
        demonstrations: Inputs with their answers, or None.
        inputs: A text, a list of texts or of pairs of a text and its context, or a table like the demonstrations.
        template: The prompts' words and instruction. By default, those that the model was trained with.
        on_progress: Gets the inputs that are answered, all of them, and a note.

    >>> (record,) = coat_jax.predict(model, [("Lovely soup.", "good"), ("Cold.", "bad")], "Tasty.", rank=True)
    >>> sorted(record["probabilities"])
    ['bad', 'good']
    """
    runtime.configure()
    with (
        _demos_file(demonstrations) as demos,
        as_file_for_now(inputs, "inputs", _parts_of_pairs(inputs, demos, settings)) as file,
    ):
        settings = _with_template(settings, template, demonstrations)
        return list(predictions(model, demos, [file], settings, on_progress))


def evaluation_of(
    settings: _Settings, history: "History | None", prompt_format: PromptFormat, **reading: Any
) -> tuple["Reading", Protocol]:
    """How to read and ask a model's tasks. They get the prompts of `predict` if the model or a setting calls for it."""
    from coat_jax.evaluation.catalogue import Reading
    from coat_jax.models.history import NO_HISTORY, ranks_by_default

    choice, plain = built(Choice, settings), Choice(**picked(settings, ["k", "seed"]))
    chooses = ranks_by_default(history) or choice != plain
    protocol = Protocol(
        prompt_format=PromptFormat.named(settings.get("prompt_format") or prompt_format),
        choice=choice if chooses else None,
        for_labels=plain,
        **picked(settings, ["seed", "limit", "max_prompt_chars", "max_prompt_tokens"]),
    )
    as_predict = (history or NO_HISTORY) if chooses else None
    protocol = protocol if choice.k is None else dataclasses.replace(protocol, k=choice.k)
    return Reading(options=built(DataOptions, settings), as_predict=as_predict, **reading), protocol


@taking_settings(EVALUATING)
def evaluate(
    model: Any,
    data: Any,
    *,
    out: StrPath,
    demonstrations: Any = None,
    name: str | None = None,
    template: Template | None = None,
    protocol: Protocol | None = None,
    on_progress: OnProgress = ignore_progress,
    **settings: Any,
) -> dict[str, Any]:
    """Scores a model's few-shot answers, and gives what it writes to `results.json`. `coat compare` reads `out`.

    Args:
        model: The model to score, or what `open_model` gave.
        data: Rows with their right answers, the name of a task or a group, or the tasks that `find_tasks` gave.
        out: The folder for the answers and results. The same call resumes there.
        demonstrations: The rows to show. By default, each row is shown some of the others.
        name: What a report calls the model.
        template: The prompts' words and instruction. By default, those that the model was trained with.
        protocol: How the prompts are made, in place of the settings for that, such as `k` and `limit`.
        on_progress: Gets the prompts that are answered, all of them, and a note.

    >>> results = coat_jax.evaluate(model, questions, out="scores", limit=4, k=2, max_target_tokens=8)
    >>> results["tasks"]["data"]["conditions"]["random"]["samples"]
    4
    """
    from coat_jax.evaluation import catalogue, run
    from coat_jax.evaluation.suites.files import Folders
    from coat_jax.evaluation.task import EvaluationTask
    from coat_jax.models.loading import ModelFiles, open_model

    runtime.configure()
    settings = _with_template(settings, template, data)
    if isinstance(data, Source) and (asked := next((one for one in data.splits if one != "train"), None)):
        data, demonstrations = split_rows(data, asked), data if demonstrations is None else demonstrations
    if protocol and (twice := settings.keys() & {*fields_of(Protocol), *fields_of(Choice)}):
        raise CoatError(f"The protocol has {min(twice)}. Give it there alone.")
    files = model if isinstance(model, ModelFiles) else open_model(model, settings.get("tokenizer"))
    with _demos_file(demonstrations) as demos:
        reading, usual = evaluation_of(settings, files.history, files.prompt_format, demos=demos)
        if not (isinstance(data, list) and data and isinstance(data[0], EvaluationTask)):
            with as_file_for_now(data, "data") as file:
                data = catalogue.find_tasks(file, Folders(settings.get("data_dir")), reading)
    running = picked(settings, fields_of(Answering, without="max_prompt_tokens"))
    return run.evaluate(files, data, Path(out), protocol or usual, name=name, on_progress=on_progress, **running)
