"""Mounts modules as commands. A command's module has a docstring, `add_flags(parser)` and `run(args)`."""

import argparse
from collections.abc import Mapping
from types import ModuleType


def add_commands(parser: argparse.ArgumentParser, modules: Mapping[str, ModuleType]) -> None:
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, module in modules.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__, allow_abbrev=False)
        module.add_flags(command)
        # A command that only holds other commands has nothing to run.
        if hasattr(module, "run"):
            command.set_defaults(run=module.run)
