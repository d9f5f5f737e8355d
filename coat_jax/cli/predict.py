"""Answer new inputs from a few demonstrations, or label them with a saved classifier."""

import argparse
import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from coat_jax.cli import flags
from coat_jax.data.predictions import as_line, predictions_file
from coat_jax.facade import calls
from coat_jax.progress import ignore_progress
from coat_jax.storage.paths import local_output
from coat_jax.training.recipe import MODEL_HELP

OUT_HELP = "a .jsonl, .json, .csv, .tsv, .parquet or .xlsx file (default: JSONL on standard output)"


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", metavar="INPUTS", help="a data file, a .txt file with an input a line, or texts in quotes")
    add("--model", required=True, help=f"{MODEL_HELP}; or a saved classifier or a PET run")
    add("--demos", metavar="FILE", help="inputs with their targets, to show (default: none)")
    add("--out", metavar="FILE", help=OUT_HELP)
    flags.add_overwrite(parser)
    flags.add_settings(parser, calls.PREDICTING)


@contextlib.contextmanager
def output(args: argparse.Namespace) -> Iterator[Callable[[Iterable[dict[str, Any]]], None]]:
    """What writes the records. A file appears only when it is whole, and a device or a pipe gets lines as they come."""
    path = local_output(args.out) if args.out else None
    if path and not (path.is_char_device() or path.is_fifo()):
        with predictions_file(path, args.overwrite) as write:
            yield write
        return
    with path.open("w", encoding="utf-8") if path else contextlib.nullcontext(sys.stdout) as stream:

        def write_lines(records: Iterable[dict[str, Any]]) -> None:
            for record in records:
                print(as_line(record), end="", file=stream, flush=True)

        yield write_lines


def run(args: argparse.Namespace) -> None:
    from coat_jax.cli.display import Progress

    with output(args) as write, Progress("Answering") as bar:
        # On a terminal the answers themselves show the progress, and a bar would be drawn over them.
        report = bar if args.out or not sys.stdout.isatty() else ignore_progress
        write(calls.predictions(args.model, args.demos, args.inputs, flags.settings_of(args, calls.PREDICTING), report))
