"""Train, evaluate and compare ways of training over several seeds. The same command resumes."""

import argparse

from coat_jax.cli import flags, train
from coat_jax.cli.overwrites import in_out
from coat_jax.data.readers.rows import DATA_SUFFIXES
from coat_jax.errors import CoatError
from coat_jax.settings import fields_of
from coat_jax.terminal import show
from coat_jax.training.recipe import Recipe

_SETTINGS = fields_of(Recipe, without="model_dir random_seed strategy")
_OF_OWN_DATA = "picking"


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(resumes=True, writes=in_out("study.json", "results.json", "report.*"))
    add = parser.add_argument
    add(
        "study",
        metavar="STUDY",
        help="your data file, to see whether picking pays on it; small, labels or tasks, which fit two cores; paper; "
        "or a study file",
    )
    add("--out", required=True, metavar="DIR")
    add("--seeds", nargs="+", type=flags.at_least(0), metavar="N", help="(default: the study's own)")
    add("--tasks", nargs="+", metavar="NAME_OR_FILE", help="what to evaluate on (default: the study's own)")
    add("--limit", type=flags.positive, metavar="N", help="samples a task (default: the study's own)")
    parts = parser.add_mutually_exclusive_group().add_argument
    parts("--control-only", action="store_true", help="stop after the shared model's check on validation concepts")
    parts("--only", nargs="+", metavar="ARM-SEED", help="train and evaluate only these, such as coat-1")
    add("--despite-control", action="store_true", help="go on after a failed control, to an uninformative report")
    flags.add_settings(parser, _SETTINGS)
    train.add_gin_flags(parser)


def run(args: argparse.Namespace) -> int:
    from coat_jax.study.spec import load_study

    settings = flags.settings_of(args, _SETTINGS)
    if args.study.lower().endswith(DATA_SUFFIXES):
        settings["mixture_or_task_name"] = [args.study, *(args.mixture_or_task_name or [])]
        args.study = _OF_OWN_DATA
    if args.study == _OF_OWN_DATA and not (args.pretrained_model or args.gin_file):
        raise CoatError("Name the model to train with --model, or a recipe with --gin_file.")
    study = load_study(args.study, **flags.given(args, ["seeds"]))
    evaluation = study.evaluation.model_dump() | flags.given(args, ["tasks", "limit"])
    study = load_study(args.study, evaluation=evaluation, seeds=study.seeds)
    from coat_jax.cli.display import Progress, say
    from coat_jax.evaluation.report.text import show_tables
    from coat_jax.study import report
    from coat_jax.study.conduct import Conductor
    from coat_jax.study.design import Design

    design = Design(study, args.out, args.gin_file, args.gin_bindings, args.gin_search_paths.split(","), settings)
    design.chosen(args.only or [])
    if args.control_only and not design.control_task:
        raise CoatError(f"{args.study} has no control: that takes a `shared` run and `evaluation.control`.")
    bar = Progress("Answering")

    def on_answers(done: int, total: int, note: str) -> None:
        bar(done, total, note)
        if done == total:
            bar.stop()

    with bar:
        conductor = Conductor(design, train.train_with_progress, on_answers)
        control = conductor.control()
        if control and (args.control_only or not (control.holds or args.despite_control)):
            show(control.describe())
            if not control.holds:
                say("Change the set-up, or add --despite-control. No test task has been touched.")
            return int(not control.holds)
        if args.only:
            conductor.replicates(args.only)
            return 0
        findings = conductor.finish(control)
    closing = [findings.notice, *findings.verdicts(), f"Wrote {design.out / report.REPORT}"]
    show_tables(report.tables(findings), "\n".join(closing))
    return 0
