"""Evaluate a model on few-shot tasks. Run it again to go on where it stopped."""

import argparse
from pathlib import Path

from coat_jax.cli import flags
from coat_jax.cli.overwrites import EVALUATION_FILES, in_out
from coat_jax.errors import CoatError
from coat_jax.facade import calls
from coat_jax.training.recipe import MODEL_HELP


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(resumes=True, writes=in_out(*EVALUATION_FILES))
    add = parser.add_argument
    models = parser.add_mutually_exclusive_group(required=True).add_argument
    models("--model", help=MODEL_HELP)
    models("--line-up", action="store_true", help="each public model of the paper, into a folder of its own in --out")
    add("--tasks", required=True, nargs="+", metavar="NAME_OR_FILE", help="tasks, groups (`coat data list`) or files")
    add("--out", required=True, metavar="DIR")
    add("--name", help="what reports call the model (default: --model)")
    add("--templates", nargs="+", default=[], metavar="N", help="only the first N; TASK=N or TASK=all is for one task")
    add("--promptsource", metavar="DIR", help="PromptSource's templates folder, to use in place of our templates")
    add = parser.add_argument_group("your own tasks").add_argument
    add("--demos", metavar="FILE", help="where to draw demonstrations (default: the training split, or the other rows)")
    add("--split", help="a task's split to ask about (default: validation)")
    add("--metric", metavar="BENCHMARK", help="also give its official metrics: squad, hotpot_qa, drop, ...")
    add("--unseen-by", metavar="RUN", help="ask only about the concepts that this run held out")
    add("--module", help="a Python module to import, which registers a SeqIO Task")
    flags.add_settings(parser, calls.EVALUATING)


def _template_limits(items: list[str]) -> tuple[int | None, dict[str, int | None]]:
    limits: dict[str, int | None] = {}
    for item in items:
        task, _, count = item.rpartition("=")
        if count != "all" and not (count.isdecimal() and int(count)):
            raise CoatError(f"--templates takes a number such as 2, or a task's such as cb=all, not {item!r}.")
        limits[task] = None if count == "all" else int(count)
    return limits.pop("", None), limits


def run(args: argparse.Namespace) -> None:
    from coat_jax.cli.display import Progress
    from coat_jax.evaluation import catalogue
    from coat_jax.evaluation.report import text
    from coat_jax.evaluation.report.comparison import Comparison
    from coat_jax.evaluation.suites import super_glue
    from coat_jax.evaluation.suites.files import Folders
    from coat_jax.models.loading import open_model
    from coat_jax.storage.paths import local_output

    out, limits = local_output(args.out), _template_limits(args.templates)
    settings, own = (
        flags.settings_of(args, calls.EVALUATING),
        flags.given(args, ["demos", "split", "unseen_by", "module", "metric", "model"]),
    )
    runs: dict[Path, tuple[str, str | None]] = {out: (args.model, args.name)}
    if args.line_up:
        runs = {out / name: (model, name) for name, model in super_glue.line_up().items()}
    tasks = None
    for folder, (model, name) in runs.items():
        files = open_model(model, args.tokenizer)
        reading, _ = calls.evaluation_of(settings, files.history, files.prompt_format, **own)
        tasks = tasks or catalogue.find_tasks(args.tasks, Folders(args.data_dir, args.promptsource), reading)
        with Progress("Answering") as bar:
            limited = catalogue.limit_templates(tasks, *limits)
            calls.evaluate(files, limited, out=folder, name=name, on_progress=bar, **settings)
    text.show(Comparison(list(runs)))
