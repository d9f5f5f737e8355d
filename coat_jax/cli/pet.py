"""Classify text from a few labels, with PET or iPET."""

import argparse
import shlex
import typing
from typing import TYPE_CHECKING, Any

from coat_jax.cli import flags, predict
from coat_jax.cli.flags import Switch
from coat_jax.cli.overwrites import in_out
from coat_jax.data.predictions import Abstaining
from coat_jax.data.readers.rows import DATA_SUFFIXES
from coat_jax.data.task_source import DataOptions
from coat_jax.errors import CoatError
from coat_jax.pet.settings import DEFAULT_MODEL, MANY_LABELS, PRESETS, PetSettings, default_preset, make_settings
from coat_jax.settings import built, fields_of
from coat_jax.terminal import show
from coat_jax.training.recipe import Recipe

if TYPE_CHECKING:
    from coat_jax.pet.splits import Data, Files
    from coat_jax.pet.task import Task

_ACTIONS = {
    "check": "Show each pattern's tokens, the verbalizers' ids and how much text is cut. Trains nothing.",
    "zero-shot": "Score the untrained patterns, and label rows with their ensemble.",
    "train": "Train a classifier with PET or iPET. The same command resumes after the last finished model.",
    "predict": "Label new rows with a trained run, as one JSON object a line.",
}
_READING = fields_of(Recipe, "data_dir tokenizer input_field context_field target_field encoding")
_RUNNING = ("max_length", "decoding", "one_mask_from", "dtype", "batch_tokens", "allow_unknown")


def _add_setting(group: Any, name: str) -> None:
    field = PetSettings.model_fields[name]
    values = {preset: changes.get(name, field.default) for preset, changes in PRESETS.items()}
    values = {preset: " ".join(v) or "none" if isinstance(v, tuple) else v for preset, v in values.items()}
    usual = "; ".join(f"{preset}: {value}" for preset, value in values.items())
    usual = usual if len(set(values.values())) > 1 else f"default: {values['paper']}"
    options: dict[str, Any] = {"metavar": "X" if field.annotation is float else "MODEL" if name == "embedder" else "N"}
    if field.annotation is bool:
        options = {"action": Switch}
    elif typing.get_origin(field.annotation) is typing.Literal:
        options = {"choices": typing.get_args(field.annotation)}
    elif typing.get_origin(field.annotation) is tuple:
        options["nargs"] = "+"
    group.add_argument(f"--{name.replace('_', '-')}", help=f"{field.description} ({usual})", **options)


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(writes=in_out("results.json", "report.html", "predictions.jsonl", "unlabeled.jsonl"))
    actions = parser.add_subparsers(required=True, dest="action", metavar="ACTION")
    for action, description in _ACTIONS.items():
        command = actions.add_parser(action, help=description, description=description, allow_abbrev=False)
        add, predicts = command.add_argument, action == "predict"
        if predicts:
            add("inputs", nargs="*", metavar="INPUTS", help="data files, .txt files with a text a line, or texts")
        kinds = "RoBERTa, XLM-R, BERT, DistilBERT, ModernBERT, T5 or mT5: a Hugging Face name or folder, or a CoAT run"
        trains = action in ("train", "check")
        tasks = "ag_news, yelp, yahoo, mnli, xstance or a file" + " (default: one made for --train)" * trains
        add("--task", required=action == "zero-shot", metavar="NAME_OR_FILE", help=tasks)
        if predicts:
            add("--model", required=True, help=f"a PET run or its classifier; with --task, {kinds}")
        else:
            add("--model", help=f"{kinds} (default: {DEFAULT_MODEL}, and XLM-R for text that isn't English)")
        if action != "check":
            add(
                "--out",
                required=not predicts,
                metavar="PATH",
                help="a folder for the results" + f", or {predict.OUT_HELP}" * predicts,
            )
        if predicts:
            flags.add_overwrite(command)
            flags.add_settings(command, fields_of(Abstaining))
        add("--train", metavar="F", help="labelled rows (default: the task's); only `train` learns from them")
        add("--unlabeled", metavar="F", help="rows to label; their labels are never read")
        add("--test", metavar="F", help="rows to score (default: the task's)")
        add("--limit", type=flags.positive, metavar="N", help="use only the first N test rows")
        if trains:
            add("--examples", type=flags.at_least(0), metavar="N", help="the first N labelled rows, evenly by label")
            add("--preset", choices=PRESETS, help="(default: table without --task; else quick on a CPU, or paper)")
            add("--reuse", action="append", metavar="DIR", help="an earlier run, whose equal models are taken over")
        flags.add_settings(command, _READING)
        settings = command.add_argument_group("PET's settings")
        for name in PetSettings.model_fields if trains else _RUNNING:
            _add_setting(settings, name)


