"""Flags that several commands share. An unset flag is None, so that each default lives in one place."""

import argparse
import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

from coat_jax.cli.commands import Switch
from coat_jax.data.prompt import FORMATS
from coat_jax.errors import CoatError
from coat_jax.inference.choice import BM25, CHOICES, DEFAULT_EMBEDDER, Choice
from coat_jax.selection.rules import LIKELIHOODS, STRATEGIES, LabelRules, Rules

MODEL_HELP = "a Hugging Face name or folder, a run folder (its best checkpoint) or a T5X checkpoint"
DATA_HELP = "a JSONL, JSON, CSV, TSV, Parquet or Excel file, - for standard input, a task file, or a task's name"
ENCODING_HELP = "of the files that aren't Unicode, such as windows-1250 (default: guessed, with a warning)"
CONCEPT_HELP = (
    "a field, tags:FIELD, first-word, regex:PATTERN, answer-type, python:FILE_OR_MODULE:FUNCTION or "
    "clusters[:N[:MODEL]]; label-mapping for rows of classes (default: the field `concept`; else label-mapping for a "
    "table of labels, and a question's first word)"
)


def at_least(minimum: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not text.lstrip("-").isdecimal() or int(text) < minimum:
            raise argparse.ArgumentTypeError(f"must be a whole number from {minimum} up, not {text!r}")
        return int(text)

    return whole_number


positive = at_least(1)


def given(args: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(args, name, None)) is not None}


def given_fields(args: argparse.Namespace, kind: type) -> dict[str, Any]:
    """The flags that were given among a dataclass's fields."""
    return given(args, [field.name for field in dataclasses.fields(kind)])


def add_tokenizer(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--tokenizer", metavar="MODEL", help="where to take one from, for a bare T5X checkpoint")


def add_allow_unknown(parser: Any) -> None:
    meaning = "go on when over 10%% of the tokens are unknown to the model"
    parser.add_argument("--allow-unknown", action="store_const", const=True, help=meaning)


def add_overwrite(parser: argparse.ArgumentParser) -> None:
    meaning = "replace a file at --out even if this command didn't write it"
    parser.add_argument("--overwrite", action="store_true", help=meaning)


def add_answering(parser: argparse.ArgumentParser) -> None:
    add_allow_unknown(parser)
    meaning = "apply the penalties of the model's generation config, on repeats and on lengths"
    parser.add_argument("--penalties", action="store_const", const=True, help=meaning)


def add_running(parser: argparse.ArgumentParser) -> None:
    add_tokenizer(parser)
    parser.add_argument("--dtype", help="float32 or bfloat16 (default: float32 on a CPU, else bfloat16)")
    for part in ("prompt", "target"):
        default = getattr(Rules, f"max_{part}_tokens")
        parser.add_argument(f"--max-{part}-tokens", type=positive, metavar="N", help=f"(default: {default})")


def add_reading(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading data")
    group.add_argument("--data-dir", metavar="DIR", help="where tasks' files are (default: $COAT_DATA_DIR, or ./data)")
    for role, usual in (("input", "input, question"), ("context", "context, passage"), ("target", "target, answer")):
        group.add_argument(f"--{role}-field", metavar="FIELD", help=f"(default: a usual name, such as {usual})")
    group.add_argument("--instruction", metavar="TEXT", help="a line to put before each prompt")
    group.add_argument("--unanswerable", metavar="TEXT", help="the target where there is no answer (default: left out)")
    group.add_argument("--encoding", help=ENCODING_HELP)


def add_selection(parser: argparse.ArgumentParser, *, picking: bool = True) -> None:
    """Without `picking`, only the flags that matter to a command that builds no training prompts."""
    group = parser.add_argument_group("selection")
    add = group.add_argument
    add("--concept", metavar="FIELD", help=CONCEPT_HELP)
    if picking:
        add("--strategy", choices=STRATEGIES, help="(default: coat, and info for labelled rows)")
        add("--shortlist", type=positive, metavar="N", help="after round 1, score only the N lowest (default: all)")
        add("--one-round", action="store_const", const=True, help="score each candidate only once; the fastest mode")
        add_allow_unknown(group)
        shares = ",".join(f"{kind}={share:g}" for kind, share in LabelRules().label_shares.items())
        add("--labels", metavar="SHARES", help=f"label-mapping's kinds of labels (default: {shares})")
        classes = f"{LabelRules.classes_min}-{LabelRules.classes_max}"
        add("--classes", metavar="N", help=f"label-mapping's classes a prompt, or a range (default: {classes})")
    add("--k", metavar="N", help=f"demonstrations a prompt, or a range (default: {Rules.k_min}-{Rules.k_max})")
    add("--candidates", type=positive, metavar="N", help=f"candidates a sample (default: {Rules.candidates})")
    add("--likelihood", choices=LIKELIHOODS, help=f"(default: {Rules.likelihood})")
    add("--seed", type=at_least(0), dest="random_seed", metavar="N", help="(default: 0)")
    add("--prompt-format", choices=FORMATS, help="(default: the model's own, or paper)")
    add("--max-context-chars", type=positive, metavar="N", help="use only rows whose context is shorter")
    add("--scorer-memory-mb", type=positive, metavar="N", help="the scorer's working memory on each device")


def add_choice(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("labels and demonstrations").add_argument
    add("--rank", action=Switch, help="answer with one of the labels (default: for a table or a model of labels)")
    add("--choose", choices=CHOICES, help="which demonstrations to show (with --rank: a few all, else the similar)")
    add("--embedder", metavar="MODEL", help=f"what finds the similar ones, or {BM25} (default: {DEFAULT_EMBEDDER})")
    labels = Choice.max_labels
    add("--max-labels", type=positive, metavar="N", help=f"the nearest labels that are ranked (default: {labels})")
    add("--calibrate", action="store_const", const=True, help="even out the labels' scores over all inputs")


def _range(name: str, text: str | None) -> dict[str, Any]:
    if text is None:
        return {}
    low, dash, high = text.replace("..", "-").partition("-")
    if not (low.isdecimal() and (high.isdecimal() or not dash)):
        raise CoatError(f"--{name} takes a number such as 3 or a range such as 2-8, not {text!r}.")
    return {f"{name}_min": int(low), f"{name}_max": int(high or low)}


def k_range(args: argparse.Namespace) -> dict[str, Any]:
    return _range("k", args.k)


def label_settings(args: argparse.Namespace) -> dict[str, Any]:
    """Those of `LabelRules` that were given. A kind of labels without a number has the share 1."""
    settings = _range("classes", args.classes)
    if args.labels is not None:
        parts = [part.partition("=") for part in args.labels.split(",")]
        try:
            settings["label_shares"] = {kind.strip(): float(share if given else 1) for kind, given, share in parts}
        except ValueError as error:
            raise CoatError(f"--labels takes shares such as fresh=3,real=1, not {args.labels!r}.") from error
    return settings
