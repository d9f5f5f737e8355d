"""Evaluate a model on few-shot tasks. Run it again to go on where it stopped."""

import argparse
from pathlib import Path

from coat_jax.cli import flags
from coat_jax.cli.overwrites import EVALUATION_FILES, in_out
from coat_jax.data.prompt import FORMATS, PromptFormat
from coat_jax.errors import CoatError
from coat_jax.inference.choice import Choice


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(resumes=True, writes=in_out(*EVALUATION_FILES))
    add = parser.add_argument
    models = parser.add_mutually_exclusive_group(required=True).add_argument
    models("--model", help=flags.MODEL_HELP)
    models("--line-up", action="store_true", help="each public model of the paper, into a folder of its own in --out")
    add("--tasks", required=True, nargs="+", metavar="NAME_OR_FILE", help="tasks, groups (`coat data list`) or files")
    add("--out", required=True, metavar="DIR")
    add("--name", help="what reports call the model (default: --model)")
    add("--k", type=flags.at_least(0), metavar="N", help="demonstrations a prompt (default: 3, or by --choose)")
    add("--limit", type=flags.positive, metavar="N", help="a seeded choice of N samples a task (default: all)")
    add("--seed", type=flags.at_least(0), metavar="N", help="(default: 0)")
    add("--templates", nargs="+", default=[], metavar="N", help="only the first N; TASK=N or TASK=all is for one task")
    add("--promptsource", metavar="DIR", help="PromptSource's templates folder, to use in place of our templates")
    add("--prompt-format", choices=FORMATS, help="(default: the model's own, or paper)")
    add("--max-prompt-chars", type=flags.positive, metavar="N", help="drop demonstrations beyond it (default: 12000)")
    add(
        "--max-prompt-tokens",
        type=flags.positive,
        metavar="N",
        help="in its place with --rank or --choose (default: 3072)",
    )
    add("--max-target-tokens", type=flags.positive, metavar="N", help="(default: 64)")
    add("--batch-size", type=flags.positive, metavar="N", help="prompts on a device at once")
    add("--dtype", help="float32 or bfloat16 (default: float32 on a CPU, else bfloat16)")
    flags.add_tokenizer(parser)
    flags.add_answering(parser)
    flags.add_choice(parser)
    flags.add_reading(parser)
    add = parser.add_argument_group("your own tasks").add_argument
    add("--demos", metavar="FILE", help="where to draw demonstrations (default: the training split, or the other rows)")
    add("--split", help="a task's split to ask about (default: validation)")
    add("--concept", metavar="FIELD", help="also ask with concept-sharing demonstrations; as in `coat construct`")
    add("--metric", metavar="BENCHMARK", help="also give its official metrics: squad, hotpot_qa, drop, ...")
    add("--unseen-by", metavar="RUN", help="ask only about the concepts that this run held out")
    add("--module", help="a Python module to import, which registers a SeqIO Task")


def _template_limits(items: list[str]) -> tuple[int | None, dict[str, int | None]]:
    limits: dict[str, int | None] = {}
    for item in items:
        task, _, count = item.rpartition("=")
        if count != "all" and not (count.isdecimal() and int(count)):
            raise CoatError(f"--templates takes a number such as 2, or a task's such as cb=all, not {item!r}.")
        limits[task] = None if count == "all" else int(count)
    return limits.pop("", None), limits


def _choice(args: argparse.Namespace, ranks_unasked: bool) -> Choice | None:
    """None where nothing calls for the prompts of `coat predict`."""
    given = flags.given_fields(args, Choice)
    if ranks_unasked or given.keys() - {"k", "seed"}:
        return Choice(**given)
    if args.max_prompt_tokens:
        raise CoatError("--max-prompt-tokens goes with --rank or --choose. Without them, use --max-prompt-chars.")
    return None


def run(args: argparse.Namespace) -> None:
    from coat_jax.cli.display import Progress
    from coat_jax.data.task_source import DataOptions
    from coat_jax.evaluation import catalogue, paper
    from coat_jax.evaluation.prompts import Protocol
    from coat_jax.evaluation.report import text
    from coat_jax.evaluation.report.comparison import Comparison
    from coat_jax.evaluation.suites.files import Folders
    from coat_jax.storage.paths import local_output

    out, limits = local_output(args.out), _template_limits(args.templates)
    options = DataOptions(**flags.given_fields(args, DataOptions))
    own = flags.given(args, ["demos", "split", "unseen_by", "module", "metric", "model"])
    from coat_jax.evaluation.run import evaluate
    from coat_jax.models.history import NO_HISTORY, ranks_by_default
    from coat_jax.models.loading import open_model

    given = open_model(args.model, args.tokenizer) if args.model else None
    history = (given and given.history) or NO_HISTORY
    choice = _choice(args, ranks_by_default(history))
    reading = catalogue.Reading(options=options, as_predict=history if choice else None, **own)
    tasks = catalogue.find_tasks(args.tasks, Folders(args.data_dir, args.promptsource), reading)
    tasks = catalogue.limit_templates(tasks, *limits)
    runs: dict[Path, tuple[str, str | None]] = {out: (args.model, args.name)}
    if args.line_up:
        runs = {out / name: (model, name) for name, model in paper.line_up().items()}
    for folder, (model, name) in runs.items():
        files = given or open_model(model, args.tokenizer)
        wording = PromptFormat.named(args.prompt_format) if args.prompt_format else files.prompt_format
        lengths = flags.given(args, ["k", "seed", "limit", "max_prompt_chars", "max_prompt_tokens"])
        protocol = Protocol(
            prompt_format=wording, choice=choice, for_labels=Choice(**flags.given(args, ["k", "seed"])), **lengths
        )
        decoding = flags.given(args, ["max_target_tokens", "batch_size", "dtype", "allow_unknown", "penalties"])
        with Progress("Answering") as bar:
            evaluate(files, tasks, folder, protocol, name=name, on_progress=bar, **decoding)
    text.show(Comparison(list(runs)))
