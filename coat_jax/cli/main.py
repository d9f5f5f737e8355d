"""The `coat` command."""

import argparse
import contextlib
import gc
import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

import coat_jax
from coat_jax import runtime
from coat_jax.cli.flags import Parser, add_commands
from coat_jax.cli.overwrites import refuse_overwriting
from coat_jax.cli.train import rewrite_gin_flags
from coat_jax.devices import cudnn
from coat_jax.errors import CoatError, Interrupted, TrainingDiverged, bucket_errors, exit_report

# Each command's module in this package.
_COMMANDS = {
    "demo": "demo",
    "train": "train",
    "plan": "plan",
    "selftest": "selftest",
    "construct": "construct",
    "export": "export",
    "predict": "predict",
    "eval": "evaluate",
    "compare": "compare",
    "study": "study",
    "data": "data",
    "pet": "pet",
    "doctor": "doctor",
}


def _parser(command: str | None = None) -> argparse.ArgumentParser:
    """With a known `command`, for that one alone: the self-test must start without the libraries of the others."""
    parser = Parser(prog="coat", description=coat_jax.__doc__)
    parser.add_argument("--version", action="version", version=f"coat_jax {coat_jax.__version__}")
    names = [command] if command in _COMMANDS else _COMMANDS
    add_commands(parser, {name: importlib.import_module(f"coat_jax.cli.{_COMMANDS[name]}") for name in names})
    return parser


class _Terminated(KeyboardInterrupt):
    """SIGTERM, which unwinds a command as Ctrl-C does."""


def _terminate(number: int, frame: object) -> None:
    raise _Terminated


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit status."""
    words = rewrite_gin_flags(sys.argv[1:] if argv is None else argv)
    args = _parser(words[0] if words else None).parse_args(words)
    runtime.quieten_tensorflow()
    runtime.configure()
    if isinstance(sys.stdout, io.TextIOWrapper):  # Results are UTF-8, whatever the locale.
        sys.stdout.reconfigure(encoding="utf-8")
    from coat_jax.cli.display import project_logs

    try:
        with project_logs(), bucket_errors(), runtime.handling([signal.SIGTERM], _terminate):
            refuse_overwriting(vars(args), getattr(args, "writes", ()))
            status = int(args.run(args) or 0)
            sys.stdout.flush()
            return status
    except BrokenPipeError:  # The reader, such as `head`, has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (CoatError, OSError, TrainingDiverged, Interrupted) as error:
        message, status = exit_report(error)
        message = args.parser.in_own_flags(message, args)
    except KeyboardInterrupt as error:
        message = "Stopped. The same command resumes the work." if getattr(args, "resumes", False) else "Stopped."
        status = 128 + (signal.SIGTERM if isinstance(error, _Terminated) else signal.SIGINT)
    sys.stderr.write(f"{message}\n")
    return status


def run_and_exit() -> NoReturn:
    """The `coat` program."""
    if sys.argv[1:2] != ["doctor"]:  # It must see the machine as other programs do.
        cudnn.restart_with_own()
    # Imports and tracing make millions of objects that last, which Python's default has it search again and again.
    gc.set_threshold(50_000, 20, 100)
    status = main()
    if status in (128 + signal.SIGINT, 128 + signal.SIGTERM):
        # All is saved, but JAX may still be compiling in a thread, which would abort Python's own shutdown.
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError):
                stream.flush()
        os._exit(status)
    sys.exit(status)
