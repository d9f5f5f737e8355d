"""Write generated multi-step questions in TeaBReaC's schema, as JSONL."""

import argparse
import sys
from collections.abc import Iterator
from typing import Any

from coat_jax.cli import flags
from coat_jax.storage.paths import local_output

_ROWS_AN_UPDATE = 1000


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", metavar="F.jsonl", help="gzipped if it ends in .gz (default: standard output)")
    flags.add_overwrite(parser)
    add("--count", "-n", type=flags.at_least(0), default=10_000, metavar="N", help="rows (default: %(default)s)")
    add("--seed", type=flags.at_least(0), default=0, metavar="N", help="(default: 0)")
    add("--language", metavar="NAME_OR_FILE", help="en, nl or a language file of your own (default: en)")

    add = parser.add_argument_group("chains").add_argument
    add("--chains", metavar="FILE", help="a chain of primitives a line (default: a fixed sample of valid chains)")
    add("--chain-count", type=flags.positive, metavar="N", help="the size of that sample (default: 500)")
    add("--max-steps", type=flags.positive, metavar="N", help="use only chains of at most N steps, from 2 to 6")
    parts = ("all", "train", "validation", "test")
    add("--split", dest="part", choices=parts, help="use only this part of the chains (default: all)")
    add("--list-chains", action="store_true", help="write the chains that would be used, and no rows")

    add = parser.add_argument_group("size of an example").add_argument
    add("--spare", type=flags.at_least(0), metavar="N", help="up to N more names than needed, 0 to 4 (default: 1)")
    add("--max-facts", type=flags.positive, metavar="N", help="use only chains that can do with N facts")
    add(
        "--max-number",
        type=flags.positive,
        metavar="N",
        help="the largest number in a fact, from 9 to 9999 (default: 99)",
    )
    add("--short-names", action="store_const", const=True, help="single letters for people and places")


def run(args: argparse.Namespace) -> None:
    from coat_jax.cli.display import Progress, say
    from coat_jax.data.generator import Generator, Settings, read_chains
    from coat_jax.data.generator.rows import json_lines, write_lines

    path = local_output(args.out) if args.out else None
    settings = Settings.checked(**flags.given(args, Settings.model_fields))
    generator = Generator(settings, read_chains(args.chains) if args.chains else None)

    def rows() -> Iterator[dict[str, Any]]:
        for done, row in enumerate(generator.rows(args.count, seed=args.seed, split=settings.part), 1):
            yield row
            if path and done % _ROWS_AN_UPDATE == 0:
                bar(done, args.count, "")

    lines = (" ".join(chain) + "\n" for chain in generator.chains) if args.list_chains else json_lines(rows())
    if path is None:
        sys.stdout.writelines(lines)
        return
    with Progress("Generating") as bar:
        write_lines(lines, path, args.overwrite)
    chains = len(generator.chains)
    written = f"{chains}" if args.list_chains else f"{args.count} generated rows over {min(chains, args.count)}"
    say(f"Wrote {written} chains to {path}.")
