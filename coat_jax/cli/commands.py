"""Mounts modules as commands. A command's module has a docstring, `add_flags(parser)` and `run(args)`."""

import argparse
import re
from collections.abc import Mapping
from types import ModuleType
from typing import Any


class _Store(argparse.Action):
    """Drops no value of a flag that is given twice: lists add up, and two different single values are refused."""

    def __call__(self, parser: argparse.ArgumentParser, args: argparse.Namespace, value: Any, flag: Any = None) -> None:
        given = vars(args).setdefault("_given", {})
        if self.dest in given and self.nargs in ("+", "*"):
            value = given[self.dest] + value
        elif given.get(self.dest, value) != value:
            parser.error(f"{flag} is given twice, as {given[self.dest]!r} and {value!r}, but takes one value.")
        given[self.dest] = value
        setattr(args, self.dest, value)


class Switch(_Store, argparse.BooleanOptionalAction):
    """`--name` or `--no-name`, but not both."""

    def __call__(self, parser: argparse.ArgumentParser, args: argparse.Namespace, value: Any, flag: Any = None) -> None:
        super().__call__(parser, args, not flag.startswith("--no-"), flag)


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.register("action", None, _Store)
        self.set_defaults(parser=self)

    def in_own_flags(self, message: str, args: argparse.Namespace) -> str:
        """With a setting such as MAX_PROMPT_TOKENS called by this command's flag, unless the user has written gin."""
        if getattr(args, "gin_file", None) or getattr(args, "gin_bindings", None):
            return message
        flags = {action.dest: action.option_strings[0] for action in self._actions if action.option_strings}
        # Not within a path or in quotes, where the words are the user's.
        setting = r"(?<![^\s(])[A-Za-z]+(?:_[A-Za-z]+)+(?=[.,;:)]?(?:\s|$))"
        return re.sub(setting, lambda found: flags.get(found[0].lower(), found[0]), message)


def add_commands(parser: argparse.ArgumentParser, modules: Mapping[str, ModuleType]) -> None:
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, module in modules.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__, allow_abbrev=False)
        module.add_flags(command)
        # A command that only holds other commands has nothing to run.
        if hasattr(module, "run"):
            command.set_defaults(run=module.run)
