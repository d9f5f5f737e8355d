"""Write a model as a Hugging Face folder, with safetensors, its tokenizer and a model card."""

import argparse

from coat_jax.cli import flags
from coat_jax.settings import fields_of
from coat_jax.training.recipe import MODEL_HELP, Recipe


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("--out", required=True, metavar="DIR", help="a new or empty folder")
    parser.add_argument("--adapter", action="store_true", help="write a LoRA run as PEFT's folder, not merged")
    flags.add_settings(parser, fields_of(Recipe, "tokenizer"))


def run(args: argparse.Namespace) -> None:
    from coat_jax.cli.display import say
    from coat_jax.models.export import export_adapter, export_model, free_folder
    from coat_jax.models.loading import open_model

    files = open_model(args.model, args.tokenizer)
    free_folder(args.out)
    folder = export_adapter(files, args.out) if args.adapter else export_model(files.load(), args.out)
    say(f"Exported {files.name} to {folder}.")
