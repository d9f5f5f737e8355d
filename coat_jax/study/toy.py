"""A toy study's material: very short generated examples, a vocabulary of their words, and an untrained model."""

import json
import logging
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from coat_jax.data.concepts import answer_type
from coat_jax.data.fields import to_examples
from coat_jax.data.generator import Generator
from coat_jax.data.generator.rows import json_lines, write_lines
from coat_jax.data.prompt import PromptFormat
from coat_jax.data.readers.records import Record
from coat_jax.data.task_file import builtin_tasks
from coat_jax.errors import CoatError
from coat_jax.models import families
from coat_jax.models.export import export_model
from coat_jax.models.loading import random_model
from coat_jax.study.spec import Toy

logger = logging.getLogger(__name__)

TRAIN, VALIDATION, MODEL = "train.jsonl", "validation.jsonl", "untrained"
VALIDATION_CONCEPTS, TEST_CONCEPTS = "validation_concepts.jsonl", "test_concepts.jsonl"
_MADE_FROM = "toy.json"
_MOST_WORDS = 4000


def shortened(toy: Toy, question: str, context: str) -> str:
    """The input. `names` leaves a question only its numbers and the names that the facts have too."""
    facts = [word for word in context.split() if word not in toy.dropped_words]
    asked = re.findall(r"\w+", question) if toy.question != "none" else []
    if toy.question == "names":
        asked = list(dict.fromkeys(word for word in asked if word.isdecimal() or (word.istitle() and word in facts)))
    return " ".join([*asked, "?", *facts])


def _within_reach(toy: Toy, answer: str) -> bool:
    if toy.answer_types and answer_type(answer) not in toy.answer_types:
        return False
    words = answer.split()
    too_long = toy.max_answer_words is not None and len(words) > toy.max_answer_words
    numbers = (int(word) for word in words if word.isdecimal())
    return not too_long and (toy.max_answer_number is None or max(numbers, default=0) <= toy.max_answer_number)


def _rows(toy: Toy, generator: Generator, count: int, split: str) -> Iterator[dict[str, Any]]:
    spec = builtin_tasks()["generated"].model_copy(update={"replace_in_context": {}})
    rows = list(generator.rows(count, split=split))
    for row, example in zip(rows, to_examples((Record(row["id"], row) for row in rows), spec), strict=True):
        answer = example.targets[0].replace(",", "")
        if _within_reach(toy, answer):
            text = shortened(toy, row["question_text"], row["context_text"])
            yield {"id": example.id, "input": text, "target": answer, "concept": example.concepts[0]}


def make_toy(toy: Toy, folder: Path) -> None:
    """Fills `folder`, unless it is whole already. The vocabulary sees the training rows alone."""
    record = folder / _MADE_FROM
    if record.exists():
        if Toy.model_validate_json(record.read_bytes()) != toy:
            raise CoatError(f"{folder} was made from other `toy` settings. Restore them, or use a new folder.")
        return
    logger.info("Generating the study's data in %s.", folder)
    parts = {
        part: Generator(toy.generator.model_copy(update={"part": part})) for part in ("train", "validation", "test")
    }
    files = {
        TRAIN: list(_rows(toy, parts["train"], toy.train_rows, "train")),
        VALIDATION: list(_rows(toy, parts["train"], toy.evaluation_rows, "validation")),
        VALIDATION_CONCEPTS: list(_rows(toy, parts["validation"], toy.evaluation_rows, "validation")),
        TEST_CONCEPTS: list(_rows(toy, parts["test"], toy.evaluation_rows, "test")),
    }
    # The vocabulary is of whole words, so no model could write an answer with a word that training lacks.
    known = {word for row in files[TRAIN] for word in f"{row['input']} {row['target']}".split()}
    for name, drawn in files.items():
        if not (rows := [row for row in drawn if known.issuperset(row["target"].split())]):
            raise CoatError(f"No row of {name} is within the limits on answers. Loosen them, or raise chain_count.")
        write_lines(json_lines(rows), folder / name)
    texts = (f"{PromptFormat().query(row['input'])} {row['target']}" for row in files[TRAIN])
    untrained = random_model(families.DEFAULT, families.word_tokenizer(texts, _MOST_WORDS), toy.model, seed=0)
    shutil.rmtree(folder / MODEL, ignore_errors=True)
    export_model(untrained.load(), folder / MODEL)
    write_lines([json.dumps(toy.model_dump())], record)
