"""Compare evaluations: tables, win rates and plots, as one HTML page with CSV and LaTeX tables beside it."""

import argparse

from coat_jax.cli import flags
from coat_jax.terminal import show


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(writes=["{stem}.tables.*"])
    add = parser.add_argument
    add("folders", nargs="+", metavar="DIR", help="what `coat eval` wrote")
    add("--out", metavar="REPORT.html", help="(default: only the tables, on standard output)")
    flags.add_overwrite(parser)
    add("--common", action="store_true", help="use only the samples that all have, where tasks or --limit differ")
    add("--bootstrap", choices=("paired", "paper"), default="paired", help="the intervals (default: paired)")
    add("--reference", nargs="+", default=[], metavar="NAME", help="compare only these with the rest (default: all)")
    add("--examples", type=flags.at_least(0), metavar="N", help="prompts on the page for each score (default: 50)")
    add("--seed", type=flags.at_least(0), metavar="N", help="of the bootstrap (default: the evaluations' own)")


def run(args: argparse.Namespace) -> None:
    from coat_jax.evaluation.report import page, text
    from coat_jax.evaluation.report.comparison import Comparison

    comparison = Comparison(args.folders, **flags.given(args, ["common", "bootstrap", "reference", "seed"]))
    written = (
        page.write_report(comparison, args.out, **flags.given(args, ["examples", "overwrite"])) if args.out else []
    )
    text.show(comparison)
    for path in written:
        show(f"Wrote {path}")
