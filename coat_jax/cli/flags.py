"""Commands and their flags, which are made from the settings that they set.

A command's module has a docstring, `add_flags(parser)` and `run(args)`. An unset flag is None, so that each default
lives in one place.
"""

import argparse
import dataclasses
import re
import typing
from collections.abc import Callable, Iterable, Mapping
from types import ModuleType
from typing import Any

from coat_jax.settings import Fields, resolved, short_names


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


def at_least(minimum: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not text.lstrip("-").isdecimal() or int(text) < minimum:
            raise argparse.ArgumentTypeError(f"must be a whole number from {minimum} up, not {text!r}")
        return int(text)

    return whole_number


positive = at_least(1)


def given(args: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(args, name, None)) is not None}


def add_overwrite(parser: argparse.ArgumentParser) -> None:
    meaning = "replace a file at --out even if this command didn't write it"
    parser.add_argument("--overwrite", action="store_true", help=meaning)


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _options(field: dataclasses.Field[Any]) -> dict[str, Any]:
    details, kinds = field.metadata, {field.type, *typing.get_args(field.type)}
    default = "" if field.default in (None, "", False, dataclasses.MISSING) else f" (default: {field.default})"
    options = {"dest": field.name, "help": details["meaning"].replace("%", "%%") + default}
    if bool in kinds:
        return options | {"action": Switch}
    if "choices" in details:
        options["choices"] = details["choices"]
    else:
        options["metavar"] = details.get("metavar") or ("N" if int in kinds else "X" if float in kinds else "TEXT")
    return options | ({"action": "append"} if details.get("repeats") else {})


def add_settings(parser: argparse.ArgumentParser, fields: Fields) -> None:
    """The common ones stand among the command's own flags, and the rest after them."""
    rest, shorts = parser.add_argument_group("further settings"), short_names(fields)
    for name, field in fields.items():
        group, short = parser if field.metadata.get("common") else rest, field.metadata.get("short")
        meant = shorts.get(short or "", [])
        if short and len(meant) == 2:
            if name == meant[0]:
                low, high = (fields[one].default for one in meant)
                meaning = f"{' and '.join(map(_flag, meant))} at once: a number or a range (default: {low}-{high})"
                group.add_argument(_flag(short), metavar="N-N", help=meaning)
            group, short = rest, None
        group.add_argument(*map(_flag, filter(None, [short, name])), **_options(field))


def settings_of(args: argparse.Namespace, fields: Fields) -> dict[str, Any]:
    """Those that were given, under their full names."""
    ranges = [short for short, meant in short_names(fields).items() if len(meant) == 2]
    return resolved(given(args, [*fields, *ranges]), fields)
