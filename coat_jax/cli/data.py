"""Datasets and their concepts."""

import argparse

from coat_jax.cli import data_fetch, data_generate, data_inspect, data_list
from coat_jax.cli.flags import add_commands

_COMMANDS = {
    "list": data_list,
    "fetch": data_fetch,
    "inspect": data_inspect,
    "generate": data_generate,
}


def add_flags(parser: argparse.ArgumentParser) -> None:
    add_commands(parser, _COMMANDS)
