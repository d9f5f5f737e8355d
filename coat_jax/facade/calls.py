"""One call for each of the commands `train`, `construct`, `predict` and `eval`.

Wherever they take data, that is a path, a built-in task's name, a pandas DataFrame, a Hugging Face Dataset, or a
list of dictionaries or of pairs of a text and its answer.
A model is a Hugging Face name or folder, or a run's folder.
"""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import pydantic
from pydantic import NonNegativeInt, PositiveInt

from coat_jax import runtime
from coat_jax.data.example import Example
from coat_jax.data.in_memory import TWO_TEXTS, WITH_ANSWER, as_file_for_now, as_lasting_file
from coat_jax.data.task_source import DataOptions
from coat_jax.data.validation import validated, with_checked_arguments
from coat_jax.errors import CoatError, did_you_mean
from coat_jax.evaluation import catalogue, run
from coat_jax.evaluation.prompts import Protocol
from coat_jax.inference.choice import Choice
from coat_jax.models.history import NO_HISTORY, ranks_by_default
from coat_jax.models.loading import Model, open_model
from coat_jax.predict import predict as answer_each
from coat_jax.selection.construct import Construction
from coat_jax.selection.rules import Rules
from coat_jax.sources import columns_read, open_source, read_demonstrations, read_inputs
from coat_jax.training import embedded
from coat_jax.training.recipe import Recipe
from coat_jax.training.run import Outcome

_Name = str | os.PathLike[str]
_Group = TypeVar("_Group")


def _refuse_unknown(call: str, settings: Mapping[str, Any], *groups: type) -> None:
    known = [field.name for group in groups for field in dataclasses.fields(group)]
    if unknown := [name for name in settings if name not in known]:
        raise CoatError(f"{call} has no argument {unknown[0]!r}.{did_you_mean(unknown[0], known)}")


def _group(kind: type[_Group], settings: Mapping[str, Any]) -> _Group:
    """The dataclass with those of the settings that are its own."""
    own = {field.name: settings[field.name] for field in dataclasses.fields(kind) if field.name in settings}  # type: ignore[arg-type]
    holder = pydantic.create_model("Settings", group=(kind, ...))
    return validated(holder, {"group": own}, naming=lambda path: str(path[-1])).group  # type: ignore[attr-defined]


@with_checked_arguments
def train(
    recipe: Any,
    on_start: Callable[[Recipe, int], None] = lambda recipe, step: None,
    on_update: Callable[[Mapping[str, Any]], None] = lambda row: None,
    *,
    model: _Name | None = None,
    out: _Name | None = None,
    validation: Any = None,
    final_weights_only: bool = False,
    **settings: Any,
) -> Outcome:
    """Trains a model with CoAT. The same call resumes a run that was stopped.

    Args:
        recipe: The rows to learn from, such as questions with their contexts and answers. A whole `Recipe` will do
            too, without `model`, `out`, `validation` and `settings`.
        on_start: Gets the recipe as it was fitted to the data, and the number of updates already made.
        on_update: Gets each update's figures as a dictionary, such as its `step` and `loss`. An update that was
            validated also has `validation_loss`.
        model: The model to start from.
        out: The run's folder. Any call here takes that folder as its `model`.
        validation: The rows that decide when to stop. By default, a tenth of the data is held out.
        final_weights_only: At the end, keep the best weights in place of all checkpoints, which are far larger.
        settings: Any of `docs/reference/settings.md` in lower case, such as `train_steps`, `one_round` or `trackers`.

    >>> outcome = coat_jax.train(questions, model=model, out="run", train_steps=1, batch_size=2, k_max=2, candidates=2)
    >>> outcome.step
    1
    """
    if isinstance(recipe, Recipe):
        if model or out or validation is not None or settings:
            raise CoatError("A Recipe holds all the settings. With one, leave out model, out and the others.")
        return embedded.train(recipe, on_start, on_update, final_weights_only=final_weights_only)
    if model is None or out is None:
        raise CoatError(f"train needs the argument {'model' if model is None else 'out'}.")
    runtime.configure()
    read = functools.partial(columns_read, options=_group(DataOptions, settings))
    given = {"mixture_or_task_name": as_lasting_file(recipe, "data", read), "pretrained_model": os.fspath(model)}
    if validation is not None:
        given["validation_file"] = as_lasting_file(validation, "validation", read)
    whole = {**settings, **given, "model_dir": os.fspath(out)}
    made = Recipe.from_settings(whole, in_capitals=False)
    return embedded.train(made, on_start, on_update, final_weights_only=final_weights_only)


@with_checked_arguments
def construct(
    data: Any,
    *,
    model: _Name | None = None,
    limit: PositiveInt | None = None,
    seed: NonNegativeInt = 0,
    allow_unknown: bool = False,
    **settings: Any,
) -> list[dict[str, Any]]:
    """CoAT's few-shot training prompts under a model's present weights, for any other trainer.

    Args:
        data: The rows to make prompts of.
        model: The model for which the hardest demonstrations are picked. Another `strategy` than "coat" needs none.
        limit: Stop after this many prompts.
        seed: Decides each prompt's candidates and its number of demonstrations.
        allow_unknown: Go on although the model can't spell much of the text.
        settings: Those of `Rules`, such as `k_max` or `strategy`, and those for reading data, such as `concept`.

    >>> prompts = coat_jax.construct(questions, model=model, limit=2, k_max=2, candidates=2)
    >>> [len(prompt["demonstrations"]) for prompt in prompts]
    [2, 2]
    """
    _refuse_unknown("construct", settings, Rules, DataOptions)
    rules, options = _group(Rules, settings), _group(DataOptions, settings)
    runtime.configure()
    with as_file_for_now(data, "data") as file:
        source = open_source(file, options=options, model=os.fspath(model) if model else None)
        files = open_model(model) if model else None
        return list(Construction(source, files, rules, seed=seed, limit=limit, allow_unknown=allow_unknown).records())


