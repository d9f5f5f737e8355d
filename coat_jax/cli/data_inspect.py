"""Judge a concept before training: its groups, what is left out, lengths, duplicates, and its use to a model."""

import argparse

from coat_jax.cli import flags
from coat_jax.cli.overwrites import in_out
from coat_jax.errors import CoatError
from coat_jax.selection.rules import Rules
from coat_jax.settings import built, fields_of, picked
from coat_jax.storage.outputs import has_fields, require_own_or_free
from coat_jax.storage.paths import local_output
from coat_jax.terminal import show
from coat_jax.training.recipe import DATA_HELP, MODEL_HELP, Recipe

_SETTINGS = fields_of(
    Recipe,
    only="rules data data_dir tokenizer prompt_format random_seed dtype scorer_memory_mb",
    without="strategy shortlist one_round validation_file",
)


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(writes=in_out("inspection.json", "inspection.png"))
    add = parser.add_argument
    add("data", metavar="FILE", help=DATA_HELP)
    add("--model", help=f"measure what the concept's demonstrations gain it: {MODEL_HELP}")
    add("--out", metavar="DIR", help="write inspection.json and the plots, inspection.png")
    add("--split", default="train", help="of a task (default: train)")
    add("--limit", type=flags.positive, metavar="N", help="prompts to draw and to score (default: 200)")
    add("--prompts", type=flags.at_least(0), default=1, metavar="N", help="prompts to show (default: 1)")
    flags.add_overwrite(parser)
    flags.add_settings(parser, _SETTINGS)


def run(args: argparse.Namespace) -> None:
    folder = local_output(args.out) if args.out else None
    if folder and folder.is_file():
        raise CoatError(f"{folder} can't be a folder, as a file is in the way. Name another with --out.")
    if folder:
        require_own_or_free(folder / "inspection.json", has_fields("format_version", "concepts"), args.overwrite)
        require_own_or_free(folder / "inspection.png", lambda png: png.with_suffix(".json").exists(), args.overwrite)
    rules = built(Rules, settings := flags.settings_of(args, _SETTINGS))
    from coat_jax.cli.display import Progress, say
    from coat_jax.data.task_source import DataOptions
    from coat_jax.inspection.survey import Survey
    from coat_jax.inspection.text import describe
    from coat_jax.sources import open_source

    source = open_source(args.data, args.data_dir, built(DataOptions, settings), model=args.model)
    source.describe(args.split)
    files = None
    if args.model or args.tokenizer:
        from coat_jax.models.loading import open_model

        files = open_model(args.model or args.tokenizer, args.tokenizer)
        rules = rules.within(files.family.config)
    survey = Survey(
        source,
        files.tokenizer if files else None,
        rules,
        seed=settings.get("random_seed", 0),
        prompt_format=args.prompt_format or (files.prompt_format if files else None),
        **flags.given(args, ["split", "limit"]),
    )
    findings = survey.findings(args.prompts)
    if args.model and files and survey.arms:
        from coat_jax.inspection.gain import measure_gain

        with Progress("Scoring") as bar:
            running = picked(settings, ["dtype", "scorer_memory_mb"])
            findings["gain"] = measure_gain(survey, files.load(), on_progress=bar, **running).findings()
    show(describe(findings))
    if folder:
        from coat_jax.inspection.files import save

        save(survey, findings, folder)
        say(f"Wrote inspection.json and inspection.png to {folder}.")