def _task_and_files(args: argparse.Namespace) -> tuple["Task | None", "Files"]:
    from coat_jax.pet.splits import Files
    from coat_jax.pet.task import builtin_task_files, find_task_file, load_task

    own_file = args.task and args.task not in builtin_task_files()
    folder = find_task_file(args.task).parent if own_file else None
    return load_task(args.task) if args.task else None, Files(
        args.train, args.unlabeled, args.test, args.data_dir, folder
    )


def _train(args: argparse.Namespace, task: "Task", data: "Data", settings: PetSettings) -> None:
    from coat_jax.cli.display import Progress
    from coat_jax.pet.outputs import report
    from coat_jax.pet.run import run_pet

    more = flags.given(args, ["tokenizer", "reuse"])
    args.resumes = True
    with Progress("PET") as on_progress:
        results = run_pet(
            task, data, args.model, args.out, settings, on_progress=on_progress, write_task=not args.task, **more
        )
    written = {"predictions.jsonl": data.test, "unlabeled.jsonl": data.unlabeled and results["patterns"]}
    written["task.yaml"] = not args.task
    names = ", ".join(["results.json", "report.html", *(name for name, rows in written.items() if rows)])
    report.show(results, f"Wrote {names} in {args.out}.")
    show(f"To label new text: coat predict --model {shlex.quote(args.out)} FILE_OR_TEXT")


def _predict(args: argparse.Namespace) -> None:
    from coat_jax.cli.display import Progress
    from coat_jax.pet.outputs import report
    from coat_jax.pet.predict import label_rows, open_predictor, read_by, rows_to_label

    task, files = _task_and_files(args)
    predictor = open_predictor(args.model, task, args.tokenizer)
    predictor.settings = make_settings("paper", **predictor.settings.model_dump() | flags.given(args, _RUNNING))
    rows = rows_to_label(read_by(predictor.task, _options(args)), args.inputs, files, args.limit)
    abstaining = built(Abstaining, flags.settings_of(args, fields_of(Abstaining)))
    with Progress("Labelling") as on_progress:
        if args.out and not args.out.lower().endswith(DATA_SUFFIXES):
            results = label_rows(predictor, rows, args.out, on_progress, abstaining)[1]
            return report.show(results, f"Wrote predictions.jsonl and results.json in {args.out}.")
        with predict.output(args) as write:
            write(label_rows(predictor, rows, None, on_progress, abstaining)[0])


def _options(args: argparse.Namespace) -> DataOptions:
    return built(DataOptions, flags.settings_of(args, _READING))


def _task_of_table(args: argparse.Namespace) -> tuple["Task", bool]:
    """The task that an earlier start left in the run's folder, or else a new one, and whether it has its words."""
    from coat_jax.data.readers.files import named_file
    from coat_jax.pet.general_task import resumed_task, task_of_table

    if not args.train:
        raise CoatError("Give --train, a table of texts and labels, or else --task.")
    new = task_of_table(named_file(args.train), _options(args))
    earlier = resumed_task(new, args.out) if args.action == "train" else None
    return earlier or new, bool(earlier)


def _settings(args: argparse.Namespace, task: "Task") -> PetSettings:
    from coat_jax.cli.display import say

    changes = flags.given(args, PetSettings.model_fields)
    if args.action == "zero-shot":
        return make_settings("paper", method="untrained", **{"one_mask_from": MANY_LABELS} | changes)
    settings = make_settings(args.preset or task.preset, **changes)
    if not (args.preset or task.preset):
        say(f"Using --preset {default_preset()}, the default on this hardware.")
    return settings


def run(args: argparse.Namespace) -> None:
    if args.action == "predict":
        return _predict(args)
    from coat_jax.pet.choosing import chosen_for
    from coat_jax.pet.general_task import with_general_words
    from coat_jax.pet.modelling.language_models import open_language_model
    from coat_jax.pet.splits import read_data
    from coat_jax.pet.stages.check import checked_plan, describe

    if args.task == "":
        raise CoatError("--task is empty. Name a task or a task file.")
    if args.task and flags.given(args, ["input_field", "context_field", "target_field"]):
        raise CoatError("A task names its own fields. Leave out the flags for fields, or --task.")
    given, files = _task_and_files(args)
    task, has_words = (given, True) if given else _task_of_table(args)
    task, settings = task.model_copy(update=flags.given(args, ["encoding"])), _settings(args, task)
    data = read_data(task, files, settings, **flags.given(args, ["examples", "limit"]))
    args.model, settings = chosen_for(task, data, args.model, settings, getattr(args, "out", None), bool(given))
    if not has_words:
        task = with_general_words(task, open_language_model(args.model, args.tokenizer), data.labeled, settings)
    if args.action != "check":
        return _train(args, task, data, settings)
    plan, model_files, _ = checked_plan(task, data, args.model, args.tokenizer, settings)
    return show(describe(plan, model_files.family))
