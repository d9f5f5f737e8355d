"""Train with CoAT, from gin files or on your own file. The same command resumes a run."""

import argparse
import ast
import shlex
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from coat_jax.cli import flags
from coat_jax.cli.overwrites import RUN_LOGS, in_out, refuse_overwriting
from coat_jax.errors import CoatError
from coat_jax.terminal import show

if TYPE_CHECKING:
    from coat_jax.training.recipe import Recipe
    from coat_jax.training.run import Outcome


def rewrite_gin_flags(argv: Sequence[str]) -> list[str]:
    """T5X's `--gin.NAME=VALUE` as a binding. Unlike T5X, it lets text do without a second pair of quotes."""

    def rewrite(flag: str) -> str:
        name, _, value = flag.removeprefix("--gin.").partition("=")
        try:
            ast.literal_eval(value)
        except (ValueError, SyntaxError):
            value = value if value.startswith(("%", "@", "{", "'", '"')) or not value else repr(value)
        return f"--gin_bindings={name} = {value}"

    return [rewrite(flag) if flag.startswith("--gin.") else flag for flag in argv]


def add_gin_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--gin_file", action="append", default=[], metavar="F", help="a recipe; later files override")
    add("--gin_bindings", action="append", default=[], metavar="'NAME = VALUE'", help="also written --gin.NAME=VALUE")
    add("--gin_search_paths", default="", metavar="DIR,DIR", help="folders to look for gin files in")


def add_final_weights_only(parser: argparse.ArgumentParser) -> None:
    meaning = "at the end, keep the best weights in place of all checkpoints; the run can't be extended then"
    parser.add_argument("--final-weights-only", action="store_true", help=meaning)


def add_flags(parser: argparse.ArgumentParser) -> None:
    from coat_jax.training.recipe import FIELDS

    parser.set_defaults(resumes=True)
    flags.add_settings(parser, FIELDS)
    add_final_weights_only(parser)
    add_gin_flags(parser)


def recipe_of(args: argparse.Namespace) -> "Recipe":
    needed = {"--data": args.mixture_or_task_name, "--model": args.pretrained_model, "--out": args.model_dir}
    if not args.gin_file and (missing := [flag for flag, value in needed.items() if not value]):
        raise CoatError(f"Give --gin_file, or --data, --model and --out. Missing: {', '.join(missing)}.")
    from coat_jax.training.gin_files import load_recipe
    from coat_jax.training.recipe import FIELDS

    overrides = flags.settings_of(args, FIELDS)
    if names := args.mixture_or_task_name:
        # A gin file's rates are for its own data.
        overrides |= {"mixture_or_task_name": names if len(names) > 1 else names[0], "rates": overrides.get("rates")}
    if args.pretrained_model:
        overrides = {"initial_checkpoint_path": None, "random_model": None} | overrides
    return load_recipe(args.gin_file, args.gin_bindings, overrides, args.gin_search_paths.split(","))


def run(args: argparse.Namespace) -> None:
    recipe = recipe_of(args)
    refuse_overwriting(recipe.settings() | {"out": recipe.model_dir}, in_out(*RUN_LOGS))
    outcome = train_with_progress(recipe, args.final_weights_only)
    folder = shlex.quote(outcome.model_dir.rstrip("/"))
    show(f"{outcome.describe()}\nTo write it as a Hugging Face folder: coat export {folder} --out my-model")


def train_with_progress(recipe: "Recipe", final_weights_only: bool = False) -> "Outcome":
    from coat_jax.cli.display import Progress, say
    from coat_jax.training.embedded import train

    steps = recipe.train_steps
    with Progress("Training") as bar:

        def on_start(fitted: "Recipe", step: int) -> None:
            optimizer = fitted.optimizer
            say(
                f"Up to {fitted.train_steps} updates of {fitted.workload.batch_size} samples at rate "
                f"{optimizer.learning_rate:g}; warm-up {optimizer.warmup_steps}, validation every "
                f"{fitted.eval_period}, patience {fitted.patience}. The first ones are slow while programs compile."
            )
            nonlocal steps
            steps = fitted.train_steps
            bar(step, steps, "")

        def on_update(row: Mapping[str, Any]) -> None:
            bar(row["step"], steps, f"loss {row['loss']:.3f}")

        return train(recipe, on_start, on_update, final_weights_only=final_weights_only)