def _parts_of_pairs(inputs: Any, shown: list[Example]) -> tuple[str, str]:
    """An input that is a pair is two texts, unless all pairs end in a demonstration's answer, which is then theirs."""
    answers = {target for one in shown for target in one.targets}
    pairs = [one for one in inputs if isinstance(one, tuple | list)] if isinstance(inputs, list | tuple) else []
    return WITH_ANSWER if pairs and all(str(one[-1]) in answers for one in pairs if one) else TWO_TEXTS


@with_checked_arguments
def predict(
    model: Any,
    demonstrations: Any,
    inputs: Any,
    *,
    max_target_tokens: PositiveInt = Rules.max_target_tokens,
    allow_unknown: bool = False,
    penalties: bool = False,
    **settings: Any,
) -> list[dict[str, Any]]:
    """Answers inputs from a few demonstrations. Each record has an input's `id`, `input` and `prediction`.

    Args:
        model: The model that answers, or what `load_model` gave.
        demonstrations: Inputs with their answers, or None.
        inputs: A text, a list of texts or of pairs of a text and its context, or a table like the demonstrations.
        max_target_tokens: The longest answer.
        allow_unknown: Go on although the model can't spell much of the text.
        penalties: Apply those of the model's generation config, on repeats and on lengths.
        settings: Those of `Choice`, such as `k`, or `rank=True` to answer with one of the demonstrations' labels.
            Also those for reading data, such as `instruction` or `input_field`.

    >>> (record,) = coat_jax.predict(model, [("Lovely soup.", "good"), ("Cold.", "bad")], "Tasty.", rank=True)
    >>> sorted(record["probabilities"])
    ['bad', 'good']
    """
    _refuse_unknown("predict", settings, Choice, DataOptions)
    if not isinstance(model, str | os.PathLike | Model):
        raise CoatError(f"model must be a name, a folder or a loaded model, not {model!r:.60}.")
    choice, options = _group(Choice, settings), _group(DataOptions, settings)
    runtime.configure()
    loaded = model if isinstance(model, Model) else open_model(model).load()
    history = loaded.history or NO_HISTORY
    shown, instruction = list[Example](), options.instruction
    if demonstrations is not None:
        with as_file_for_now(demonstrations, "demonstrations") as file:
            shown, instruction = read_demonstrations(file, None, options, history.fields)
    with as_file_for_now(inputs, "inputs", _parts_of_pairs(inputs, shown)) as file:
        asked = read_inputs([file], options, history.fields)
    how = {**dataclasses.asdict(choice), "instruction": history.instruction_unless(instruction, options.instruction)}
    how |= {"allow_unknown": allow_unknown, "penalties": penalties}
    return list(answer_each(loaded, shown, asked, max_target_tokens=max_target_tokens, **how))


@with_checked_arguments
def evaluate(
    model: _Name,
    data: Any,
    *,
    out: _Name,
    demonstrations: Any = None,
    name: str | None = None,
    limit: PositiveInt | None = None,
    max_target_tokens: PositiveInt = Rules.max_target_tokens,
    allow_unknown: bool = False,
    penalties: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Scores a model's few-shot answers, and gives what it writes to `results.json`. `coat compare` reads `out`.

    Args:
        model: The model to score.
        data: Rows with their right answers.
        out: The folder for the answers and results. The same call resumes there.
        demonstrations: The rows to show. By default, each row is shown some of the others.
        name: What a report calls the model.
        limit: Ask about a seeded choice of this many rows.
        max_target_tokens: The longest answer.
        allow_unknown: Go on although the model can't spell much of the text.
        penalties: Apply those of the model's generation config, on repeats and on lengths.
        settings: Those of `Choice`, such as `k`, `seed` or `rank`, and those for reading data.

    >>> results = coat_jax.evaluate(model, questions, out="scores", limit=4, k=2, max_target_tokens=8)
    >>> results["tasks"]["data"]["conditions"]["random"]["samples"]
    4
    """
    _refuse_unknown("evaluate", settings, Choice, DataOptions)
    choice, options = _group(Choice, settings), _group(DataOptions, settings)
    runtime.configure()
    files = open_model(model)
    history = files.history or NO_HISTORY
    chooses = ranks_by_default(history) or choice != Choice(k=choice.k, seed=choice.seed)
    with contextlib.ExitStack() as stack:
        demos = (
            None if demonstrations is None else stack.enter_context(as_file_for_now(demonstrations, "demonstrations"))
        )
        reading = catalogue.Reading(options=options, demos=demos, as_predict=history if chooses else None)
        tasks = catalogue.find_tasks(stack.enter_context(as_file_for_now(data, "data")), reading=reading)
    k = Protocol.k if choice.k is None else choice.k
    protocol = Protocol(
        k=k,
        seed=choice.seed,
        limit=limit,
        prompt_format=files.prompt_format,
        choice=choice if chooses else None,
        for_labels=Choice(k=choice.k, seed=choice.seed),
    )
    return run.evaluate(
        files,
        tasks,
        Path(out),
        protocol,
        name=name,
        max_target_tokens=max_target_tokens,
        allow_unknown=allow_unknown,
        penalties=penalties,
    )
