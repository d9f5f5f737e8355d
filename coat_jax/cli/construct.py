"""Write CoAT's training prompts as JSONL under fixed weights, for any trainer. The same command resumes."""

import argparse

from coat_jax.cli import flags
from coat_jax.data.prompt import FORMATS
from coat_jax.errors import CoatError
from coat_jax.selection.rules import LabelRules, Rules
from coat_jax.storage.paths import local_output


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(resumes=True)
    parser.add_argument("data", metavar="FILE", help=flags.DATA_HELP)
    parser.add_argument("--model", help=f"{flags.MODEL_HELP}; only the strategy coat and --scores need one")
    parser.add_argument("--out", required=True, metavar="F.jsonl")
    flags.add_overwrite(parser)
    parser.add_argument("--split", default="train", help="of a task (default: train)")
    parser.add_argument("--limit", type=flags.positive, metavar="N", help="stop after N prompts")
    parser.add_argument("--scores", action="store_true", help="score the picks of info and random too")
    flags.add_running(parser)
    flags.add_reading(parser)
    flags.add_selection(parser)


def run(args: argparse.Namespace) -> None:
    local_output(args.out)
    if args.tokenizer and not args.model:
        raise CoatError("--tokenizer goes with a bare checkpoint. To count a model's tokens, name it with --model.")
    rules = Rules(**flags.given_fields(args, Rules), **flags.k_range(args))
    label_rules = LabelRules(**flags.label_settings(args))
    from coat_jax.cli.display import Progress, say
    from coat_jax.data.task_source import DataOptions
    from coat_jax.sources import open_source

    options = DataOptions(**flags.given_fields(args, DataOptions))
    source = open_source(args.data, args.data_dir, options, model=args.model)
    source.describe(args.split)
    from coat_jax.models.loading import open_model
    from coat_jax.selection.construct import Construction

    construction = Construction(
        source,
        open_model(args.model, args.tokenizer) if args.model else None,
        rules,
        label_rules=label_rules,
        seed=args.random_seed or 0,
        prompt_format=FORMATS.get(args.prompt_format),
        **flags.given(args, ["split", "limit", "scores", "dtype", "allow_unknown", "scorer_memory_mb"]),
    )
    with Progress("Constructing") as bar:
        path = construction.write(args.out, bar, overwrite=args.overwrite)
    say(f"Wrote {len(construction)} prompts to {path}.")
