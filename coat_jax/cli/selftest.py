"""Check that this machine's devices give right results, and time them. Needs no data. Exits with 1 if a check fails."""

import argparse

from coat_jax.cli import flags
from coat_jax.storage.outputs import has_fields, require_own_or_free
from coat_jax.storage.paths import local_output
from coat_jax.terminal import show


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", default="selftest.json", metavar="F.json", help="(default: selftest.json)")
    flags.add_overwrite(parser)
    add("--model", help="whose sizes to take; no weights are read (default: mT5-large, or a small model on a CPU)")
    add("--only", nargs="+", default=[], metavar="NAME", help="checks by name, or the parts memory, speed and numerics")
    add("--max-prompt-tokens", type=flags.positive, metavar="N", help="(default: the hardware's recipe's)")
    add("--microbatch-size", type=flags.positive, metavar="N", help="(default: the hardware's recipe's)")
    add("--scorer-memory-mb", type=flags.positive, metavar="N", help="(default: the hardware's recipe's)")


def run(args: argparse.Namespace) -> int:
    from coat_jax.selftest.run import as_table, run_selftest
    from coat_jax.selftest.trial import make_trial

    out = local_output(args.out)
    require_own_or_free(out, has_fields("format_version", "checks"), args.overwrite)
    out.parent.mkdir(parents=True, exist_ok=True)
    trial = make_trial(args.model, flags.given(args, ["max_prompt_tokens", "microbatch_size", "scorer_memory_mb"]))
    report = run_selftest(trial, out, args.only)
    show(f"{as_table(report)}\nWrote {out}.")
    return int(not report["passed"])
