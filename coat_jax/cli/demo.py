"""Run both stages of CoAT, small, on built-in generated questions."""

import argparse
import os
import shlex
from collections.abc import Mapping
from typing import Any

from coat_jax.cli.train import add_final_weights_only, train_with_progress
from coat_jax.terminal import show
from coat_jax.training.gin_files import load_recipe
from coat_jax.training.recipe import MODEL_HELP, Recipe

_TITLES = ("Stage 1: demonstrations share a reasoning chain", "Stage 2: demonstrations share the question's first word")
# Short rows and k = 2 keep the prompts within few length buckets, and one microbatch an update within one.
_SMALL = {
    "mixture_or_task_name": "generated",
    "max_context_chars": 120,
    "k_max": 2,
    "candidates": 4,
    "max_prompt_tokens": 192,
    "max_target_tokens": 8,
    "microbatch_size": 4,
    "warmup_steps": 1,
    "validation_prompts": 32,
}


def demo_recipes(out: str, model: str) -> tuple[Recipe, Recipe]:
    """Stage 1 groups the generated questions by reasoning chain, and stage 2 by first word."""
    first, second = os.path.join(out, "stage1"), os.path.join(out, "stage2")
    stages = [
        {"model_dir": first, "train_steps": 10, "eval_period": 5},
        {"model_dir": second, "train_steps": 6, "save_period": 6, "concept": "first-word", "random_seed": 1},
    ]
    stages[1] |= {"initial_checkpoint_path": first, "learning_rate": 1e-4}
    one, two = (
        load_recipe(
            [f"coat_jax/recipes/coat_stage{number}.gin", "coat_jax/recipes/hardware/cpu.gin"],
            overrides={**_SMALL, "pretrained_model": model, **stage},
        )
        for number, stage in enumerate(stages, 1)
    )
    return one, two


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(resumes=True)
    parser.add_argument("--out", default="runs/demo", metavar="DIR", help="(default: %(default)s)")
    parser.add_argument("--model", default="google/flan-t5-small", help=f"{MODEL_HELP} (default: %(default)s)")
    add_final_weights_only(parser)


def _show_prompt(record: Mapping[str, Any]) -> None:
    show(f"\nA prompt of update {record['step']}, for the concept {record['concept']!r}:\n")
    show(f"{record['inputs']}\n\nTarget: {record['targets']}\n")
    show("The target's likelihood with each candidate added. The lowest (*) is the hardest, and is picked:")
    for number, (pick, scores) in enumerate(zip(record["demonstrations"], record["candidates"], strict=True), 1):
        show(f"  round {number}")
        for candidate, score in scores.items():
            show(f"    {'*' if candidate == pick else ' '} {score:.4f}  {candidate}")


def run(args: argparse.Namespace) -> None:
    from coat_jax.cli.display import say
    from coat_jax.models.loading import open_model
    from coat_jax.storage.run_folder import PROMPTS, RunFolder
    from coat_jax.training.disk import in_units, most_bytes

    recipes, family, outcomes = demo_recipes(args.out, args.model), open_model(args.model).family, []
    if not args.final_weights_only:
        size = in_units(sum(most_bytes(recipe, family) for recipe in recipes))
        say(f"The demo will leave up to {size} in {args.out}. With --final-weights-only it leaves only two models.")
    for title, recipe in zip(_TITLES, recipes, strict=True):
        say(f"\n{title}", style="bold")
        outcomes.append(train_with_progress(recipe, args.final_weights_only))
    _show_prompt(RunFolder(outcomes[0].model_dir).log(PROMPTS).rows()[0])
    for title, outcome in zip(_TITLES, outcomes, strict=True):
        losses = " -> ".join(f"{loss:.3f}" for loss in outcome.validation.values())
        show(f"\n{title}\n  Validation loss: {losses}\n  {outcome.describe()}")
    model, exported = (shlex.quote(path) for path in (outcomes[-1].model_dir, os.path.join(args.out, "exported")))
    show(f"\nThe model is in {model}. For Transformers: coat export {model} --out {exported}")
