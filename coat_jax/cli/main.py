"""The `coat` command."""

import argparse
import io
import os
import signal
import sys
from collections.abc import Sequence

import coat_jax
from coat_jax.cli import construct, demo, doctor, export, pet, predict, train
from coat_jax.errors import CoatError, Interrupted, TrainingDiverged, exit_report

_COMMANDS = {
    "demo": demo,
    "train": train,
    "construct": construct,
    "export": export,
    "predict": predict,
    "pet": pet,
    "doctor": doctor,
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="coat", description=coat_jax.__doc__)
    parser.add_argument("--version", action="version", version=f"coat_jax {coat_jax.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, module in _COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__, allow_abbrev=False)
        module.add_flags(command)
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit status."""
    args = _parser().parse_args(train.rewrite_gin_flags(sys.argv[1:] if argv is None else argv))
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    if isinstance(sys.stdout, io.TextIOWrapper):  # Results are UTF-8, whatever the locale.
        sys.stdout.reconfigure(encoding="utf-8")
    from coat_jax.cli.display import project_logs

    try:
        with project_logs():
            return int(args.run(args) or 0)
    except BrokenPipeError:  # The reader, such as `head`, has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (CoatError, OSError, TrainingDiverged, Interrupted) as error:
        message, status = exit_report(error)
    except KeyboardInterrupt:
        message, status = "Stopped.", 128 + signal.SIGINT
    print(message, file=sys.stderr)
    return status
