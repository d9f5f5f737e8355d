"""The six sets of `classifiers.py`, as texts with their labels. A text of x-stance is a question and a comment."""

import csv
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from coat_jax.sources import open_source

SETS = ["sib200_german", "xstance", "trec", "sst5", "banking77", "clinc20"]


class Labelled(NamedTuple):
    text: str | tuple[str, str]
    label: str | None


def _data(name: str) -> Path:
    return Path(os.environ["COAT_DATA_DIR"], name)


def shuffled(rows: Sequence, seed: int) -> list:
    return [rows[i] for i in np.random.default_rng(seed).permutation(len(rows))]


def rows_of(name: str, split: str) -> list[Labelled]:
    """`split` is "train" or "test". CLINC150's rows that are out of scope have no label."""
    if name == "sib200_german":
        with _data(f"sib200/deu_Latn/{split}.tsv").open(encoding="utf-8", newline="") as file:
            return [Labelled(row["text"], row["category"]) for row in csv.DictReader(file, delimiter="\t")]
    if name == "xstance":  # Its German validation rows, in two halves.
        rows = map(json.loads, _data("xstance/valid.jsonl").read_bytes().splitlines())
        german = [Labelled((row["question"], row["comment"]), row["label"]) for row in rows if row["language"] == "de"]
        return shuffled(german, 0)[split == "test" :: 2]
    if name == "clinc20":
        parts = json.loads(_data("clinc150/data_full.json").read_bytes())
        intents = shuffled(sorted({label for _, label in parts["train"]}), 0)[:20]
        inside = [Labelled(text, label) for text, label in parts[split] if label in intents]
        return inside + [Labelled(text, None) for text, _ in parts[f"oos_{split}"]]
    return [Labelled(row.input, row.targets[0]) for row in open_source(name).examples(split)]


def drawn(rows: Sequence[Labelled], a_label: int, seed: int) -> tuple[list[Labelled], list[Labelled]]:
    """So many rows of each label, and the other rows."""
    few, others, taken = [], [], dict[str | None, int]()
    for row in shuffled(rows, seed):
        taken[row.label] = taken.get(row.label, 0) + 1
        (few if row.label is not None and taken[row.label] <= a_label else others).append(row)
    return few, others
