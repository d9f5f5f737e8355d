"""Write CoAT's training prompts as JSONL under fixed weights, for any trainer. The same command resumes."""

import argparse

from coat_jax.cli import flags
from coat_jax.facade import calls
from coat_jax.storage.paths import local_output
from coat_jax.training.recipe import CONSTRUCTING, DATA_HELP, MODEL_HELP


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(resumes=True)
    parser.add_argument("data", metavar="FILE", help=DATA_HELP)
    parser.add_argument("--model", help=f"{MODEL_HELP}; only a rule that scores, and --scores, need one")
    parser.add_argument("--out", required=True, metavar="F.jsonl")
    flags.add_overwrite(parser)
    parser.add_argument("--split", default="train", help="of a task (default: train)")
    parser.add_argument("--limit", type=flags.positive, metavar="N", help="stop after N prompts")
    parser.add_argument("--scores", action="store_true", help="score the picks of any rule")
    meaning = "rows as TRL reads them (default: inputs and targets)"
    parser.add_argument("--format", choices=("prompt-completion", "messages"), help=meaning)
    flags.add_settings(parser, CONSTRUCTING)


def run(args: argparse.Namespace) -> None:
    from coat_jax.cli.display import Progress, say

    local_output(args.out)
    settings = flags.settings_of(args, CONSTRUCTING)
    construction = calls.construction(
        args.data, args.model, settings, **flags.given(args, ["split", "limit", "scores", "format"])
    )
    with Progress("Constructing") as bar:
        path = construction.write(args.out, bar, overwrite=args.overwrite)
    say(f"Wrote {len(construction)} prompts to {path}.")
