"""Answer new inputs from a few demonstrations, as one JSON object a line."""

import argparse
import codecs
import contextlib
import json
import sys
from collections.abc import Iterator
from typing import IO, Any

from coat_jax.cli import flags
from coat_jax.inference.choice import Choice
from coat_jax.progress import ignore_progress
from coat_jax.storage.files import replacing
from coat_jax.storage.outputs import claimed, has_records
from coat_jax.storage.paths import local_output
from coat_jax.terminal import visible

_has_predictions = has_records(("id", "input", "prediction", "demonstrations"), ("cut", "confidence", "probabilities"))


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", metavar="INPUTS", help="a data file, a .txt file with an input a line, or texts in quotes")
    add("--model", required=True, help=flags.MODEL_HELP)
    add("--demos", metavar="FILE", help="inputs with their targets, to show (default: none)")
    add("--k", type=flags.at_least(0), metavar="N", help="show at most N of them (default: by --choose)")
    add("--out", metavar="F.jsonl", help="(default: standard output)")
    flags.add_overwrite(parser)
    add("--batch-size", type=flags.positive, metavar="N", help="prompts on a device at once")
    add("--seed", type=flags.at_least(0), metavar="N", help="for the choice of demonstrations (default: 0)")
    flags.add_choice(parser)
    flags.add_running(parser)
    flags.add_answering(parser)
    flags.add_reading(parser)


def _answers(args: argparse.Namespace) -> tuple[Iterator[dict[str, Any]], int]:
    """The records as they are made, and their number."""
    from coat_jax.data.task_source import DataOptions
    from coat_jax.models.history import NO_HISTORY
    from coat_jax.models.loading import open_model
    from coat_jax.predict import predict
    from coat_jax.sources import read_demonstrations, read_inputs

    options = DataOptions(**flags.given_fields(args, DataOptions))
    files = open_model(args.model, args.tokenizer)
    history = files.history or NO_HISTORY
    fields = history.fields
    demonstrations, instruction = (
        read_demonstrations(args.demos, args.data_dir, options, fields) if args.demos else ([], options.instruction)
    )
    inputs = read_inputs(args.inputs, options, fields)
    instruction = history.instruction_unless(instruction, options.instruction)
    settings = flags.given(args, ["max_prompt_tokens", "max_target_tokens", "batch_size", "dtype"])
    settings |= flags.given(args, ["allow_unknown", "penalties"]) | flags.given_fields(args, Choice)
    return predict(files.load(), demonstrations, inputs, instruction=instruction, **settings), len(inputs)


@contextlib.contextmanager
def _output(args: argparse.Namespace) -> Iterator[IO[str]]:
    """A file appears only when it is whole. A device or a pipe gets the lines as they come."""
    from coat_jax.cli.display import say

    path = local_output(args.out) if args.out else None
    if path is None:
        yield sys.stdout
    elif path.is_char_device() or path.is_fifo():
        with path.open("w", encoding="utf-8") as stream:
            yield stream
    else:
        if path.suffix.lower() in (".csv", ".tsv", ".xlsx"):
            say(f"{path} will hold a line of JSON for each input, and not a table.")
        with claimed(path, _has_predictions, args.overwrite) as file, replacing(file, unlocked=True) as draft:
            yield codecs.getwriter("utf-8")(draft)  # type: ignore[misc]


def run(args: argparse.Namespace) -> None:
    from coat_jax.cli.display import Progress

    with _output(args) as out, contextlib.ExitStack() as stack:
        answers, count = _answers(args)
        # On a terminal the answers themselves show the progress, and a bar would be drawn over them.
        report = ignore_progress if out.isatty() else stack.enter_context(Progress("Answering"))
        report(0, count, "")
        for done, record in enumerate(answers, 1):
            out.write(visible(json.dumps(record, ensure_ascii=False)) + "\n")
            out.flush()
            report(done, count, "")
