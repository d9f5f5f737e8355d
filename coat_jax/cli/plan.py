"""Compile a recipe for a device that needn't be at hand, to see its memory and time. Exits with 1 if it doesn't fit."""

import argparse
import contextlib

from coat_jax.cli import flags, train
from coat_jax.devices.cudnn import has_cuda_plugin
from coat_jax.planning.devices import HERE, KNOWN, measured_device
from coat_jax.terminal import show


def add_flags(parser: argparse.ArgumentParser) -> None:
    train.add_gin_flags(parser)
    add = parser.add_argument
    either = parser.add_mutually_exclusive_group().add_argument
    either("--device", choices=[HERE, *KNOWN], default=HERE, help="(default: this machine's)")
    either("--selftest", metavar="F.json", help="the devices and measured rates that `coat selftest` wrote there")
    add("--devices", type=flags.positive, metavar="N", help="cards or chips (default: one, or all that are here)")
    add("--example-tokens", type=flags.positive, metavar="N", help="(default: counted on the recipe's data)")
    add("--largest", action="store_true", help="compile only the programs that set the memory, which is quicker")
    add("--out", metavar="DIR", help="write plan.json there, and each compiled program's text")


def run(args: argparse.Namespace) -> int:
    import jax

    from coat_jax.cli.display import Progress
    from coat_jax.planning.plan import earlier_programs, make_plan
    from coat_jax.storage.paths import local_output
    from coat_jax.training.gin_files import load_recipe

    out = local_output(args.out) if args.out else None
    if out:
        earlier_programs(out)  # Refuses a wrong folder before compiling.
    named = measured_device(args.selftest) if args.selftest else KNOWN.get(args.device)
    if named and named.card and has_cuda_plugin():
        # The compiler needs no card, so this machine's are left alone: a run may be using them.
        jax.config.update("jax_platforms", "cpu")
    # CPU devices may have to stand in for those that aren't here. Once JAX has started, their number is settled.
    if count := args.devices or (named and args.selftest and named.per_host):
        with contextlib.suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", count)
    files = args.gin_file or ["coat_jax/recipes/coat_stage1.gin"]
    recipe = load_recipe(files, args.gin_bindings, search_paths=args.gin_search_paths.split(","))
    with Progress("Compiling") as bar:
        choices = {"selftest": args.selftest, "largest_only": args.largest}
        plan = make_plan(recipe, args.device, args.devices, args.example_tokens, **choices, on_progress=bar)
    if out:
        plan.write(out)
    show(plan.describe())
    return int(not plan.fits)
