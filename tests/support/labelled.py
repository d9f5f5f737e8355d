"""Small labelled tables, in words that the tiny models know."""

import random
import re

import support

from coat_jax.data.prompt import PromptFormat
from coat_jax.data.store import open_store
from coat_jax.data.task_source import DataOptions
from coat_jax.sources import open_source

PLACES = ["Oslo", "Rome", "Lima", "Bern", "Riga"]


def rows(count, classes=4, start=0):
    """A row's class is the place that its text names."""
    rng, made = random.Random(start), []
    for i in range(start, start + count):
        place, name = PLACES[i % classes], rng.choice(["Ann", "Bob", "Eva", "Ian"])
        text = f"{name} lives in {place} with {10 + i} cats." + " It is far." * rng.randrange(2)
        made.append({"id": f"r{i}", "text": text, "label": f"in {place}"})
    return made


def write(path, count=40, **settings):
    return support.write_jsonl(path, rows(count, **settings))


def store_of(path, tokenizer):
    source = open_source(path, options=DataOptions(concept="label-mapping"))
    return open_store(source, "train", tokenizer, PromptFormat(), allow_unknown=True)


def lines_of(prompt):
    """The demonstrations as pairs of a text and a label, and the text that is asked about."""
    *shown, (asked, _) = re.findall(r"^Input: (.*) Prediction: ?(.*)$", prompt, re.MULTILINE)
    return shown, asked
